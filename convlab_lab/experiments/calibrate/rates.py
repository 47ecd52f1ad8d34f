"""How the harness did on known answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from convlab_lab.analysis.experiment import Numbers
from convlab_lab.analysis.run import Run, where_measured
from convlab_lab.experiments.calibrate.cases import KERNEL, MORE_WORK
from convlab_lab.stats import Interval

MOST_FALSE_ALARMS, LEAST_CAUGHT, LEAST_COMPARISONS = 0.05, 0.90, 100
SOUGHT = 1.08  # what 10% more work costs at least, since part of a call's time is fixed


@dataclass
class Calibration:
    threads: int
    same: list[Interval]  # the kernel's time over its own
    more: list[Interval]  # the time of 10% more work over the kernel's

    @property
    def false_alarms(self) -> int:
        return sum(ratio.differs for ratio in self.same)

    @property
    def caught(self) -> int:
        return sum(ratio.above_one for ratio in self.more)

    @property
    def verdict(self) -> str:
        if min(len(self.same), len(self.more)) < LEAST_COMPARISONS:
            return f"too few comparisons to judge ({LEAST_COMPARISONS} needed)"
        meets = self.false_alarms <= MOST_FALSE_ALARMS * len(self.same) and self.caught >= LEAST_CAUGHT * len(
            self.more
        )
        return (
            "both error rates are within their limits"
            if meets
            else "too many errors: raise timing.rounds and timing.threaded_rounds, or find a quieter machine"
        )

    def __str__(self) -> str:
        return (
            f"a difference was wrongly found in {self.false_alarms} of {len(self.same)} pairs of identical "
            f"kernels, and 10% more work was detected in {self.caught} of {len(self.more)} pairs "
            f"({self.verdict})"
        )


def _calibration(run: Run, threads: int) -> Calibration:
    groups = [group for group in run.groups("calibrate") if group.id.startswith("comparison:")]
    groups[0].case(KERNEL, threads)  # its reason, if the kernel did not build
    same = where_measured(lambda g: g.noise_floor(threads), groups)
    more = where_measured(lambda g: g.case(MORE_WORK, threads).over(g.case(KERNEL, threads)), groups)
    return Calibration(threads, list(same), list(more))


def calibrations(run: Run) -> list[Calibration]:
    return [_calibration(run, threads) for threads in run.group("calibrate", "comparison:1").thread_counts]


def open_cases(run: Run) -> list[Any]:
    """A comparison stops at the first look that shows a difference or rules one out, as a verdict's does."""
    ratios = [r for found in where_measured(calibrations, [run]) for c in found for r in (*c.same, *c.more)]
    return [
        case
        for ratio in ratios
        if not ratio.differs and (ratio.low < 1 / SOUGHT or ratio.high > SOUGHT)
        for case in ratio.cases
    ]


def facts(run: Run) -> dict[str, str]:
    if not run.has("calibrate"):
        return {
            "error rates of the timing": "not measured; `convlab run --cores all calibrate` measures them"
        }
    return {}


def _count(index: int, kind: str) -> Callable[[Run], str]:
    return lambda run: str(getattr(calibrations(run)[index], kind))


NUMBERS: Numbers = {
    f"{threads}/{kind.replace('_', '-')}": _count(index, kind)
    for threads, index in (("one-thread", 0), ("all-threads", -1))
    for kind in ("false_alarms", "caught")
}
