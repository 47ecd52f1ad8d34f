"""Claims, the tests that judge them, and the form of an answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from convlab.analysis.run import NotMeasured, Run
from convlab.stats import Interval

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_MEASURED = (
    "reproduced",
    "not reproduced",
    "inconclusive",
    "not measured",
)
GAP = 1.5
EQUAL = 0.15
Judgement = tuple[str, str]  # the verdict, and what was measured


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


def within(interval: Interval, low: float, high: float) -> str:
    if low <= interval.low and interval.high <= high:
        return REPRODUCED
    return NOT_REPRODUCED if interval.high < low or interval.low > high else INCONCLUSIVE


def gap(ratio: Interval) -> str:
    return within(ratio, GAP, float("inf"))


def equality(ratio: Interval) -> str:
    return within(ratio, 1 - EQUAL, 1 + EQUAL)


def all_of(verdicts: Iterable[str]) -> str:
    found = set(verdicts)
    return next(
        verdict for verdict in (NOT_REPRODUCED, NOT_MEASURED, INCONCLUSIVE, REPRODUCED) if verdict in found
    )


def any_of(verdicts: Iterable[str]) -> str:
    found = set(verdicts)
    return next(
        verdict for verdict in (REPRODUCED, INCONCLUSIVE, NOT_REPRODUCED, NOT_MEASURED) if verdict in found
    )


def gain(before: str, after: str, ratio: Interval) -> str:
    return f"{before} → {after}, {ratio}"
