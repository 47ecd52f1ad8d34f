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


REPRODUCED, NOT_REPRODUCED = Verdict("reproduced"), Verdict("not reproduced")
INCONCLUSIVE, NOT_MEASURED = Verdict("inconclusive"), Verdict("not measured")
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
    return replace(INCONCLUSIVE, undecided=interval.cases)


def gap(ratio: Interval) -> Verdict:
    return within(ratio, GAP, float("inf"))


def equality(ratio: Interval) -> Verdict:
    return within(ratio, 1 - EQUAL, 1 + EQUAL)


def _foremost(verdicts: Iterable[Verdict], *order: Verdict) -> Verdict:
    found = list(verdicts)
    first = min(found, key=order.index)
    undecided = tuple(case for verdict in found for case in verdict.undecided)
    return replace(first, undecided=undecided) if first == INCONCLUSIVE else first


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    return _foremost(verdicts, NOT_REPRODUCED, NOT_MEASURED, INCONCLUSIVE, REPRODUCED)


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    return _foremost(verdicts, REPRODUCED, INCONCLUSIVE, NOT_REPRODUCED, NOT_MEASURED)


def gain(before: str, after: str, ratio: Interval) -> str:
    return f"{before} → {after}, {ratio}"
