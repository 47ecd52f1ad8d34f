"""How far a run can be trusted."""

from collections.abc import Callable, Iterable
from typing import Any

from convlab_lab.analysis.claims import EQUAL
from convlab_lab.analysis.run import Run, TimedCase, where_measured
from convlab_lab.stats import Interval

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


def noise_share(floor: Interval) -> float:
    """How far a baseline may differ from its own second copy."""
    return max(floor.high, 1 / max(floor.low, 1e-9)) - 1


def noise_behind(cases: Iterable[TimedCase]) -> str:
    """A sentence on the noisiest of the cases' groups, if its noise is more than an equality allows."""
    places = {(case.timed_in.id, case.threads): case for case in cases}
    floors = [
        (noise_share(floor), case.timed_in.name)
        for case in places.values()
        for floor in where_measured(case.timed_in.noise_floor, [case.threads])
    ]
    share, group = max(floors, default=(0, ""))
    if share <= EQUAL:
        return ""
    size = f"up to {share:.0%}" if share < 1 else "a factor of two or more"
    return f"Two copies of the same code may differ by {size} in the group “{group}”."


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
    if run.outdated:
        targets = " ".join(sorted({run.jobs[job]["experiment"] for job in run.outdated}))
        found.append(
            f"{', '.join(sorted(run.outdated))}: These samples are outdated, since the code, config or "
            f"machine has changed. Run `snakemake --cores all {targets}` to renew them."
        )
    return found
