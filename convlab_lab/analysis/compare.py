"""What changed between two runs, or between two revisions."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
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


@dataclass
class Changes:
    settings: list[tuple[str, Any, Any]]
    sources: list[str]  # the user's files that differ
    drift: float | None = None  # None where the two sides alternated, which cancels it
    yardsticks: list[str] = field(default_factory=list)  # the experiments that time the machine itself
    outdated: list[str] = field(default_factory=list)
    timed: list[Change] = field(default_factory=list)
    untimed: list[tuple[Key, str]] = field(default_factory=list)  # the other cases, each with a note
    # Among those:
    broken: list[Key] = field(default_factory=list)
    gone: list[Key] = field(default_factory=list)
    incomparable: list[Key] = field(default_factory=list)

    def add_untimed(
        self, key: Key, before: TimedCase | None, after: TimedCase | None, is_alike: bool
    ) -> None:
        """`is_alike` says whether both sides did the same work."""
        sides = ("first run", "second run") if self.drift else ("earlier revision", "working tree")
        if not before or not after:
            note = f"only in the {sides[0] if before else sides[1]}"
        elif not is_alike and (self.drift or (before.ok and after.ok)):
            note = "the workloads differ"
            self.incomparable.append(key)
        elif before.status != after.status:
            note = f"{before.status}, now {after.status} {after.reason}".strip()
            if before.ok and after.status in ("failed", "wrong"):
                self.broken.append(key)
        elif self.drift:
            return
        else:
            note = f"{after.status} on both sides: {after.reason}"
        if before and before.ok and (not after or after.status == "skipped"):
            self.gone.append(key)
        # Nothing shows that such a case has got worse, and nothing that it works.
        if not self.drift and after and after.status in ("failed", "wrong") and not (before and before.ok):
            self.incomparable.append(key)
        self.untimed.append((key, note))

    @property
    def judged(self) -> list[Change]:
        """The machine's own limits are no regression of the user's."""
        return [change for change in self.timed if change.key[0] not in self.yardsticks]

    def slower_than(self, percent: float) -> list[Change]:
        return [change for change in self.judged if change.ratio.low > 1 + percent / 100]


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

    described = {key: among_jobs(key) for key in ("revision", "user_revision", "environment")}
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
    if not cases:
        raise UserError(f"--only: no case matches {' or '.join(only)}. A case is EXPERIMENT/GROUP/VARIANT.")
    for ids, case in cases.items():
        a, b = before.get(ids), after.get(ids)
        is_alike = (
            not a or not b or all(a.parameters.get(name) == b.parameters.get(name) for name in WORKLOAD)
        )
        if a and b and a.ok and b.ok and is_alike:
            ratio = stats.unpaired_ratio(b.series(), a.series(), max(drift, _wander(a), _wander(b)))
            changes.timed.append(Change(a, b, ratio.holding(b.seconds / a.seconds), key_of(b)))
        else:
            changes.add_untimed(key_of(case), a, b, is_alike)
    changes.timed.sort(key=lambda change: -change.ratio.value)
    return changes
