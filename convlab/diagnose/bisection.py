"""Which flags make one build slower than another? Found by compiling and timing the lines between them."""

import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from convlab import stats
from convlab.diagnose.differences import COMPILER, Change, Differences, Line
from convlab.diagnose.search import LEAST_GAP, find_causes
from convlab.diagnose.variants import APPENDED, FAST, REVERTED, SLOW, label, with_cause
from convlab.machine.host import Host
from convlab.measure.harness import Harness
from convlab.measure.model import Group
from convlab.measure.trial import Result
from convlab.toolchain import flags
from convlab.toolchain.build import cached_build

MOST_PROBES = 8
CLEAR_MARGIN = 1.25  # a first probe this far from the threshold needs no second


@dataclass
class Outcome:
    result: Result  # the final comparison, at the harness's full settings
    builds: dict[str, dict[str, Any]]
    same_code: bool = False
    causes: list[list[Change]] = field(default_factory=list)
    fix: dict[str, Any] | None = None
    steps: list[dict[str, Any]] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        causes = [[{"culprit": c.culprit, "change": str(c)} for c in cause] for cause in self.causes]
        return {"causes": causes, "fix": self.fix, "steps": self.steps}


class Bisection:
    """`group` has two cases, FAST and SLOW, whose builds differ in compiler and flags alone."""

    def __init__(self, harness: Harness, group: Group, host: Host, say: Callable[[str], object]) -> None:
        self._harness, self._group, self._host, self._say = harness, group, host, say
        builds = [case.build for case in group.cases if case.build]
        self._template = next((build for build in builds if build.training), builds[0])
        self._fast, self._slow = (Line(b.compiler, flags.expand_route(b.flags)) for b in builds)
        same_compiler = host.compilers[self._fast.compiler] == host.compilers[self._slow.compiler]
        self._differences = Differences(self._fast, self._slow, same_compiler)
        self._built: dict[Line, tuple[dict[str, Any], Path]] = {}
        self._probes: dict[bytes, list[float]] = {}
        self._steps: list[dict[str, Any]] = []

    def run(self) -> Outcome:
        ends = {FAST: self._fast, SLOW: self._slow}
        outcome = self._compare(ends, twin=False)
        gap = outcome.result.ratio(SLOW, FAST)
        outcome.same_code = bool(gap) and self._code(self._fast) == self._code(self._slow)
        if not gap or not gap.above_one or gap.value <= LEAST_GAP or outcome.same_code:
            return outcome
        self._say(
            f"The slow build takes {gap} as long. Searching {len(self._differences.changes)} differences."
        )
        causes = find_causes(self._differences.changes, gap.value, self)
        culprits = [change for cause in causes for change in cause]
        fixes = {REVERTED: self._differences.line(set(self._differences.changes) - set(culprits))}
        remedies = [change.remedy for change in culprits if change.remedy]
        if len(remedies) == len(culprits):
            fixes[APPENDED] = Line(self._slow.compiler, (*self._slow.flags, *flags.words(remedies)))
        alone = {with_cause(index): self._differences.line(cause) for index, cause in enumerate(causes)}
        outcome = self._compare(ends | fixes | alone, twin=self._group.twin)
        outcome.steps = self._steps
        # A cause is named only if changing it alone shows in this independent measurement too.
        if all((ratio := outcome.result.ratio(name, FAST)) and ratio.above_one for name in alone):
            outcome.causes, outcome.fix = causes, _verified_fix(outcome.result, fixes, culprits, remedies)
        return outcome

    def prepare(self, candidates: Sequence[list[Change]]) -> None:
        self._build(list(map(self._differences.line, candidates)))

    def slowdown(self, applied: list[Change], threshold: float) -> float | None:
        line = self._differences.line(applied)
        self._build([line])
        slowdown: float | None = None
        if self._built[line][0]["status"] == "ok":
            slowdown = 1.0 if self._code(line) == self._code(self._fast) else self._probe(line, threshold)
        self._steps.append({"changes": list(map(str, applied)), "slowdown": slowdown, "threshold": threshold})
        self._say(
            f"  {len(applied)} of them: " + ("does not run" if slowdown is None else f"{slowdown:.2f}×")
        )
        return slowdown

    def _probe(self, line: Line, threshold: float) -> float | None:
        """One round at a time, until the side of the threshold is clear."""
        ratios = self._probes.setdefault(self._code(line), [])
        timing = self._harness.timing.model_copy(update={"rounds": 1, "threaded_rounds": 1})
        budget = self._harness.budget.model_copy(update={"case_seconds": 0.05})
        while len(ratios) < MOST_PROBES:
            if ratios:
                estimate = stats.mean_interval(ratios)
                is_far = abs(estimate.value - math.log(threshold)) > math.log(CLEAR_MARGIN) / math.sqrt(
                    len(ratios)
                )
                if is_far or not estimate.low <= math.log(threshold) <= estimate.high:
                    break
            with self._harness.using(timing, budget):
                ratio = self._compare({FAST: self._fast, SLOW: line}, twin=False).result.ratio(SLOW, FAST)
            if not ratio:
                return None
            ratios.append(math.log(ratio.value))
        return math.exp(np.median(ratios))

    def _code(self, line: Line) -> bytes:
        return self._built[line][1].read_bytes()

    def _build(self, lines: list[Line]) -> None:
        def build(line: Line) -> None:
            spec = replace(self._template, compiler=line.compiler, flags=line.flags)
            self._built[line] = cached_build(spec, self._host, self._harness.budget.compile_seconds)

        with ThreadPoolExecutor(self._host.usable_cores) as pool:
            list(pool.map(build, set(lines) - set(self._built)))

    def _compare(self, lines: Mapping[str, Line], twin: bool) -> Outcome:
        self._build(list(lines.values()))
        template = replace(self._group.cases[0], essential=True, decides=False)
        cases = tuple(
            replace(template, id=name, label=label(name), parameters=asdict(line)).built(*self._built[line])
            for name, line in lines.items()
        )
        with self._harness.using(
            self._harness.timing, self._harness.budget.model_copy(update={"refining": None})
        ):
            result = self._harness.measure(replace(self._group, cases=cases, twin=twin))
        return Outcome(result, {label(name): self._built[line][0] for name, line in lines.items()})


def _verified_fix(
    result: Result, fixes: Mapping[str, Line], culprits: list[Change], remedies: list[flags.Flag]
) -> dict[str, Any] | None:
    """Appending is preferred, as a build route's own flags cannot be taken out."""
    gains = {name: gain for name in fixes if (gain := result.ratio(SLOW, name)) and gain.above_one}
    if APPENDED in gains and not (
        REVERTED in gains and gains[REVERTED].low > LEAST_GAP * gains[APPENDED].high
    ):
        return {"variant": label(APPENDED), "append": flags.words(remedies), "line": _text(fixes[APPENDED])}
    if REVERTED not in gains:
        return None
    edits = [
        f"use {' '.join(c.fast[-1])} in place of {c.culprit}" if c.fast and c.slow
        else f"{'add' if c.fast else 'remove'} {c.culprit}"
        for c in culprits
    ]  # fmt: skip
    compiler = fixes[REVERTED].compiler if any(c.family == COMPILER for c in culprits) else None
    return {"variant": label(REVERTED), "edits": edits, "compiler": compiler, "line": _text(fixes[REVERTED])}


def _text(line: Line) -> str:
    return shlex.join([line.compiler, *line.flags])
