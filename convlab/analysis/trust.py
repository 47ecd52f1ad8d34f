"""How far a run can be trusted: what disturbed it, and how the harness did on known answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from convlab.analysis.run import Run, where_measured
from convlab.experiments.calibrate.cases import KERNEL, MORE_WORK
from convlab.stats import Interval

MOST_FALSE_ALARMS, LEAST_CAUGHT, LEAST_COMPARISONS = 0.05, 0.90, 100
# A reading, when it spoils a job, and what to say of it.
SPOILERS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "other_load_cores": (
        lambda cores: cores > 0.15,
        "Other programs used up to {:.2f} cores. Stop them and run again.",
    ),
    "steal_cores": (
        lambda cores: cores > 0.05,
        "The hypervisor took up to {:.2f} cores. Use a dedicated machine, or more rounds.",
    ),
    "throttled_periods": (
        bool,
        "The cgroup quota throttled the job {} times. Raise the quota, or lower --cores.",
    ),
    "thermal_events": (bool, "The CPU overheated {} times. Cool it, or cap its frequency."),
    "governor": (
        lambda name: name != "performance",
        "The frequency governor was {}. Run `sudo cpupower frequency-set -g performance`.",
    ),
}


def warnings(run: Run) -> list[str]:
    found = []
    for key, (spoils, message) in SPOILERS.items():
        readings = {name: job["conditions"][key] for name, job in run.jobs.items()}
        if spoiled := {
            name: value for name, value in readings.items() if value is not None and spoils(value)
        }:
            found.append(f"{', '.join(spoiled)}: {message.format(max(spoiled.values()))}")
    if len({job["host"]["versions"]["torch"] for job in run.jobs.values()}) > 1:
        found.append(
            "The jobs ran under different versions of torch. Run `snakemake --cores all` to update them."
        )
    return found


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
            "meets both rates"
            if meets
            else "misses: raise timing.rounds and timing.threaded_rounds, or find a quieter machine"
        )

    def __str__(self) -> str:
        return (
            f"{self.false_alarms} of {len(self.same)} identical kernels called different, "
            f"{self.caught} of {len(self.more)} with 10% more work caught: {self.verdict}"
        )


def _calibration(run: Run, threads: int) -> Calibration:
    groups = run.groups("calibrate")
    groups[0].case(KERNEL, threads)  # its reason, if the kernel did not build
    same = where_measured(lambda g: g.noise_floor(threads), groups)
    more = where_measured(lambda g: g.case(MORE_WORK, threads).over(g.case(KERNEL, threads)), groups)
    return Calibration(threads, list(same), list(more))


def calibrations(run: Run) -> list[Calibration]:
    return [_calibration(run, threads) for threads in run.groups("calibrate")[0].thread_counts]
