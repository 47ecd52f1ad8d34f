"""The one type of result: a group of cases with their samples, fresh from the harness or from a run."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from convlab_lab import stats
from convlab_lab.measure.fit import fitted_times
from convlab_lab.measure.model import TWIN
from convlab_lab.stats import Interval
from convlab_lab.store import CASE_COLUMNS, KEY

EMPTY_MARGIN = 1.15
Rows = list[dict[str, Any]]


class NotMeasured(Exception):
    """The run has no samples for what was asked. The message is the reason."""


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
        return stats.Series.of(self.samples, column, self.looks)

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

    @property
    def layouts(self) -> int:
        """In how many it was timed. Code that we did not link has one, as does all code in an older run."""
        return self.series().layouts if self.ok else 1

    @cached_property
    def by_layout(self) -> list[Interval]:
        """Its time in each layout, with the interval of how that differs from their mean, `seconds`."""
        series = self.series()
        logs = np.log([stats.round_medians(series.in_layout(layout)) for layout in range(self.layouts)])
        shares = (stats.mean_interval(row, self.looks).exp() for row in logs - logs.mean(0))
        return [share.scaled(self.seconds).of(self) for share in shares]

    @property
    def layout_spread(self) -> Interval:
        """Its slowest layout's time over its fastest's."""
        times, series = [time.value for time in self.by_layout], self.series()
        ends = (series.in_layout(times.index(end(times))) for end in (max, min))
        slowest, fastest = map(stats.round_medians, ends)
        pairs = max(1, math.comb(self.layouts, 2))  # any of which could have been the furthest apart
        return stats.mean_interval(np.log(slowest / fastest), self.looks * pairs).exp().of(self)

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

    def over(self, other: "TimedCase", column: str = "seconds", among: int = 1) -> Interval:
        """How many times as long as `other` this case takes. It holds if picked from `among` such ratios."""
        if not np.intersect1d(self.samples["round"], other.samples["round"]).size:
            raise NotMeasured(f"{self.name} and {other.name} share no round")
        ratio = stats.ratio(self.series(column), other.series(column), among)
        return ratio.holding(self.fitted(column) / other.fitted(column)).of(self, other)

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
    def experiment(self) -> str:
        return next(iter(self.cases.values())).experiment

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

    def variant(self, id: str) -> TimedCase:
        """The variant's first case, whatever its status."""
        return next(case for case in self.cases.values() if case.id == id)

    def ratio(self, first: str, second: str) -> Interval | None:
        """None if either variant has no samples."""
        cases = self.variant(first), self.variant(second)
        return cases[0].over(cases[1]) if all(case.ok for case in cases) else None

    def baseline(self, case: TimedCase) -> TimedCase:
        found = next((other for other in self.cases.values() if other.variant == case.baseline), case)
        return self.case(found.id, case.threads)

    def speedup(self, case: TimedCase) -> Interval:
        return self.baseline(case).over(self.case(case.id, case.threads))

    def noise_floor(self, threads: int) -> Interval:
        return self.speedup(self.case(TWIN + self.baseline(self.listed(threads)[0]).id, threads))


def rows_of(groups: Iterable[TimedGroup]) -> tuple[Rows, Rows]:
    """For a run's tables of cases and of samples."""
    cases, samples = [], []
    for case in (case for group in groups for case in group.cases.values()):
        fields = vars(case) | {
            "variant_id": case.id,
            "parameters": json.dumps(case.parameters, ensure_ascii=False),
        }
        cases.append({column: fields[column] for column in CASE_COLUMNS})
        key = {column: fields[column] for column in KEY}
        for values in zip(*(values.tolist() for values in case.samples.values()), strict=True):
            samples.append(key | dict(zip(case.samples, values, strict=True)))
    return cases, samples
