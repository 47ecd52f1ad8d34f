"""When a case has had enough rounds.

A case may stop only at its looks, which are round counts fixed before its first sample. Its intervals share
their chance of a miss among those looks (stats.py), so they hold whatever made it stop.
"""

import math
from dataclasses import dataclass

from convlab_lab.config.schema import Budget, Timing
from convlab_lab.stats import Interval

LEAST_ROUNDS = 3
SHARE_OF_GAP = 1 / 3  # a large speed-up needs to be known only within this share of its logarithm
WIDEST = 4  # times the precision, however large the speed-up


@dataclass(frozen=True)
class Allowance:
    looks: tuple[int, ...]
    for_precision: int  # the rounds past this are for a verdict alone


def allowance(
    rounds: int, round_cost: float, decides: bool, stops_early: bool, timing: Timing, budget: Budget
) -> Allowance:
    """For a case of a group that has `rounds`, if each round costs it `round_cost` seconds."""
    affordable = max(min(rounds, LEAST_ROUNDS), min(rounds, int(budget.case_seconds / round_cost)))
    if rounds < LEAST_ROUNDS or not stops_early:
        return Allowance((rounds if decides else affordable,), affordable)
    early = [math.ceil(rounds / 4), math.ceil(rounds / 2)] if timing.precision else []
    looks = [look for look in (*early, rounds) if look >= LEAST_ROUNDS]
    if not decides:
        return Allowance(tuple(look for look in looks if look <= affordable) or (affordable,), affordable)
    most = min(timing.verdict_rounds, max(2 * timing.rounds, budget.verdict_seconds / round_cost))
    while 2 * looks[-1] <= most:
        looks.append(2 * looks[-1])
    return Allowance(tuple(looks), affordable)


def excess_width(ratio: Interval, precision: float) -> float:
    """At most 1 if a speed-up that decides no verdict is known well enough to be drawn and ranked."""
    least = math.log1p(precision)
    needed = min(WIDEST * least, max(least, SHARE_OF_GAP * abs(math.log(ratio.value))))
    return math.log(ratio.high / ratio.value) / needed
