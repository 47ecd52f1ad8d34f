"""What changed between two runs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convlab import stats
from convlab.analysis.experiment import Role, named_with
from convlab.analysis.run import Run, TimedCase
from convlab.stats import Interval

LEAST_DRIFT = 1.05
# The parameters that make a workload: cases that differ in one did different work under the same name.
WORKLOAD = (
    "input", "weight", "bias", "stride", "padding", "dilation", "groups", "dtype", "layout", "content",
    "rows", "ids", "width", "items",
)  # fmt: skip
Key = tuple[str, str, str, int]


@dataclass
class Change:
    before: TimedCase
    after: TimedCase
    ratio: Interval  # the later time over the earlier


@dataclass
class Changes:
    settings: list[tuple[str, Any, Any]]
    drift: float
    yardsticks: list[str]  # the experiments that time the machine itself
    outdated: list[str]
    timed: list[Change] = field(default_factory=list)
    untimed: list[tuple[Key, str]] = field(default_factory=list)
    broken: list[Key] = field(default_factory=list)

    @property
    def judged(self) -> list[Change]:
        """The machine's own limits are no regression of the user's."""
        return [change for change in self.timed if change.after.experiment not in self.yardsticks]

    def slower_than(self, percent: float) -> list[Change]:
        return [change for change in self.judged if change.ratio.low > 1 + percent / 100]


def _flat(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {key: value}
    return {name: leaf for part, item in value.items() for name, leaf in _flat(item, f"{key}.{part}").items()}


def _settings(run: Run) -> dict[str, Any]:
    def among_jobs(key: str) -> str:
        return ", ".join(sorted({str(job[key]) for job in run.jobs.values()}))

    described = {key: among_jobs(key) for key in ("revision", "environment")}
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


def compare(first: Run, second: Run) -> Changes:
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
    changes = Changes(settings, drift, yardsticks, outdated)
    for ids, case in (before | after).items():
        a, b = before.get(ids), after.get(ids)
        key = case.experiment, case.group, case.variant, case.threads
        if not a or not b:
            changes.untimed.append((key, f"only in the {'first' if a else 'second'} run"))
        elif any(a.parameters.get(name) != b.parameters.get(name) for name in WORKLOAD):
            changes.untimed.append((key, "the workloads differ"))
        elif a.ok and b.ok:
            ratio = stats.unpaired_ratio(b.series(), a.series(), max(drift, _wander(a), _wander(b)))
            changes.timed.append(Change(a, b, ratio))
        elif a.status != b.status:
            changes.untimed.append((key, f"{a.status}, now {b.status} {b.reason}".strip()))
            if a.ok and b.status in ("failed", "wrong"):
                changes.broken.append(key)
    changes.timed.sort(key=lambda change: -change.ratio.value)
    return changes
