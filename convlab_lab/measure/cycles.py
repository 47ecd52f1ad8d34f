"""Finds a cost that comes only on some calls, such as a flush on every fiftieth.

A round's time is a median of samples, which rightly ignores a disturbance, and would ignore such a cost too.
So each sample of such a case covers a whole cycle of calls, and holds its share of that cost.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

STEP_SECONDS = 2e-5  # calls that are shorter are watched several at a time
# How many steps are watched: the first count that takes at most that many times `budget.case_seconds`.
STEPS = {512: 0.01, 128: 0.2, 56: 2, 12: 4}
NEIGHBOURS = 3
SPIKE = 1.25  # times the quickest of its neighbours
NEGLIGIBLE = 0.02  # of the time
UNEVEN = 0.2  # of its share of the cost, which a sample may lack


def _excess(times: np.ndarray) -> np.ndarray:
    """What each step costs beyond its neighbours on both sides. A change of the machine's speed has none."""
    lows = sliding_window_view(np.pad(times, NEIGHBOURS, mode="reflect"), NEIGHBOURS).min(axis=1)
    usual = np.maximum(lows[: len(times)], lows[-len(times) :])
    return np.where(times > SPIKE * usual, times - usual, 0)


def _has_spikes(times: Sequence[float]) -> bool:
    return len(times) > 1 and bool(_excess(np.array(times)).sum() > NEGLIGIBLE * sum(times))


def _length(times: np.ndarray) -> int:
    """The fewest steps in a row that always hold their share of the cost."""
    excess = _excess(times)
    totals = np.concatenate([[0], excess.cumsum()])
    least = excess.mean() - max(UNEVEN * excess.mean(), NEGLIGIBLE * times.mean())
    lengths = range(1, len(times) // 2 + 1)
    return next((n for n in lengths if (totals[n:] - totals[:-n]).min() >= least * n), len(times))


def find(watch: Callable[[int, int], list[float]], seconds: float, budget: float) -> tuple[int, float]:
    """The calls in a cycle, and the seconds per call. `watch(calls, steps)` times consecutive steps."""
    calls = math.ceil(STEP_SECONDS / seconds)
    steps = next((count for count, share in STEPS.items() if count * calls * seconds <= share * budget), 0)
    # A cost that does not come again was paid once, or was the machine's.
    if not (
        steps and _has_spikes(first := watch(calls, steps)) and _has_spikes(more := watch(calls, 2 * steps))
    ):
        return 1, seconds
    times = np.array(first + more)
    return calls * _length(times), float(times.mean()) / calls
