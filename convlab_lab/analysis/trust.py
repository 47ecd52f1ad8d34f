"""How far a run can be trusted."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from convlab_lab import units
from convlab_lab.analysis.claims import EQUAL, Answer
from convlab_lab.analysis.experiment import Role, named_with
from convlab_lab.analysis.run import Run, TimedCase, where_measured
from convlab_lab.stats import GAP, Interval

# A reading, when it spoils a job, and what to say of it.
SPOILERS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "other_load_cores": (
        lambda cores: cores > 0.15,
        "Other programs used up to {:.2f} cores. Stop them, and repeat the command with --forceall.",
    ),
    "steal_cores": (
        lambda cores: cores > 0.05,
        "The hypervisor took up to {:.2f} cores away from this virtual machine. Use a dedicated machine, or "
        "more rounds.",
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
NOT_CHECKED = "not checked"
CROWDED = 0.25  # cores


class Caution(str):
    """A warning, with the experiments that it is about and the table that has the details."""

    experiments: list[str]
    table: str

    def __new__(cls, text: str, experiments: list[str], table: str) -> Self:
        caution = super().__new__(cls, text)
        caution.experiments, caution.table = experiments, table
        return caution


def noise_share(floor: Interval) -> float:
    """How far a baseline may differ from its own second copy."""
    return max(floor.high, 1 / max(floor.low, 1e-9)) - 1


def _floors(cases: Iterable[Any]) -> dict[str, float]:
    """The noise floor of each of the cases' groups by its name, at the noisiest of their thread counts."""
    floors: dict[str, float] = {}
    for case in {(case.timed_in.id, case.threads): case for case in cases}.values():
        for floor in where_measured(case.timed_in.noise_floor, [case.threads]):
            floors[case.timed_in.name] = max(floors.get(case.timed_in.name, 0), noise_share(floor))
    return floors


def _noisiest(cases: Iterable[Any]) -> tuple[float, str]:
    return max(((share, group) for group, share in _floors(cases).items()), default=(0, ""))


def noise_size(share: float) -> str:
    return f"up to {share:.0%}" if share < 1 else "a factor of two or more"


def noise_behind(cases: Iterable[TimedCase]) -> str:
    """A sentence on the noisiest of the cases' groups, if its noise is more than an equality allows."""
    share, group = _noisiest(cases)
    if share <= EQUAL:
        return ""
    return f"Two copies of the same code may differ by {noise_size(share)} in the group “{group}”."


def is_noisy(cases: Iterable[TimedCase]) -> bool:
    """Whether two copies of the same code could pass for a gap among them."""
    return 1 + _noisiest(cases)[0] > GAP


def doubt(ratio: Interval) -> str:
    """Why a ratio is too noisy to base a headline or advice on. Empty if it is not.

    One that lies wholly beyond its group's noise can be used, however noisy that group is. A mean over
    several groups is held against the mean of their noise.
    """
    cases: Any = ratio.cases
    if ratio.low == ratio.high:  # a case over itself
        return ""
    noise = statistics.geometric_mean([1 + share for share in _floors(cases).values()] or [1])
    if ratio.low > noise or ratio.high < 1 / noise:
        return ""
    if noise > GAP:
        return noise_behind(cases)
    if ratio.high > GAP**2 * ratio.low:
        return "The times varied too much from round to round."
    return ""


def leads(ranked: Sequence[TimedCase]) -> bool:
    """Whether the first of the cases is clearly faster than the second."""
    if len(ranked) == 1:
        return True
    lead = ranked[1].over(ranked[0])
    return lead.above_one and not doubt(lead)


def measure_again(experiment: str) -> str:
    return (
        "To measure again, stop other programs and add "
        f"`--forcerun measure_{experiment}` to the command that made this run."
    )


def no_answer(experiment: str, reason: str) -> str:
    return f"This run is too noisy to answer. {reason} {measure_again(experiment)}"


def advise(answer: Answer, experiment: str, fixes: Iterable[tuple[str, str, Interval]]) -> None:
    """Adds each line and its sentence to the answer's fixes, if its gain is clear of the noise."""
    reasons = []
    for line, sentence, gain in fixes:
        if reason := doubt(gain):
            reasons.append(reason)
        elif gain.above_one:
            answer.fixes.append((line, sentence))
    if reasons and answer.fixes:
        answer.notes.append(f"Other fixes were too noisy to judge. {reasons[0]} {measure_again(experiment)}")
    elif reasons:
        withhold_advice(answer, experiment, reasons[0])


def withhold_advice(answer: Answer, experiment: str, reason: str) -> None:
    if measure_again(experiment) in answer.headline:
        answer.notes.append(f"The run is also too noisy to advise a fix. {reason}")
    else:
        answer.headline += f" The run is too noisy to advise a fix. {reason} {measure_again(experiment)}"


def was_crowded(run: Run, case: TimedCase) -> bool:
    """Whether other work took enough of the cores to stall a pool of threads while the case was timed."""
    readings = run.jobs[case.job]["conditions"]
    return (readings["other_load_cores"] or 0) + (readings["steal_cores"] or 0) > CROWDED


def _timings_of(run: Run, jobs: Iterable[str]) -> tuple[list[str], str]:
    """The jobs' experiments, and what a reader calls those jobs."""
    names = list(dict.fromkeys(run.jobs[job]["experiment"] for job in jobs))
    limits = named_with(Role.YARDSTICK, run.experiments)
    return names, units.listing("the machine's limits" if name in limits else f"“{name}”" for name in names)


def warnings(run: Run) -> list[Caution]:
    found = []
    for key, (spoils, message) in SPOILERS.items():
        readings = {name: job["conditions"][key] for name, job in run.jobs.items()}
        if spoiled := {
            name: value for name, value in readings.items() if value is not None and spoils(value)
        }:
            names, called = _timings_of(run, spoiled)
            text = message.format(max(spoiled.values()))
            found.append(Caution(f"{text} This affects the timings of {called}.", names, "jobs"))
    if len({job["host"]["versions"]["torch"] for job in run.jobs.values()}) > 1:
        text = "The timings were made under different versions of torch. Run `convlab run --cores all` again."
        found.append(Caution(text, [], "jobs"))
    if run.outdated:
        names, called = _timings_of(run, sorted(run.outdated))
        text = (
            f"The samples of {called} are outdated, since the code, config or machine has changed. Run "
            f"`convlab run --cores all {' '.join(names)}` to measure them again."
        )
        found.append(Caution(text, names, "jobs"))
    return found


def has_single_layout(run: Run, cases: Iterable[Any]) -> bool:
    """Whether compiled code among the cases was timed at one address only."""
    return any(
        case.ok and case.layouts == 1 and case.variant in run.jobs[case.job]["builds"] for case in cases
    )


def is_checked(case: TimedCase) -> bool:
    return bool(case.parameters.get("is_checked", True))


def remarks_on(case: TimedCase) -> list[str]:
    """What its measurement itself noted."""
    return [*case.parameters.get("ineffective", ()), *filter(None, [case.parameters.get("warning")])]
