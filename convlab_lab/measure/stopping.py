"""When a case has had enough rounds.

A case may stop only at its looks, which are round counts fixed before its first sample. Its intervals share
their chance of a miss among those looks (stats.py), so they hold whatever made it stop.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

from convlab_lab.config.schema import Budget, Timing
from convlab_lab.measure.model import Need
from convlab_lab.measure.timed import TimedCase, TimedGroup
from convlab_lab.stats import Interval

LEAST_ROUNDS = 3
SHARE_OF_GAP = 1 / 3  # a large speed-up needs to be known only within this share of its logarithm
WIDEST = 4  # times the precision, however large the speed-up


@dataclass(frozen=True)
class Allowance:
    looks: tuple[int, ...]
    for_precision: int  # the rounds past this are for a verdict alone


@dataclass(frozen=True)
class Stopping:
    """A case takes its next look while it is `undecided`, or while its speed-up is too imprecise.

    The first seven fields are the config's keys of those names.
    """

    rounds: int
    threaded_rounds: int
    verdict_rounds: int
    precision: float | None
    case_seconds: float
    verdict_seconds: float
    refining: float | None
    stops_early: bool = True
    looks: tuple[int, ...] = ()  # if given, every case has these, whatever they cost
    undecided: Callable[[list[TimedGroup]], Iterable[TimedCase]] = lambda groups: ()

    @classmethod
    def of(cls, timing: Timing, budget: Budget) -> Self:
        rounds = timing.rounds, timing.threaded_rounds, timing.verdict_rounds
        return cls(*rounds, timing.precision, budget.case_seconds, budget.verdict_seconds, budget.refining)

    def fixed(self, rounds: int | None = None) -> Self:
        """With a single look, after as many of the rounds as a case can afford."""
        counts = rounds or self.rounds, rounds or self.threaded_rounds
        return replace(self, rounds=counts[0], threaded_rounds=counts[1], stops_early=False)

    def until(self, is_settled: Callable[[TimedGroup], bool], looks: Iterable[int]) -> Self:
        """All cases of a group go on together, until a question about it is settled or one has failed."""

        def undecided(groups: list[TimedGroup]) -> list[TimedCase]:
            healthy = [group for group in groups if all(case.ok for case in group.cases.values())]
            return [case for group in healthy if not is_settled(group) for case in group.cases.values()]

        return replace(self, precision=None, looks=tuple(looks), undecided=undecided)

    def allowance(self, rounds: int, round_cost: float, need: Need) -> Allowance:
        """For a case of a group that has `rounds`, if each round costs it `round_cost` seconds."""
        affordable = max(min(rounds, LEAST_ROUNDS), min(rounds, int(self.case_seconds / round_cost)))
        if self.looks:
            return Allowance(self.looks, affordable)
        if rounds < LEAST_ROUNDS or not self.stops_early:
            return Allowance((rounds if need is Need.VERDICT else affordable,), affordable)
        early = [math.ceil(rounds / 4), math.ceil(rounds / 2)] if self.precision else []
        looks = [look for look in (*early, rounds) if look >= LEAST_ROUNDS]
        if need is not Need.VERDICT:
            return Allowance(tuple(look for look in looks if look <= affordable) or (affordable,), affordable)
        most = min(self.verdict_rounds, max(2 * self.rounds, self.verdict_seconds / round_cost))
        while 2 * looks[-1] <= most:
            looks.append(2 * looks[-1])
        return Allowance(tuple(looks), affordable)


def excess_width(ratio: Interval, precision: float) -> float:
    """At most 1 if a speed-up that decides no verdict is known well enough to be drawn and ranked."""
    least = math.log1p(precision)
    needed = min(WIDEST * least, max(least, SHARE_OF_GAP * abs(math.log(ratio.value))))
    return math.log(ratio.high / ratio.value) / needed
