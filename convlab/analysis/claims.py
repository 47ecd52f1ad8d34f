"""Claims, the tests that judge them, and the form of an answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from convlab.analysis.run import NotMeasured, Run
from convlab.stats import Interval


@dataclass(frozen=True)
class Verdict:
    word: str
    undecided: tuple[Any, ...] = field(default=(), compare=False)  # the cases that leave it inconclusive
    lean: float = field(default=0, compare=False)  # towards reproduced, in widths of its interval


REPRODUCED, NOT_REPRODUCED = Verdict("reproduced"), Verdict("not reproduced")
INCONCLUSIVE, NOT_MEASURED = Verdict("inconclusive"), Verdict("not measured")
MOST_PURSUED = 2  # a second, because a case that has stopped cannot start again
GAP = 1.5
EQUAL = 0.15
Judgement = tuple[Verdict, str]  # the verdict, and what was measured


@dataclass(frozen=True)
class Claim:
    name: str
    reported: str
    test: str
    judge: Callable[[Run], Judgement]

    def on(self, run: Run) -> Judgement:
        try:
            return self.judge(run)
        except NotMeasured as reason:
            return NOT_MEASURED, str(reason)


@dataclass
class Answer:
    """`causes` stays empty where the effect is absent, or where no single change removed it."""

    headline: str
    causes: list[str] = field(default_factory=list)
    fixes: list[tuple[str, str]] = field(default_factory=list)  # the line to write, and its measured gain
    notes: list[str] = field(default_factory=list)


def within(interval: Interval, low: float, high: float) -> Verdict:
    if low <= interval.low and interval.high <= high:
        return REPRODUCED
    if interval.high < low or interval.low > high:
        return NOT_REPRODUCED
    inside_by = min(interval.value - low, high - interval.value)
    return replace(INCONCLUSIVE, undecided=interval.cases, lean=inside_by / (interval.high - interval.low))


def gap(ratio: Interval) -> Verdict:
    return within(ratio, GAP, float("inf"))


def equality(ratio: Interval) -> Verdict:
    return within(ratio, 1 - EQUAL, 1 + EQUAL)


def _combined(verdicts: Iterable[Verdict], order: tuple[Verdict, ...], direction: int) -> Verdict:
    """One member that turns out as `order` starts would settle the whole, so the likeliest get the rounds."""
    found = list(verdicts)
    if (first := min(found, key=order.index)) != INCONCLUSIVE:
        return first
    members = sorted((v for v in found if v == INCONCLUSIVE), key=lambda verdict: -direction * verdict.lean)
    likely = [verdict for verdict in members if direction * verdict.lean > 0][:MOST_PURSUED]
    undecided = tuple(case for verdict in likely or members for case in verdict.undecided)
    return replace(members[0], undecided=undecided)


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    return _combined(verdicts, (NOT_REPRODUCED, NOT_MEASURED, INCONCLUSIVE, REPRODUCED), -1)


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    return _combined(verdicts, (REPRODUCED, INCONCLUSIVE, NOT_REPRODUCED, NOT_MEASURED), +1)


def gain(before: str, after: str, ratio: Interval) -> str:
    return f"{before} → {after}, {ratio}"
