"""Each case has one time, and two times divide to their ratio."""

import math

import numpy as np
import pytest
from support import FIXTURE

from convlab_lab import stats, units
from convlab_lab.experiments import open_run
from convlab_lab.measure.fit import fitted_times


def group(generator, times, rounds, samples):
    """Cases on a machine that now and then runs 1.6 times slower, and slows as the job goes on."""
    rows, is_slow = [[] for _ in times], False
    for index in range(max(rounds)):
        luck = generator.normal(0, 0.02, len(times))
        turns = [case for case in range(len(times)) if index < rounds[case] for _ in range(samples[case])]
        for order, case in enumerate(generator.permutation(turns)):
            is_slow ^= generator.random() < 0.05
            noise = luck[case] + generator.normal(0, 0.02) + 0.02 * index
            rows[case].append((index, order, times[case] * math.exp(noise) * (1.6 if is_slow else 1)))
    return [stats.Series(*np.array(row).T) for row in rows]


def test_few_rounds_and_few_samples_bias_no_case():
    generator, times = np.random.default_rng(0), np.array([1, 2, 30, 1, 0.5])
    groups = [group(generator, times, (48, 48, 3, 3, 6), (8, 8, 1, 8, 3)) for _ in range(40)]

    def errors(estimate):
        logs = np.log([estimate(cases) / times for cases in groups])
        return logs[:, 1:] - logs[:, :1]

    fitted, medians = (
        errors(fitted_times),
        errors(lambda cases: np.array([np.median(c.value) for c in cases])),
    )
    assert np.abs(fitted.mean(0)).max() < 0.02 < 0.2 < np.abs(medians.mean(0)).max()
    assert fitted[:, 0].std() < 0.01  # the others' few rounds do not spoil the pair that has many


def test_an_erratic_case_does_not_move_the_ratio_of_two_steady_ones():
    generator = np.random.default_rng(1)
    rounds, order = np.repeat(np.arange(6), 8), np.tile(np.arange(8) * 3, 6)
    steady, more = (time * generator.lognormal(0, 0.005, 48) for time in (1, 1.1))
    erratic = generator.choice([2.0, 80.0], 48)
    places = np.array([generator.permutation(3) for _ in range(48)]).T
    cases = [
        stats.Series(rounds, order + at, v) for at, v in zip(places, (steady, more, erratic), strict=True)
    ]
    first, second, _ = fitted_times(cases)
    assert second / first == pytest.approx(1.1, rel=0.005)


def test_a_large_group_and_a_single_case():
    times = np.geomspace(1, 100, 150)
    cases = [
        stats.Series(np.repeat([0, 1], 2), np.tile([0, 150], 2) + place, np.full(4, time))
        for place, time in enumerate(times)
    ]
    assert fitted_times(cases) == pytest.approx(times, rel=1e-4)
    assert fitted_times(cases[-1:]) == pytest.approx([100])


def test_on_a_stored_run_the_fit_agrees_with_each_pair_alone():
    groups = open_run(FIXTURE.with_name("skylake")).all_groups.values()
    pairs = [(g.baseline(case), case) for g in groups for case in g.ranked() if case is not g.baseline(case)]
    inside = []
    for baseline, case in pairs:
        shown, alone = baseline.over(case), stats.ratio(baseline.series(), case.series())
        assert shown.value == pytest.approx(baseline.seconds / case.seconds)
        assert shown.low <= min(alone.low, shown.value) <= max(alone.high, shown.value) <= shown.high
        inside.append(alone.low <= shown.value <= alone.high)
    assert len(inside) > 200
    assert np.mean(inside) > 0.97


@pytest.mark.parametrize(
    ("interval", "text"),
    [
        ((1.853, 1.774, 1.936), "1.85× [1.77, 1.94]"),
        ((8.513, 7.31, 9.91), "8.5× [7.3, 10.0]"),
        ((1231.4, 1197, 1267), "1,230× [1,190, 1,270]"),
        ((0.982, 0.931, 1.04), "0.98× [0.93, 1.04]"),
        ((0.9955, 0.973, 1.012), "1.00× [0.97, 1.02]"),
        ((1, 1, 1), "1.00× [1.00, 1.00]"),
        ((3.14, 0, math.inf), "3.1× [0, ∞]"),
    ],
)
def test_no_more_digits_than_the_interval_supports(interval, text):
    assert str(stats.Interval(*interval)) == text


def test_a_time_has_the_digits_of_its_margin():
    assert [units.duration(0.14637, margin) for margin in (0.002, 0.04, math.inf)] == [
        "146 ms",
        "150 ms",
        "150 ms",
    ]
