"""A group while it is being timed, and the rows that it leaves."""

import json
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convlab_lab import stats
from convlab_lab.measure.model import TWIN, Case, Group
from convlab_lab.measure.processes import Ended
from convlab_lab.measure.stopping import Allowance, excess_width

CaseKey = tuple[str, str, int]  # the group's id, the variant's id, and the threads


def series_of(samples: list[dict[str, Any]], looks: int) -> stats.Series:
    rounds, order, seconds = np.array([(s["round"], s["order"], s["seconds"]) for s in samples]).T
    return stats.Series(rounds, order, seconds, looks)


@dataclass
class Result:
    """Rows for the run's `cases` and `samples` tables."""

    cases: list[dict[str, Any]] = field(default_factory=list)
    samples: list[dict[str, Any]] = field(default_factory=list)

    def extend(self, other: "Result") -> None:
        self.cases += other.cases
        self.samples += other.samples

    def case(self, id: str) -> dict[str, Any]:
        return next(case for case in self.cases if case["variant_id"] == id)

    def series(self, id: str) -> stats.Series:
        return series_of(
            [sample for sample in self.samples if sample["variant_id"] == id], self.case(id)["looks"]
        )

    def ratio(self, first: str, second: str) -> stats.Interval | None:
        if any(self.case(id)["status"] != "ok" for id in (first, second)):
            return None
        return stats.ratio(self.series(first), self.series(second))


@dataclass(eq=False)
class Entry:
    """A case, and all that is known about it so far."""

    case: Case
    status: str = "ok"
    reason: str = ""
    error: float | None = None
    seconds: float = math.nan  # a call, as screened
    own_bytes: int = 0
    round_cost: float = 0  # in seconds, roughly
    allowance: Allowance = Allowance((), 0)  # noqa: RUF009
    rounds: int = 0  # so far
    facts: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)

    @property
    def next_look(self) -> int | None:
        return next((look for look in self.allowance.looks if look > self.rounds), None)

    def series(self) -> stats.Series:
        return series_of(self.samples, len(self.allowance.looks))

    def judge(self, checked: dict[str, Any]) -> None:
        error, tolerance = checked.pop("error"), checked.pop("tolerance")
        if not error <= tolerance:
            self.error = error
            raise Ended("wrong", f"error {error:.2g} against the reference; the tolerance is {tolerance:.2g}")
        self.error = max(error, self.error or 0.0)

    @contextmanager
    def contained(self) -> Iterator[None]:
        try:
            yield
        except Ended as end:
            self.status, self.reason, self.samples = end.status, end.reason, []


@dataclass
class Trial:
    group: Group
    entries: list[Entry]

    @property
    def healthy(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.status == "ok"]

    @property
    def baselines(self) -> dict[int, Entry]:
        """For each thread count the named baseline, or else the first case that works."""
        found: dict[int, Entry] = {}
        for entry in sorted(self.healthy, key=lambda entry: entry.case.id != self.group.baseline):
            found.setdefault(entry.case.threads, entry)
        return found

    def add_twins(self) -> None:
        for entry in self.baselines.values():
            twin = replace(entry.case, id=TWIN + entry.case.id, label=f"{_label(entry.case)} (again)")
            self.entries.append(replace(entry, case=twin, samples=[]))

    @property
    def able(self) -> list[Entry]:
        """The cases that could take another look. One that has missed rounds has stopped for good."""
        rounds = max((entry.rounds for entry in self.healthy), default=0)
        return [entry for entry in self.healthy if entry.rounds == rounds and entry.next_look]

    def imprecise(self, precision: float) -> Iterator[tuple[float, Entry, Entry]]:
        """How many times too wide each such case's speed-up is, with the case and its baseline."""
        affordable = [entry for entry in self.able if (entry.next_look or 0) <= entry.allowance.for_precision]
        baselines = self.baselines
        for entry in affordable:
            baseline = baselines[entry.case.threads]
            if baseline is not entry and baseline in affordable:
                excess = excess_width(stats.ratio(entry.series(), baseline.series()), precision)
                if excess > 1:
                    yield excess, entry, baseline

    def add_rows_to(self, result: Result) -> None:
        group, baselines = self.group, self.baselines
        named = next((case for case in group.cases if case.id == group.baseline), None)
        for entry in self.entries:
            case = entry.case
            key = {
                "experiment": group.experiment,
                "group": _label(group),
                "variant": _label(case),
                "threads": case.threads,
                "group_id": group.id,
                "variant_id": case.id,
            }
            baseline = baselines[case.threads].case if case.threads in baselines else named or case
            parameters = {**group.parameters, **case.parameters, **entry.notes, "malloc": case.malloc}
            if case.env:
                parameters["env"] = dict(case.env)
            outcome = {
                "baseline": _label(baseline),
                "status": entry.status,
                "reason": entry.reason,
                "error": entry.error,
                "flops": parameters.pop("flops", case.flops),
                "bytes": case.bytes,
                "parameters": json.dumps(parameters, ensure_ascii=False, default=str),
                "looks": max(1, len(entry.allowance.looks)),
            }
            result.cases.append(key | entry.facts | outcome)
            result.samples += [key | sample for sample in entry.samples]


def _label(named: Case | Group) -> str:
    return named.label or named.id


def result_of(trials: list[Trial]) -> Result:
    result = Result()
    for trial in trials:
        trial.add_rows_to(result)
    return result


def going_on(
    trials: list[Trial], undecided: Collection[CaseKey], precision: float | None, spare: float
) -> tuple[set[Entry], float]:
    """The cases that take their next look, and what is then left of the `spare` seconds for precision."""
    able = [(trial.group.id, entry) for trial in trials for entry in trial.able]
    chosen = {entry for group, entry in able if (group, entry.case.id, entry.case.threads) in undecided}
    wide = [found for trial in trials for found in trial.imprecise(precision)] if precision else []
    for _, *pair in sorted(wide, key=lambda found: -found[0]):
        cost = sum(e.round_cost * ((e.next_look or 0) - e.rounds) for e in pair if e not in chosen)
        if cost <= spare:
            chosen.update(pair)
            spare -= cost
    return chosen, spare
