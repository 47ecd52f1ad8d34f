"""The smallest sets of differences that make a fast build slow. Knows nothing of what a difference is."""

import math
from collections.abc import Collection, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")
LEAST_GAP = 1.1
WORTH_NAMING = 1.5


class Oracle(Protocol[T]):
    def prepare(self, candidates: Sequence[list[T]]) -> None:
        """These may be asked about next."""

    def slowdown(self, applied: list[T], threshold: float) -> float | None:
        """Against no change, measured well enough to tell its side of `threshold`. None if it cannot run."""


def negligible(gap: float) -> float:
    """What may remain of a gap without being worth a search of its own."""
    return float(max(LEAST_GAP, min(WORTH_NAMING, gap**0.25)))


def _narrow(
    suspects: list[T], given: list[T], threshold: float, oracle: Oracle[T], split: int = 0
) -> list[T]:
    """Given that `given + suspects` is slow and `given` is not, the suspects that it takes."""
    if len(suspects) == 1:
        return suspects
    split = split if 0 < split < len(suspects) else len(suspects) // 2
    left, right = suspects[:split], suspects[split:]
    oracle.prepare([given + left, given + right])
    for half in (left, right):
        if (oracle.slowdown(given + half, threshold) or 0) > threshold:
            return _narrow(half, given, threshold, oracle)
    from_left = _narrow(left, given + right, threshold, oracle)  # it takes something from each half
    return from_left + _narrow(right, given + from_left, threshold, oracle)


def find_causes(changes: list[T], gap: float, oracle: Oracle[T], likely: Collection[T] = ()) -> list[list[T]]:
    """Each cause suffices alone; the members of one cause matter only together.

    The `likely` changes are tried first, which saves steps and decides nothing.
    """
    causes = []
    changes = sorted(changes, key=lambda change: change not in likely)
    least = negligible(gap)
    while changes and gap > least:
        cause = _narrow(changes, [], math.sqrt(gap), oracle, sum(change in likely for change in changes))
        causes.append(cause)
        changes = [change for change in changes if change not in cause]
        gap = (oracle.slowdown(changes, least) or 0) if changes else 0
    return causes
