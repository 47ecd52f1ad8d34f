"""The comparisons that a verdict rests on, kept with it so that the report can show each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from convlab_lab.analysis.claims import EQUAL, Judgement, Verdict, all_of, equality, gap, within
from convlab_lab.stats import GAP, Interval


@dataclass(frozen=True)
class Check:
    what: str
    measured: Interval
    needed: str  # for the claim to hold
    verdict: Verdict
    is_time: bool = False  # and otherwise a ratio


class Finding(str):
    """The sentence on what was measured, with the checks behind it."""

    checks: Sequence[Check]

    def __new__(cls, text: str, checks: Sequence[Check]) -> Self:
        finding = super().__new__(cls, text)
        finding.checks = checks
        return finding


def checks_of(measured: str) -> Sequence[Check]:
    return measured.checks if isinstance(measured, Finding) else ()


def is_gap(what: str, ratio: Interval) -> Check:
    return Check(what, ratio, f"at least {GAP:g}×", gap(ratio))


def is_equal(what: str, ratio: Interval) -> Check:
    return Check(what, ratio, f"{1 - EQUAL:g}× to {1 + EQUAL:g}×", equality(ratio))


def is_at_most(what: str, ratio: Interval, most: float) -> Check:
    return Check(what, ratio, f"at most {most:g}×", within(ratio, 0, most))


def judged(text: str, *checks: Check) -> Judgement:
    """A claim holds if all of its checks do."""
    return all_of(check.verdict for check in checks), Finding(text, checks)


def is_slower(ratio: Interval, reported: float) -> str:
    """The answer to "Is it slower?", given the ratio of times here and the one that the post reported."""
    if not ratio.above_one:
        return "No." if ratio.high <= 1 + EQUAL else "Not clearly."
    return "Yes, but by much less than in the post." if ratio.high < reported / 2 else "Yes."
