"""A group while it is being timed, and which of its cases go on."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convlab_lab import stats
from convlab_lab.measure.model import TWIN, Case, Group, Need
from convlab_lab.measure.processes import Ended
from convlab_lab.measure.stopping import LEAST_ROUNDS, Allowance, Stopping, excess_width
from convlab_lab.measure.subject import Call, CaseFailed, CaseWrong
from convlab_lab.measure.timed import TimedCase, TimedGroup


@dataclass(eq=False)
class Entry:
    """A case, and all that is known about it so far."""

    case: Case
    status: str = "ok"
    reason: str = ""
    error: float = math.nan
    seconds: float = math.nan  # a call, as screened
    cycle: int = 1  # a sample is a multiple of this many calls
    own_bytes: int = 0
    round_cost: float = 0  # in seconds, roughly
    allowance: Allowance = Allowance((), 0)  # noqa: RUF009
    rounds: int = 0  # so far
    facts: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)

    @property
    def layouts(self) -> int:
        return self.case.layouts if self.case.sampling.varies_layout else 1

    @property
    def is_cold(self) -> bool:
        return self.case.sampling.warming == "never"

    @property
    def skips_warming(self) -> bool:
        return self.case.sampling.warming in ("never", "unneeded")

    @property
    def next_look(self) -> int | None:
        return next((look for look in self.allowance.looks if look > self.rounds), None)

    @property
    def cost_of_next_look(self) -> float:
        """In seconds. An unsteady case can have been far quicker when it was screened than it is now."""
        sampled = sum(sample["seconds"] * sample["calls"] for sample in self.samples) / max(self.rounds, 1)
        return max(self.round_cost, sampled) * ((self.next_look or 0) - self.rounds)

    def series(self) -> stats.Series:
        return stats.Series.of(self.columns(), "seconds", len(self.allowance.looks))

    def columns(self) -> dict[str, np.ndarray]:
        names = self.samples[0] if self.samples else ()
        return {name: np.array([sample[name] for sample in self.samples]) for name in names}

    def judge(self, checked: dict[str, Any]) -> None:
        error, tolerance = checked.pop("error"), checked.pop("tolerance")
        if isinstance(error, Call):
            try:
                error, tolerance = error()
            except (CaseWrong, CaseFailed) as end:
                raise Ended("wrong" if isinstance(end, CaseWrong) else "failed", str(end)) from end
        if not error <= tolerance:
            self.error = error
            raise Ended("wrong", f"error {error:.2g} against the reference; the tolerance is {tolerance:.2g}")
        self.error = float(np.fmax(error, self.error))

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

    def unsteady_twins(self) -> Iterator[Entry]:
        """In the fewest rounds, one stray sample can widen a noise floor enough to silence a verdict."""
        able = {(entry.case.id, entry.case.threads): entry for entry in self.able}
        for threads, baseline in self.baselines.items():
            twin = able.get((TWIN + baseline.case.id, threads))
            if (
                twin
                and baseline in able.values()
                and twin.case.need is Need.VERDICT
                and twin.rounds <= LEAST_ROUNDS
            ):
                floor = stats.ratio(twin.series(), baseline.series())
                if floor.high > stats.GAP or floor.low < 1 / stats.GAP:
                    yield from (baseline, twin)

    def timed(self) -> TimedGroup:
        group, baselines = self.group, self.baselines
        named = next((case for case in group.cases if case.id == group.baseline), None)
        timed = TimedGroup(group.id, _label(group), str)
        for entry in self.entries:
            case, environment = entry.case, entry.case.environment
            parameters = {**group.parameters, **case.parameters, **entry.notes}
            parameters["malloc"] = "fixed" if environment.keeps_memory else "default"
            if environment.late_variables:
                parameters["env"] = dict(environment.late_variables)
            timed.cases[case.id, case.threads] = TimedCase(
                experiment=group.experiment,
                group=_label(group),
                group_id=group.id,
                id=case.id,
                variant=_label(case),
                name=_label(case),
                threads=case.threads,
                baseline=_label(baselines[case.threads].case if case.threads in baselines else named or case),
                status=entry.status,
                reason=entry.reason,
                error=entry.error if parameters.get("is_checked", True) else math.nan,
                flops=parameters.pop("flops", case.flops) or math.nan,
                bytes=case.bytes or math.nan,
                first_call_s=entry.facts.get("first_call_s", math.nan),
                empty_call_s=entry.facts.get("empty_call_s", math.nan),
                peak_bytes=parameters.pop("peak_bytes", entry.facts.get("peak_bytes", math.nan)),
                parameters=json.loads(json.dumps(parameters, default=str)),  # as a stored run has them
                looks=max(1, len(entry.allowance.looks)),
                job="",
                is_outdated=False,
                samples=entry.columns(),
                timed_in=timed,
            )
        return timed


def _label(named: Case | Group) -> str:
    return named.label or named.id


def going_on(trials: list[Trial], stopping: Stopping, spare: float) -> tuple[set[Entry], float]:
    """The cases that take their next look, and what is then left of the `spare` seconds for precision."""
    able = {(trial.group.id, e.case.id, e.case.threads): e for trial in trials for e in trial.able}
    undecided = stopping.undecided([trial.timed() for trial in trials]) if able else ()
    chosen = {able[key] for case in undecided if (key := (case.group_id, case.id, case.threads)) in able}
    precision = stopping.precision
    chosen.update(entry for trial in trials if precision for entry in trial.unsteady_twins())
    wide = [found for trial in trials for found in trial.imprecise(precision)] if precision else []
    for _, *pair in sorted(wide, key=lambda found: -found[0]):
        cost = sum(entry.cost_of_next_look for entry in pair if entry not in chosen)
        if cost <= spare:
            chosen.update(pair)
            spare -= cost
    return chosen, spare
