"""A stored run, seen as groups of cases."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from convlab_lab import stats
from convlab_lab.analysis.fit import fitted_times
from convlab_lab.measure.model import TWIN
from convlab_lab.stats import Interval
from convlab_lab.store import KEY, SAMPLE_COLUMNS, Record

if TYPE_CHECKING:
    from convlab_lab.analysis.experiment import Experiment

EMPTY_MARGIN = 1.15
T = TypeVar("T")
U = TypeVar("U")


class NotMeasured(Exception):
    """The run has no samples for what was asked. The message is the reason."""


def where_measured(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    for item in items:
        try:
            yield function(item)
        except NotMeasured:
            continue


@dataclass(eq=False)
class TimedCase:
    """A case with its samples. `group`, `variant` and `baseline` are stored labels. Readers see `name`."""

    experiment: str
    group: str
    variant: str
    threads: int
    baseline: str
    status: str
    reason: str
    error: float
    flops: float
    bytes: float
    first_call_s: float
    empty_call_s: float
    peak_bytes: float
    parameters: dict[str, Any]
    group_id: str
    id: str
    looks: int
    job: str
    is_outdated: bool
    samples: dict[str, np.ndarray]
    timed_in: "TimedGroup" = field(repr=False)
    name: str = ""

    @property
    def ok(self) -> bool:
        return self.status == "ok" and bool(self.samples)

    def series(self, column: str = "seconds") -> stats.Series:
        return stats.Series(self.samples["round"], self.samples["order"], self.samples[column], self.looks)

    def typical(self, column: str) -> float:
        return float(np.median(self.samples[column])) if self.ok else math.nan

    @cached_property
    def median(self) -> float:
        return self.typical("seconds")

    @property
    def seconds(self) -> float:
        """The case's one time, which is all that is ever shown. NaN without samples."""
        return self.timed_in.times.get(self, math.nan)

    def fitted(self, column: str) -> float:
        """Another clock's reading, at the same speed of the machine as `seconds`."""
        return self.seconds * float(np.median(self.samples[column] / self.samples["seconds"]))

    @property
    def time(self) -> str:
        return self.interval.duration

    @cached_property
    def interval(self) -> Interval:
        """Of the time, from how its rounds' medians spread."""
        logs = np.log(stats.round_medians(self.series()))
        return stats.mean_interval(logs - logs.mean(), self.looks).exp().scaled(self.seconds).of(self)

    def percentile(self, percent: float) -> float:
        return float(np.percentile(self.samples["seconds"], percent)) if self.ok else math.nan

    @property
    def cores_used(self) -> float:
        """From totals, as the kernel counts other threads' time only now and then."""
        if not self.ok:
            return math.nan
        calls = self.samples["calls"]
        return float(self.samples["cpu_seconds"] @ calls / (self.samples["seconds"] @ calls))

    @property
    def is_empty(self) -> bool:
        """No slower than an empty call, so probably not doing what it appears to."""
        return self.median <= EMPTY_MARGIN * self.empty_call_s

    def over(self, other: "TimedCase", column: str = "seconds") -> Interval:
        """How many times as long as `other` this case takes."""
        if not np.intersect1d(self.samples["round"], other.samples["round"]).size:
            raise NotMeasured(f"{self.name} and {other.name} share no round")
        fitted = self.fitted(column) / other.fitted(column)
        return stats.ratio(self.series(column), other.series(column)).holding(fitted).of(self, other)

    def minus(self, other: "TimedCase") -> Interval:
        return (
            stats.difference(self.series(), other.series())
            .holding(self.seconds - other.seconds)
            .of(self, other)
        )


@dataclass
class TimedGroup:
    """A group with its cases."""

    id: str
    name: str  # for readers
    label_of: Callable[[str], str]
    cases: dict[tuple[str, int], TimedCase] = field(default_factory=dict)

    @property
    def parameters(self) -> dict[str, Any]:
        return next(iter(self.cases.values())).parameters

    @property
    def thread_counts(self) -> list[int]:
        return sorted({threads for _, threads in self.cases})

    def listed(self, threads: int | None = None) -> list[TimedCase]:
        """Every case but the baselines' second copies."""
        return [c for c in self.cases.values() if not c.id.startswith(TWIN) and threads in (None, c.threads)]

    def ranked(self, threads: int | None = None) -> list[TimedCase]:
        return sorted((case for case in self.listed(threads) if case.ok), key=lambda case: case.seconds)

    @cached_property
    def times(self) -> dict[TimedCase, float]:
        timed = [case for case in self.cases.values() if case.ok]
        fitted = fitted_times([case.series() for case in timed]).tolist() if timed else []
        return dict(zip(timed, fitted, strict=True))

    def has(self, id: str) -> bool:
        self.label_of(id)
        return any(variant == id for variant, _ in self.cases)

    def case(self, id: str, threads: int | None = None) -> TimedCase:
        case = self.cases.get((id, threads or self.thread_counts[0]))
        if not case:
            raise NotMeasured(f"the config has no case {self.label_of(id.removeprefix(TWIN))} in {self.name}")
        if not case.ok:
            raise NotMeasured(f"{case.name}: {case.status}: {case.reason}")
        return case

    def baseline(self, case: TimedCase) -> TimedCase:
        found = next((other for other in self.cases.values() if other.variant == case.baseline), case)
        return self.case(found.id, case.threads)

    def speedup(self, case: TimedCase) -> Interval:
        return self.baseline(case).over(self.case(case.id, case.threads))

    def noise_floor(self, threads: int) -> Interval:
        return self.speedup(self.case(TWIN + self.baseline(self.listed(threads)[0]).id, threads))


class Run:
    def __init__(self, record: Record, experiments: Mapping[str, "Experiment"]) -> None:
        self.config, self.jobs, self.outdated = record.config, record.jobs, record.outdated
        self.experiments = experiments
        columns = {name: record.samples[name].to_numpy() for name in SAMPLE_COLUMNS if name not in KEY}
        positions: dict[Any, Any] = record.samples.groupby(KEY, sort=False).indices
        self.all_groups: dict[tuple[str, str], TimedGroup] = {}
        row: Any
        for row in record.cases.to_dict("records"):
            where = positions.get(tuple(row[column] for column in KEY))
            row["samples"] = (
                {} if where is None else {name: values[where] for name, values in columns.items()}
            )
            row["parameters"] = json.loads(row["parameters"])
            key = row["experiment"], row["group_id"]
            if key not in self.all_groups:
                self.all_groups[key] = TimedGroup(row["group_id"], row["group"], self._labels(key[0]))
            group, is_outdated = self.all_groups[key], row["job"] in self.outdated
            case = TimedCase(id=row.pop("variant_id"), is_outdated=is_outdated, timed_in=group, **row)
            group.cases[case.id, case.threads] = case
        for (name, _), group in self.all_groups.items():
            experiment = experiments.get(name)
            group.name = (experiment and experiment.group_name(group)) or group.name
            for case in group.cases.values():
                case.name = (experiment and experiment.case_name(self, case)) or case.variant

    def _labels(self, experiment: str) -> Callable[[str], str]:
        """A stored run opens whole even if one of its experiments has since been removed."""
        return self.experiments[experiment].label if experiment in self.experiments else str

    @property
    def host(self) -> dict[str, Any]:
        return dict(max(self.jobs.values(), key=lambda job: job["finished"])["host"])

    @property
    def threads(self) -> int:
        return int(max(job["threads"] for job in self.jobs.values()))

    @property
    def date(self) -> str:
        return str(max(job["finished"] for job in self.jobs.values())[:10])

    @property
    def cases(self) -> list[TimedCase]:
        return [case for group in self.all_groups.values() for case in group.cases.values()]

    def has(self, experiment: str) -> bool:
        return any(name == experiment for name, _ in self.all_groups)

    def is_outdated(self, experiment: str) -> bool:
        return any(self.jobs[job]["experiment"] == experiment for job in self.outdated)

    def find(self, experiment: str, **parameters: Any) -> list[TimedGroup]:
        return [
            group
            for (name, _), group in self.all_groups.items()
            if name == experiment and parameters.items() <= group.parameters.items()
        ]

    def groups(self, experiment: str, **parameters: Any) -> list[TimedGroup]:
        """As `find`, but raises NotMeasured if there are none."""
        if not (found := self.find(experiment, **parameters)):
            raise self._absent(experiment, ", ".join(f"{key} {value}" for key, value in parameters.items()))
        return found

    def group(self, experiment: str, id: str) -> TimedGroup:
        if (experiment, id) not in self.all_groups:
            raise self._absent(experiment, f'the name "{self.experiments[experiment].label(id)}"')
        return self.all_groups[experiment, id]

    def _absent(self, experiment: str, what: str) -> NotMeasured:
        if self.has(experiment):
            return NotMeasured(f"the run's {experiment} experiment has no group with {what}")
        return NotMeasured(f"the {experiment} experiment has not been run")
