"""A stored run, seen as groups of cases."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, Protocol, TypeVar

from convlab_lab.measure.timed import NotMeasured, TimedCase, TimedGroup
from convlab_lab.store import KEY, SAMPLE_COLUMNS, Record

T = TypeVar("T")
U = TypeVar("U")


def where_measured(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    for item in items:
        try:
            yield function(item)
        except NotMeasured:
            continue


class Naming(Protocol):
    """What a run needs of an experiment."""

    def label(self, id: str) -> str: ...
    @property
    def group_name(self) -> Callable[[TimedGroup], str | None]: ...
    @property
    def case_name(self) -> Callable[["Run", TimedCase], str | None]: ...


E = TypeVar("E", bound=Naming)


def _groups_in(record: Record) -> list[TimedGroup]:
    columns = {name: record.samples[name].to_numpy() for name in SAMPLE_COLUMNS if name not in KEY}
    positions: dict[Any, Any] = record.samples.groupby(KEY, sort=False).indices
    groups: dict[tuple[str, str], TimedGroup] = {}
    row: Any
    for row in record.cases.to_dict("records"):
        where = positions.get(tuple(row[column] for column in KEY))
        row["samples"] = {} if where is None else {name: values[where] for name, values in columns.items()}
        row["parameters"] = json.loads(row["parameters"])
        key, is_outdated = (row["experiment"], row["group_id"]), row["job"] in record.outdated
        group = groups.setdefault(key, TimedGroup(row["group_id"], row["group"], str))
        case = TimedCase(id=row.pop("variant_id"), is_outdated=is_outdated, timed_in=group, **row)
        group.cases[case.id, case.threads] = case
    return list(groups.values())


class Run(Generic[E]):
    def __init__(self, record: Record | list[TimedGroup], experiments: Mapping[str, E]) -> None:
        """While a job is being timed, it has groups but no record yet."""
        self.experiments = experiments
        self.config: dict[str, Any] = {}
        self.jobs: dict[str, dict[str, Any]] = {}
        self.outdated: set[str] = set()
        if isinstance(record, Record):
            self.config, self.jobs, self.outdated = record.config, record.jobs, record.outdated
        groups = _groups_in(record) if isinstance(record, Record) else record
        self.all_groups = {(group.experiment, group.id): group for group in groups}
        for (name, _), group in self.all_groups.items():
            group.label_of = self._labels(name)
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
