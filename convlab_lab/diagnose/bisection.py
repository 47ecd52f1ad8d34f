"""Which flags make one build slower than another? Found by compiling and timing the lines between them."""

import math
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from convlab_lab import stats, units
from convlab_lab.diagnose.differences import COMPILER, Change, Differences
from convlab_lab.diagnose.remedies import AGAINST_A_COMPILER, appended, finds_a_library, is_required, remedies
from convlab_lab.diagnose.search import LEAST_GAP, WORTH_NAMING, find_causes, negligible
from convlab_lab.diagnose.variants import APPENDED, FAST, REVERTED, SLOW, label, with_cause
from convlab_lab.machine.host import Host
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Group, Need
from convlab_lab.measure.stopping import Stopping
from convlab_lab.measure.timed import TimedGroup
from convlab_lab.toolchain import flags
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.spec import Build, Built, Line, Recipe

LEAST_PROBES, MOST_PROBES = 2, 8  # one alone may have been disturbed
PROBE_SECONDS = 0.05  # a case that takes much of this is not paced before its probes
CLEAR_MARGIN = 1.25  # of a probe from the threshold. It narrows as there are more probes


@dataclass
class Outcome:
    result: TimedGroup  # the final comparison, at the harness's full settings
    builds: dict[str, dict[str, Any]]
    same_code: bool = False
    causes: list[list[Change]] = field(default_factory=list)
    fix: dict[str, Any] | None = None
    fixed: Recipe = ()  # the build that the fix was timed as
    advised: list[flags.Flag] = field(default_factory=list)  # what the fix adds, or amounts to adding
    steps: list[dict[str, Any]] = field(default_factory=list)

    @property
    def has_gap(self) -> bool:
        gap = self.result.ratio(SLOW, FAST)
        return bool(gap and gap.above_one and gap.value > LEAST_GAP and not self.same_code)

    def take(self, fix: "Fix", variant: str) -> None:
        self.fix, self.fixed, self.advised = fix.as_json(variant), fix.recipe, fix.advised

    def as_json(self) -> dict[str, Any]:
        causes = [[{"culprit": c.culprit, "change": str(c)} for c in cause] for cause in self.causes]
        return {"causes": causes, "fix": self.fix, "steps": self.steps}


@dataclass(frozen=True)
class Fix:
    recipe: Recipe
    added: list[flags.Flag]
    reverted: Sequence[Change] = ()

    @property
    def advised(self) -> list[flags.Flag]:
        undone = [c.fast[-1] if c.fast else flags.opposite(c.flag) for c in self.reverted]
        return [*filter(None, undone), *self.added]

    def as_json(self, variant: str) -> dict[str, Any]:
        first, link = self.recipe[0], self.recipe[-1]
        linking = [f for f in flags.parse(link.flags) if f not in [*flags.parse(first.flags), ("-shared",)]]
        line = shlex.join([first.compiler, *first.flags, *flags.words(linking)])
        if variant == APPENDED:
            return {"variant": label(variant), "append": flags.words(self.added), "line": line}
        edits = [
            f"use {' '.join(c.fast[-1])} in place of {c.culprit}" if c.fast and c.slow
            else f"{'add' if c.fast else 'remove'} {c.culprit}"
            for c in self.reverted
        ]  # fmt: skip
        edits += [f"add {' '.join(flag)}" for flag in self.added]
        compiler = first.compiler if any(c.family == COMPILER for c in self.reverted) else None
        return {"variant": label(variant), "edits": edits, "compiler": compiler, "line": line}


@dataclass(frozen=True)
class Ends:
    """Two ways to build the same sources."""

    fast: Recipe
    slow: Recipe
    template: Build  # with the sources
    is_costly: bool = False  # so that a build which the search can do without is worth avoiding

    def build(self, recipe: Recipe) -> Build:
        if len(recipe) > 1:
            return replace(self.template, recipe=recipe)
        return replace(self.template, compiler=recipe[0].compiler, flags=recipe[0].flags)


class Bisection:
    """The builds of `ends`, or else of the group's cases FAST and SLOW, differ in compiler and flags."""

    def __init__(
        self,
        harness: Harness,
        group: Group,
        host: Host,
        say: Callable[[str], object],
        ends: Ends | None = None,
        stopping: Stopping | None = None,
    ) -> None:
        self._harness, self._group, self._host, self._say = harness, group, host, say
        self._stopping = stopping or replace(harness.stopping, refining=None)
        self._sampling = group.cases[0].sampling
        ends = ends or self._ends_of_cases()
        self._fast, self._slow, self._build_of = ends.fast, ends.slow, ends.build
        self._builder = Builder(host, harness.budget.compile_seconds)
        same_compiler = all(
            host.compilers[fast.compiler] == host.compilers[slow.compiler]
            for fast, slow in zip(self._fast, self._slow, strict=True)
        )
        self._differences = Differences(self._fast, self._slow, same_compiler)
        self._suspects = [change for change in self._differences.changes if not change.is_inert]
        self._is_costly = ends.is_costly
        self._built: dict[Recipe, Built] = {}
        self._probes: dict[str, list[float]] = {}
        self._steps: list[dict[str, Any]] = []
        self._cures: set[Recipe] = set()

    def _ends_of_cases(self) -> Ends:
        builds = [case.build for case in self._group.cases if case.build]
        template = next((build for build in builds if build.training), builds[0])

        fast, slow = (Line(build.compiler, flags.expand_route(build.flags)) for build in builds)
        return Ends((fast,), (slow,), template)

    def run(self) -> Outcome:
        ends = {FAST: self._fast, SLOW: self._slow}
        outcome = self._compare(ends, self._stopping)
        gap = outcome.result.ratio(SLOW, FAST)
        outcome.same_code = bool(gap) and self._code(self._fast) == self._code(self._slow)
        if not gap or not outcome.has_gap:
            return outcome
        if not any("calls_per_cycle" in case.parameters for case in outcome.result.ranked()):
            self._sampling = replace(self._sampling, watches=False)  # a flag between the two will not add one
        suspects = self._suspects
        self._say(
            f"The slow build takes {gap} as long. Searching the {units.plural(len(suspects), 'difference')} "
            "between the builds for the cause."
        )
        causes = find_causes(suspects, gap.value, self, list(filter(self._differences.is_likely, suspects)))
        return self._confirm(causes, gap.value)

    def _confirm(self, causes: list[list[Change]], gap: float) -> Outcome:
        """Names the causes that show alone in an independent measurement too, and times their fix."""
        fixes = self._fixes([change for cause in causes for change in cause], gap)
        alone = {with_cause(index): self._differences.recipe(cause) for index, cause in enumerate(causes)}
        recipes = {FAST: self._fast, SLOW: self._slow} | {name: fix.recipe for name, fix in fixes.items()}
        outcome = self._compare(recipes | alone, self._stopping, self._group.twin)
        outcome.steps = self._steps
        least = min(LEAST_GAP, gap**0.25)  # a harmless flag can move code about, and so cost a few percent
        shown = [
            cause
            for name, cause in zip(alone, causes, strict=True)
            if (ratio := outcome.result.ratio(name, FAST)) and ratio.low > least
        ]
        if shown == causes:
            outcome.causes = causes
            if name := _verified(outcome.result, fixes):
                outcome.take(fixes[name], name)
        elif shown:  # the fix that was timed also undoes the others
            return self._confirm(shown, gap)
        return outcome

    def _fixes(self, culprits: list[Change], gap: float) -> dict[str, Fix]:
        """Take the culprits out, or append what undoes them. One that must stay gets a counter-flag."""
        required = [change for change in culprits if is_required(change, self._slow)]
        removable = [change for change in culprits if change not in required]
        if any(not change.slow and change.flag[0].startswith("-l") for change in removable):
            finding = [change for change in self._suspects if finds_a_library(change)]
            removable = list(dict.fromkeys([*finding, *removable]))  # the library is no use without them
        without = self._differences.recipe(set(self._differences.changes) - set(removable))
        options = [flag for change in required for flag in remedies(change, self._slow)]
        counters = self._counter_flags(without, options, gap)[0] if required else []
        fixes = {}
        if removable or not required:
            fixes[REVERTED] = Fix(appended(without, counters), counters, removable)
        undoing = [remedies(change, self._slow) for change in removable]
        if all(undoing):
            added = list(dict.fromkeys([*(options[0] for options in undoing), *counters]))
            fixes[APPENDED] = Fix(appended(self._slow, added), added)
            if fixes[APPENDED].recipe in self._cures:
                fixes.pop(REVERTED, None)
        elif [change.family for change in culprits] == [COMPILER]:
            own = [(flag,) for flag in flags.portable(AGAINST_A_COMPILER, self._host.is_x86)]
            added, left = self._counter_flags(self._slow, own, gap)
            if left <= math.sqrt(gap):
                fixes[APPENDED] = Fix(appended(self._slow, added), added)
        return fixes

    def _counter_flags(
        self, recipe: Recipe, given: Sequence[flags.Flag], gap: float
    ) -> tuple[list[flags.Flag], float]:
        """The first that closes the gap, or else the nearest, and the slowdown that it leaves."""
        options, tried = dict.fromkeys(given), {}
        for added in [*((flag,) for flag in options), tuple(options)]:
            tried[added] = self._slowdown(appended(recipe, added), negligible(gap), probes=3) or math.inf
            self._say(f"  slowdown with {shlex.join(flags.words(added))}: {_told(tried[added])}")
            if tried[added] <= negligible(gap):
                break
        least = min(tried.values())
        return next((list(added), left) for added, left in tried.items() if left <= least * LEAST_GAP)

    def fastest(self, recipes: Sequence[Recipe]) -> int:
        """The index of the first that is about as fast as any. It need not work if none does."""
        named = {with_cause(index): recipe for index, recipe in enumerate(recipes)}
        result = self._compare(named, self._stopping.fixed(LEAST_PROBES)).result
        times = [case.seconds if (case := result.variant(name)).ok else math.inf for name in named]
        return next(index for index, seconds in enumerate(times) if seconds <= min(times) * LEAST_GAP)

    def _shortcut(self, applied: list[Change]) -> Recipe | None:
        """For all changes but one, the slow build with that one undone. As the fix, it is built anyway."""
        missing = [change for change in self._suspects if change not in applied]
        if not self._is_costly or len(missing) != 1 or is_required(missing[0], self._slow):
            return None
        undoing = remedies(missing[0], self._slow)[:1]
        return appended(self._slow, undoing) if undoing else None

    def prepare(self, candidates: Sequence[list[Change]]) -> None:
        *others, last = candidates
        recipe = self._differences.recipe
        self._build([*map(recipe, others), self._shortcut(last) or recipe(last)])

    def slowdown(self, applied: list[Change], threshold: float) -> float | None:
        shortcut, recipe = self._shortcut(applied), self._differences.recipe(applied)
        slowdown = self._slowdown(shortcut, threshold) if shortcut and recipe not in self._built else None
        if shortcut and slowdown and slowdown <= min(threshold, WORTH_NAMING):
            self._cures.add(shortcut)
        else:  # a flag's opposite need not undo it, so only the line itself can be called slow
            slowdown = self._slowdown(recipe, threshold)
        self._steps.append({"changes": list(map(str, applied)), "slowdown": slowdown, "threshold": threshold})
        self._say(f"  slowdown with {len(applied)} of them applied: {_told(slowdown or math.inf)}")
        return slowdown

    def _slowdown(self, recipe: Recipe, threshold: float, probes: int = LEAST_PROBES) -> float | None:
        self._build([recipe])
        if self._built[recipe][0]["status"] != "ok":
            return None
        return 1.0 if self._code(recipe) == self._code(self._fast) else self._probe(recipe, threshold, probes)

    def _probe(self, recipe: Recipe, threshold: float, least: int) -> float | None:
        """One round at a time, until the side of the threshold is clear."""

        def is_clear(ratios: list[float]) -> bool:
            return len(ratios) >= MOST_PROBES or (
                len(ratios) >= least and _is_clear(ratios, math.log(threshold))
            )

        ratios = self._probes.setdefault(self._code(recipe), [])
        if not is_clear(ratios):
            looks = range(max(1, least - len(ratios)), MOST_PROBES - len(ratios) + 1)
            stopping = replace(self._stopping, case_seconds=PROBE_SECONDS)
            stopping = stopping.until(lambda group: is_clear(ratios + _log_ratios(group)), looks)
            result = self._compare({FAST: self._fast, SLOW: recipe}, stopping).result
            if not result.ratio(SLOW, FAST):
                return None
            ratios += _log_ratios(result)
        return math.exp(np.median(ratios))

    def _code(self, recipe: Recipe) -> str:
        return str(self._built[recipe][0].get("code"))

    def _build(self, recipes: list[Recipe]) -> None:
        built = self._builder(map(self._build_of, recipes))
        self._built |= {recipe: built[self._build_of(recipe)] for recipe in recipes}

    def _compare(self, recipes: Mapping[str, Recipe], stopping: Stopping, twin: bool = False) -> Outcome:
        self._build(list(recipes.values()))
        template = replace(self._group.cases[0], need=Need.REPORT, sampling=self._sampling)
        cases = tuple(
            replace(template, id=name, label=label(name), parameters=asdict(recipe[0])).built(
                *self._built[recipe]
            )
            for name, recipe in recipes.items()
        )
        [result] = self._harness.measure(replace(self._group, cases=cases, twin=twin), stopping=stopping)
        return Outcome(result, {label(name): self._built[recipe][0] for name, recipe in recipes.items()})


def _log_ratios(group: TimedGroup) -> list[float]:
    return list(stats.log_ratios(group.case(SLOW).series(), group.case(FAST).series()))


def _is_clear(ratios: list[float], threshold: float) -> bool:
    """Of logarithms: most lie well to one side of the threshold, or their interval does."""
    margin = math.log(CLEAR_MARGIN) / math.sqrt(len(ratios))
    above = sum(ratio > threshold + margin for ratio in ratios)
    below = sum(ratio < threshold - margin for ratio in ratios)
    estimate = stats.mean_interval(ratios)
    return max(above, below) > len(ratios) / 2 or not estimate.low <= threshold <= estimate.high


def _told(slowdown: float) -> str:
    return f"{slowdown:.2f}×" if math.isfinite(slowdown) else "does not run"


def _verified(result: TimedGroup, fixes: Collection[str]) -> str | None:
    """Appending is preferred, as a build route's own flags cannot be taken out."""
    gains = {name: gain for name in fixes if (gain := result.ratio(SLOW, name)) and gain.above_one}
    if APPENDED in gains and not (
        REVERTED in gains and gains[REVERTED].low > LEAST_GAP * gains[APPENDED].high
    ):
        return APPENDED
    return REVERTED if REVERTED in gains else None
