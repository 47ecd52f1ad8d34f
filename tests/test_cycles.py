"""Finding a cost that comes only on some calls."""

import random
from itertools import count

import numpy as np
import pytest

from convlab_lab.measure import cycles


def find(cost, seconds):
    """`cost` gives each call's time, in units of `seconds`, from its number."""
    numbers, generator = count(3), np.random.default_rng(0)

    def watch(calls, steps):
        times = [sum(cost(next(numbers)) for _ in range(calls)) for _ in range(steps)]
        return list(seconds * np.array(times) * generator.lognormal(0, 0.03, steps))

    return cycles.find(watch, seconds, 1.5)


@pytest.mark.parametrize("seconds", [3e-6, 1e-3, 0.04])
@pytest.mark.parametrize(("period", "factor"), [(2, 3), (7, 2), (10, 30), (50, 100), (50, 5)])
def test_a_sample_holds_its_share_of_a_cost_on_some_calls_wherever_it_starts(seconds, period, factor):
    def cost(number):
        return factor if number % period == 0 else 1

    cycle, mean = find(cost, seconds)
    expected = 1 + (factor - 1) / period
    calls = cycle * max(1, round(0.0005 / mean / cycle))
    samples = [np.mean([cost(start + call) for call in range(calls)]) for start in range(period)]
    assert np.median(samples) == pytest.approx(expected, rel=0.1)


def test_a_cost_at_random_calls_gets_long_samples():
    generator = np.random.default_rng(1)
    assert find(lambda number: 30 if generator.random() < 0.1 else 1, 1e-3)[0] > 50


@pytest.mark.parametrize(
    "cost",
    [
        lambda n: 1,
        lambda n: 500 if n == 9 else 1,
        lambda n: 1.6 if n // 20 % 2 else 1,
        lambda n: 2 if random.Random(n).random() < 0.04 else 1,
    ],
    ids=["steady", "paid once", "a machine that changes speed", "interruptions"],
)
def test_an_even_case_keeps_its_short_samples(cost):
    assert find(cost, 1e-3) == (1, 1e-3)
