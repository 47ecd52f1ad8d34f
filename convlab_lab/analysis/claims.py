"""Claims, the tests that judge them, and the form of an answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote_plus

from convlab_lab.analysis.run import NotMeasured, Run, TimedCase
from convlab_lab.stats import GAP, Interval


@dataclass(frozen=True)
class Verdict:
    word: str
    cases: tuple[Any, ...] = field(default=(), compare=False)  # those that it rests on
    lean: float = field(default=0, compare=False)  # towards reproduced, in widths of its interval

    @property
    def undecided(self) -> tuple[Any, ...]:
        return self.cases if self == INCONCLUSIVE else ()


REPRODUCED, NOT_REPRODUCED = Verdict("reproduced"), Verdict("not reproduced")
INCONCLUSIVE, NOT_MEASURED = Verdict("inconclusive"), Verdict("not measured")
MOST_PURSUED = 2  # a second, because a case that has stopped cannot start again
EQUAL = 0.15
Judgement = tuple[Verdict, str]  # the verdict, and what was measured


@dataclass(frozen=True)
class Post:
    """A post on the PyTorch forum. Its address is not known, so the link is a search."""

    title: str | None
    story: str  # what it reported
    keywords: str = ""  # to search for, if the title is not known

    @property
    def link(self) -> str:
        return f"https://discuss.pytorch.org/search?q={quote_plus(self.title or self.keywords)}"


@dataclass(frozen=True)
class Claim:
    name: str
    reported: str  # a sentence
    test: str  # a question
    judge: Callable[[Run], Judgement]
    evidence: str = ""  # the name of a figure or a table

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
    fixes: list[tuple[str, str]] = field(
        default_factory=list
    )  # the line to write, and a sentence on its gain
    notes: list[str] = field(default_factory=list)
    timed: str = ""  # what this run timed, for someone who has not seen the code


def within(interval: Interval, low: float, high: float) -> Verdict:
    if low <= interval.low and interval.high <= high:
        return replace(REPRODUCED, cases=interval.cases)
    if interval.high < low or interval.low > high:
        return replace(NOT_REPRODUCED, cases=interval.cases)
    inside_by = min(interval.value - low, high - interval.value)
    return replace(INCONCLUSIVE, cases=interval.cases, lean=inside_by / (interval.high - interval.low))


def gap(ratio: Interval) -> Verdict:
    return within(ratio, GAP, float("inf"))


def equality(ratio: Interval) -> Verdict:
    return within(ratio, 1 - EQUAL, 1 + EQUAL)


def _combined(verdicts: Iterable[Verdict], order: tuple[Verdict, ...], direction: int) -> Verdict:
    """One member that turns out as `order` starts would settle the whole, so the likeliest get the rounds."""
    found = list(verdicts)
    first = min(found, key=order.index)
    members = [verdict for verdict in found if verdict == first]
    if first == INCONCLUSIVE:
        members.sort(key=lambda verdict: -direction * verdict.lean)
        members = [verdict for verdict in members if direction * verdict.lean > 0][:MOST_PURSUED] or members
    return replace(members[0], cases=tuple(case for verdict in members for case in verdict.cases))


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    return _combined(verdicts, (NOT_REPRODUCED, NOT_MEASURED, INCONCLUSIVE, REPRODUCED), -1)


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    return _combined(verdicts, (REPRODUCED, INCONCLUSIVE, NOT_REPRODUCED, NOT_MEASURED), +1)


def change(before: TimedCase, after: TimedCase) -> str:
    """Two times and their ratio, to follow the word "from"."""
    is_gain = after.seconds <= before.seconds
    ratio = f"{before.over(after)} faster" if is_gain else f"{after.over(before)} slower"
    return f"{before.time} to {after.time}, {ratio}"


def against(case: TimedCase, other: TimedCase) -> str:
    return f"{case.time} against {other.time}, or {case.over(other)} as long"
