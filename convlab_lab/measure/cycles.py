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
IRREGULAR = 0.06  # of the time: less may be the machine's own interruptions
REPEATS = 3  # of a period, at least, to tell it from chance
LONGEST_PERIOD = 256
UNEVEN = 0.2  # of its share of the cost, which a sample may lack


def _excess(times: np.ndarray) -> np.ndarray:
    """What each step costs beyond its neighbours on both sides. A change of the machine's speed has none."""
    lows = sliding_window_view(np.pad(times, NEIGHBOURS, mode="reflect"), NEIGHBOURS).min(axis=1)
    usual = np.maximum(lows[: len(times)], lows[-len(times) :])
    return np.where(times > SPIKE * usual, times - usual, 0)


def _share(times: Sequence[float]) -> float:
    return float(_excess(np.array(times)).sum() / sum(times)) if len(times) > 1 else 0


def _period(times: np.ndarray) -> int | None:
    """The shortest after which the same steps are slow again, as a disturbance does not repeat."""
    excess, shares = _excess(times), {}
    for period in range(2, min(len(times) // REPEATS, LONGEST_PERIOD) + 1):
        repeats = excess[: len(times) // period * period].reshape(-1, period)
        shares[period] = np.sort(repeats, axis=0)[len(repeats) // 4].mean() / times.mean()
    best = max(shares.values(), default=0)
    if best < NEGLIGIBLE or excess.mean() / times.mean() - best > max(IRREGULAR, best):
        return None
    return next(period for period, share in shares.items() if share >= (1 - UNEVEN) * best)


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
    first = watch(calls, steps) if steps else []
    more = watch(calls, 2 * steps) if _share(first) > NEGLIGIBLE else []
    if _share(more) > NEGLIGIBLE:
        times = np.array(first + more)
        is_large = min(_share(first), _share(more)) > IRREGULAR
        if length := _period(times) or (is_large and _length(times)):
            return calls * length, float(times.mean()) / calls
    return 1, seconds
