"""A study's groups taken together: each variant's speed-up in each of them, and the mean of those."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from convlab_lab import units
from convlab_lab.analysis.means import geometric_mean
from convlab_lab.analysis.run import Run, TimedCase, TimedGroup, where_measured
from convlab_lab.stats import Interval

SELF_NAMED = ("program", "test")  # the axes whose values need no name before them


@dataclass
class Standing:
    """One variant at one thread count. Its mappings go by the group's id."""

    example: TimedCase  # for the variant's names
    cases: dict[str, TimedCase]  # those that have a time
    speedups: dict[str, Interval]  # over the suite's baseline

    @property
    def name(self) -> str:
        return self.example.name

    @cached_property
    def mean(self) -> Interval | None:
        return geometric_mean(list(self.speedups.values())) if self.speedups else None

    @property
    def speed(self) -> float:
        return self.mean.value if self.mean else 0

    def lead_over(self, other: "Standing") -> Interval:
        """From the two variants' own samples, in the groups where both have a speed-up."""
        shared = [id for id in self.speedups if id in other.speedups]
        return geometric_mean([other.cases[id].over(self.cases[id]) for id in shared])


class Suite:
    def __init__(self, name: str, run: Run) -> None:
        self.name, self.groups = name, run.groups(name, part="cell")
        self.counts = sorted({threads for group in self.groups for threads in group.thread_counts})
        self.variants = {case.id: case for group in self.groups for case in group.listed()}
        # A group whose baseline failed has another. A mean needs one baseline, so it takes the usual one.
        [(label, _)] = Counter(group.listed()[0].baseline for group in self.groups).most_common(1)
        variants = self.variants.values()
        self.baseline = next((case for case in variants if case.variant == label), next(iter(variants)))

    @property
    def has_summary(self) -> bool:
        return len(self.groups) > 1 and len(self.variants) > 1

    def place(self, group: TimedGroup, threads: int | None = None, without: str | None = None) -> str:
        """What tells a group from the others. Empty in a study with one group and one thread count."""
        axes = group.parameters["cell"].items()
        parts = [
            str(value) if axis in SELF_NAMED else f"{axis}={value}" for axis, value in axes if axis != without
        ]
        if threads and len(self.counts) > 1:
            parts.append(units.plural(threads, "thread"))
        return ", ".join(parts)

    @cached_property
    def contests(self) -> list[tuple[TimedGroup, int, list[TimedCase]]]:
        """Each group and thread count at which something ran, with its cases from the fastest on."""
        return [
            (group, n, ranked) for group in self.groups for n in self.counts if (ranked := group.ranked(n))
        ]

    def _standings(self, threads: int) -> Iterator[Standing]:
        def timed(id: str) -> dict[str, TimedCase]:
            return {g.id: case for g in self.groups if (case := g.cases.get((id, threads))) and case.ok}

        baselines = timed(self.baseline.id)
        for id, example in self.variants.items():
            cases = timed(id)
            speedups = {
                group: ratio
                for group, case in cases.items()
                if group in baselines
                for ratio in where_measured(baselines[group].over, [case])
            }
            yield Standing(example, cases, speedups)

    @cached_property
    def standings(self) -> dict[int, list[Standing]]:
        """For each thread count, in the variants' own order."""
        return {threads: list(self._standings(threads)) for threads in self.counts}

    def coverage(self, standing: Standing) -> str:
        """Empty unless the variant's mean leaves groups out."""
        count = len(standing.speedups)
        return f"over {count} of {len(self.groups)} groups" if count < len(self.groups) else ""
