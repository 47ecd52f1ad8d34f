"""What changed between two runs, or between two revisions."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from convlab_base.errors import UserError
from convlab_lab import stats
from convlab_lab.analysis.experiment import Role, named_with
from convlab_lab.analysis.run import Run, TimedCase
from convlab_lab.stats import Interval

LEAST_DRIFT = 1.05
# The parameters that make a workload: cases that differ in one did different work under the same name.
WORKLOAD = (
    "input", "weight", "bias", "stride", "padding", "dilation", "groups", "dtype", "layout", "content",
    "transposed", "output_padding", "training", "rows", "ids", "width", "items",
)  # fmt: skip
Key = tuple[str, str, str, int]


@dataclass
class Change:
    before: TimedCase
    after: TimedCase
    ratio: Interval  # the later time over the earlier
    key: Key


class Untimed(Enum):
    """Why a case has no ratio."""

    BROKEN = auto()  # it is wrong, or it fails and did not before
    GONE = auto()
    NEW = auto()
    UNMEASURED = auto()  # the earlier revision's did not run, so it may have got any amount slower
    UNLIKE = auto()  # the two did different work, or two stored runs both lack its time


@dataclass
class Changes:
    settings: list[tuple[str, Any, Any]]
    sources: list[str]  # the user's files that differ
    drift: float | None = None  # None where the two sides alternated, which cancels it
    yardsticks: list[str] = field(default_factory=list)  # the experiments that time the machine itself
    outdated: list[str] = field(default_factory=list)
    untracked: list[str] = field(default_factory=list)  # files that both sides took from the working tree
    timed: list[Change] = field(default_factory=list)
    untimed: list[tuple[Key, str]] = field(default_factory=list)  # the other cases, each with a note
    kinds: dict[Key, Untimed] = field(default_factory=dict)  # of those among them that a gate cares about

    def add_untimed(self, key: Key, before: TimedCase | None, after: TimedCase | None) -> None:
        """If both have samples, they did different work."""
        sides = ("first run", "second run") if self.drift else ("earlier revision", "working tree")
        if not before or not after:
            case, side = (before, sides[0]) if before else (after, sides[1])
            note = f"only in the {side}" + (f", where it is {_state(case)}" if case and not case.ok else "")
        elif before.ok and after.ok:
            note = "the workloads differ"
        elif before.status != after.status:
            note = f"{_state(before)}, now {_state(after)}"
        else:
            note = f"{after.status} on both sides: {after.reason}"
        kind = self._kind(before.status if before else None, after.status if after else None)
        if kind:
            self.kinds[key] = kind
        if kind or not (self.drift and before and after and before.status == after.status):
            self.untimed.append((key, note))

    def _kind(self, before: str | None, after: str | None) -> Untimed | None:
        if after in (None, "skipped"):
            return Untimed.GONE if before == "ok" else None
        if after == "wrong" or (after == "failed" and before != "failed"):
            return Untimed.BROKEN
        if before == "failed":
            return Untimed.UNLIKE if self.drift else Untimed.UNMEASURED
        return Untimed.UNLIKE if before == "ok" else Untimed.NEW

    @property
    def judged(self) -> list[Change]:
        """The machine's own limits are no regression of the user's."""
        return [change for change in self.timed if change.key[0] not in self.yardsticks]


def _state(case: TimedCase) -> str:
    return f"{case.status} ({case.reason})" if case.reason else case.status


def check_patterns(keys: Collection[Key], patterns: Sequence[str]) -> None:
    """A mistyped pattern would leave its cases out of a gate, unnoticed."""
    idle = [pattern for pattern in patterns if not any(is_picked(key, [pattern]) for key in keys)]
    if idle or not keys:
        raise UserError(
            f"--only: no case matches {' or '.join(idle)}. A pattern is matched against "
            "STUDY/GROUP/VARIANT, where STUDY can also be an experiment."
        )


def is_picked(key: Key, patterns: Sequence[str]) -> bool:
    """A pattern is any part of EXPERIMENT/GROUP/VARIANT, with * for any text."""
    path = "/".join(key[:3])
    return not patterns or any(re.search(".*".join(map(re.escape, p.split("*"))), path) for p in patterns)


def differing_sources(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """From each side's hashes by path."""
    states = {
        path: "changed" if path in before and path in after else "added" if path in after else "removed"
        for path in {*before, *after}
    }
    return [f"{path} ({states[path]})" for path in sorted(states) if before.get(path) != after.get(path)]


def _flat(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {key: value}
    return {name: leaf for part, item in value.items() for name, leaf in _flat(item, f"{key}.{part}").items()}


def _settings(run: Run) -> dict[str, Any]:
    def among_jobs(key: str) -> str:
        return ", ".join(sorted({str(job[key]) for job in run.jobs.values() if job.get(key) is not None}))

    described = {key: among_jobs(key) for key in ("revision", "user_revision")}
    for kind, key in (("variable", "environment"), ("package", "packages")):
        pairs = {pair for job in run.jobs.values() for pair in job.get(key, {}).items()}
        for name in sorted(dict(pairs)):
            described[f"{kind} {name}"] = ", ".join(sorted(value for each, value in pairs if each == name))
    return _flat(run.host, "machine") | described | _flat(run.config, "config")


def _cases(run: Run) -> dict[Key, TimedCase]:
    listed = (case for group in run.all_groups.values() for case in group.listed())
    left_out = named_with(Role.SELF_TEST, run.experiments)
    return {(c.experiment, c.group_id, c.id, c.threads): c for c in listed if c.experiment not in left_out}


def _wander(case: TimedCase) -> float:
    """How far the case moved from round to round. A change that lasts a whole job does not average out."""
    medians = np.log(stats.round_medians(case.series()))
    return math.exp(medians.std(ddof=1)) if len(medians) > 1 else 1.0


def _swing(cases: Iterable[TimedCase]) -> float:
    """Slowest round over fastest, for the upper quartile of cases: how far the machine itself can move."""
    rounds = [stats.round_medians(case.series()) for case in cases if case.ok]
    return float(np.percentile([medians.max() / medians.min() for medians in rounds] or [1], 75))


def key_of(case: TimedCase) -> Key:
    return case.experiment, case.group, case.variant, case.threads


def _changed_sources(first: Run, second: Run) -> list[str]:
    """Among the jobs that both runs have. Format 1 recorded no sources."""
    jobs = [job for job in first.jobs if all("sources" in run.jobs.get(job, {}) for run in (first, second))]
    hashes = (
        {path: sha for job in jobs for path, sha in run.jobs[job]["sources"].items()}
        for run in (first, second)
    )
    return differing_sources(*hashes)


def compare(first: Run, second: Run, only: Sequence[str] = ()) -> Changes:
    old, new = _settings(first), _settings(second)
    settings = [(key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
    before, after = _cases(first), _cases(second)
    yardsticks = named_with(Role.YARDSTICK, second.experiments)
    drift = max(LEAST_DRIFT, _swing(before.values()), _swing(after.values()))
    if first.host["cpu_id"] == second.host["cpu_id"]:  # then its limits can only have drifted
        limits = [(before[k], after[k]) for k in before.keys() & after.keys() if k[0] in yardsticks]
        drift = max(
            [drift, *(max(a.median / b.median, b.median / a.median) for a, b in limits if a.ok and b.ok)]
        )
    runs = {"first": first, "second": second}
    outdated = [f"{job} in the {name} run" for name, run in runs.items() for job in sorted(run.outdated)]
    changes = Changes(settings, _changed_sources(first, second), drift, yardsticks, outdated)
    cases = {ids: case for ids, case in (before | after).items() if is_picked(key_of(case), only)}
    check_patterns(list(map(key_of, cases.values())), only)
    for ids, case in cases.items():
        a, b = before.get(ids), after.get(ids)
        is_alike = (
            not a or not b or all(a.parameters.get(name) == b.parameters.get(name) for name in WORKLOAD)
        )
        if a and b and a.ok and b.ok and is_alike:
            ratio = stats.unpaired_ratio(b.series(), a.series(), max(drift, _wander(a), _wander(b)))
            changes.timed.append(Change(a, b, ratio.holding(b.seconds / a.seconds), key_of(b)))
        else:
            changes.add_untimed(key_of(case), a, b)
    changes.timed.sort(key=lambda change: -change.ratio.value)
    return changes
