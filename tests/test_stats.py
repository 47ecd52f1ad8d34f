"""The harness's statistics, on seeded samples with drift, outliers and worker-to-worker bias."""

import numpy as np
import pytest

from convlab_lab import stats
from convlab_lab.experiments import load_config
from convlab_lab.measure.model import Need
from convlab_lab.measure.stopping import Stopping


def alternated(generator, slowdown, drift=0.0, outliers=0.0, rounds=6, samples=8):
    """Two cases' series, shuffled within each pass as the harness does."""
    rows = [[], []]
    for index in range(rounds):
        bias = generator.normal(0, 0.012, 2)
        for step in range(samples):
            for place, case in enumerate(generator.permutation(2)):
                order = 2 * step + place
                log_time = drift * (index + order / (2 * samples)) + bias[case] + generator.normal(0, 0.03)
                spike = 5 if generator.random() < outliers else 1
                rows[case].append((index, order, np.exp(log_time) * spike * (slowdown if case == 0 else 1)))
    return [stats.Series(*np.array(row).T) for row in rows]


@pytest.mark.parametrize(
    "trouble", [{}, {"drift": 0.3}, {"outliers": 0.05}, {"drift": -0.2, "outliers": 0.05}]
)
def test_few_false_alarms_and_ten_percent_is_caught(trouble):
    generator = np.random.default_rng(1)
    same = [stats.ratio(*alternated(generator, 1.0, **trouble)) for _ in range(200)]
    slower = [stats.ratio(*alternated(generator, 1.1, **trouble)) for _ in range(200)]
    assert np.mean([ratio.differs for ratio in same]) <= 0.05
    assert np.mean([ratio.above_one for ratio in slower]) >= 0.90
    assert np.mean([ratio.low <= 1.1 <= ratio.high for ratio in slower]) >= 0.90


def test_swapping_the_cases_inverts_the_ratio():
    first, second = alternated(np.random.default_rng(2), 1.3)
    assert stats.ratio(first, second).low == pytest.approx(stats.ratio(second, first).inverse().low)


def test_the_interval_is_students():
    interval = stats.mean_interval([1, 2, 3])
    assert (interval.low, interval.high) == pytest.approx((2 - 4.302653 / 3**0.5, 2 + 4.302653 / 3**0.5))


def test_a_sure_difference_under_two_percent_is_a_tie():
    assert not stats.Interval(1.015, 1.01, 1.02).differs
    assert stats.Interval(0.95, 0.93, 0.97).differs


def test_one_round_decides_nothing():
    assert not stats.ratio(*alternated(np.random.default_rng(3), 3.0, rounds=1)).differs


@pytest.mark.parametrize("decides", [False, True])
def test_stopping_at_the_first_look_that_shows_a_difference_keeps_false_alarms_under_five_percent(decides):
    config = load_config(local=False)
    looks = (
        Stopping.of(config.timing, config.budget)
        .allowance(12, 0.01, Need.VERDICT if decides else Need.REPORT)
        .looks
    )
    assert looks == ((3, 6, 12, 24, 48) if decides else (3, 6, 12))
    runs = np.random.default_rng(4).normal(0, 0.1, (2000, looks[-1]))

    def false_alarms(shared_among):
        intervals = ([stats.mean_interval(run[:look], shared_among) for look in looks] for run in runs)
        return np.mean([any(i.low > 0 or i.high < 0 for i in seen) for seen in intervals])

    assert false_alarms(len(looks)) <= 0.05 + 0.01  # twice the standard error of 2,000 runs
    assert false_alarms(1) > 0.1


def test_a_slow_case_has_one_look_unless_a_verdict_rests_on_it():
    config = load_config(local=False)
    assert Stopping.of(config.timing, config.budget).allowance(6, 5, Need.REPORT).looks == (3,)
    assert Stopping.of(config.timing, config.budget).allowance(6, 5, Need.VERDICT).looks == (3, 6, 12)
