"""The claims of the flags puzzle, judged from the matrix, and its answer, from the bisection."""

import math
from contextlib import suppress
from typing import Any

from convlab import stats, units
from convlab.analysis.claims import (
    GAP,
    REPRODUCED,
    Answer,
    Claim,
    Judgement,
    all_of,
    equality,
    gain,
    gap,
    within,
)
from convlab.analysis.run import NotMeasured, Run, TimedCase
from convlab.config.loading import Findings
from convlab.diagnose.variants import FAST, SLOW, fixed_by, with_cause
from convlab.experiments.flags.cases import CAUSE, CAUSE_JOB, MATRIX, POST, SETUPTOOLS, WITHOUT_PRAGMA
from convlab.experiments.flags.config import (
    DIRECT,
    DIRECT_O1,
    EXTENSION,
    EXTENSION_NO_O,
    EXTENSION_O1,
    MORE_FLAGS,
    FlagsSection,
    build_id,
)
from convlab.experiments.flags.matrix import cells
from convlab.experiments.limits.shares import against_peak

INSIDE = "inside_seconds"


def _build(run: Run, id: str) -> TimedCase:
    return run.group("flags", MATRIX).case(id)


def _inside(case: TimedCase) -> str:
    return units.duration(case.typical(INSIDE))


def _slower(slow: TimedCase, fast: TimedCase) -> Judgement:
    ratio = slow.over(fast, INSIDE)
    return gap(ratio), f"{_inside(slow)} against {_inside(fast)}, {ratio}"


def _extra_ignored(run: Run) -> Judgement:
    with_o1, without = (
        _build(run, POST[name]).over(_build(run, POST[EXTENSION]), INSIDE)
        for name in (EXTENSION_O1, EXTENSION_NO_O)
    )
    return all_of([equality(with_o1), equality(without)]), f"against -O3: -O1 {with_o1}, nothing {without}"


def _pragma(run: Run) -> Judgement:
    without, with_o1 = _build(run, WITHOUT_PRAGMA[DIRECT]), _build(run, WITHOUT_PRAGMA[DIRECT_O1])
    loss, recovery = without.over(_build(run, POST[DIRECT]), INSIDE), without.over(with_o1, INSIDE)
    measured = (
        f"without it {_inside(without)}, {loss} slower; adding -O1, {_inside(with_o1)}, {recovery} faster"
    )
    return all_of([gap(loss), gap(recovery)]), measured


def _call_cost(run: Run) -> Judgement:
    case = _build(run, SETUPTOOLS)
    cost = stats.difference(case.series(), case.series(INSIDE)).of(case)
    measured = f"{units.duration(cost.value)} [{units.duration(cost.low)}, {units.duration(cost.high)}]"
    return within(cost, 1e-3 / GAP, 2e-3 * GAP), measured


CLAIMS = [
    Claim(
        "flags-gap",
        "extension 16 ms, direct 5 ms",
        "the post's extension line over its direct line, timed inside C++, is a gap",
        lambda run: _slower(_build(run, POST[EXTENSION]), _build(run, POST[DIRECT])),
    ),
    Claim(
        "flags-extra-ignored",
        "extra -O3, -O1 or nothing: always 16 ms",
        "the extension line with -O1, and with nothing, each equals it with -O3",
        _extra_ignored,
    ),
    Claim(
        "flags-pragma",
        "without the O3 pragma 35 ms; adding -O1, 6 to 7 ms",
        "dropping the pragma from the direct build opens a gap, and adding -O1 wins one back",
        _pragma,
    ),
    Claim(
        "flags-more-flags",
        "more optimisation flags did not close the gap",
        "the extension line with those flags over the direct line is still a gap",
        lambda run: _slower(_build(run, POST[MORE_FLAGS]), _build(run, POST[DIRECT])),
    ),
    Claim(
        "flags-call-cost",
        "calling the extension costs 1 to 2 ms",
        "a setuptools extension's time from Python, less its time inside C++, is within 1.5× of that range",
        _call_cost,
    ),
]


NEEDED_BUILDS = {
    "flags-gap": (POST[EXTENSION], POST[DIRECT]),
    "flags-extra-ignored": (POST[EXTENSION], POST[EXTENSION_O1], POST[EXTENSION_NO_O]),
    "flags-pragma": (POST[DIRECT], *WITHOUT_PRAGMA.values()),
    "flags-more-flags": (POST[MORE_FLAGS], POST[DIRECT]),
}


def claims_left_out(section: FlagsSection) -> Findings:
    built = {cell.id for cell in cells(section, ())}
    lost = [claim for claim, needed in NEEDED_BUILDS.items() if not built.issuperset(needed)]
    text = (
        f'lacks the builds behind {", ".join(lost)}, which will read "not measured". A list replaces the '
        "default one. To add builds and keep these, list yours under flags.also."
    )
    return [(("flags", "include"), text)] if lost else []


def bisection(run: Run) -> dict[str, Any]:
    run.group("flags", CAUSE)
    return dict(run.jobs[CAUSE_JOB]["bisection"])


def _other_sources(run: Run) -> list[str]:
    notes = []
    for case in run.group("flags", MATRIX).ranked():
        source = case.parameters.get("source", "")
        if case.id == build_id("gcc", EXTENSION, source) and not math.isnan(case.typical(INSIDE)):
            with suppress(NotMeasured):
                notes.append(f"{source} {case.over(_build(run, build_id('gcc', DIRECT, source)), INSIDE)}")
    return [f"The extension line over the direct line, by source: {'; '.join(notes)}."] if notes else []


def answer(run: Run) -> Answer:
    group, found = run.group("flags", CAUSE), bisection(run)
    fast, slow = group.case(FAST), group.case(SLOW)
    ratio = slow.over(fast)
    if not found["causes"]:
        reason = "but no flag explained it on its own" if gap(ratio) == REPRODUCED else "so no cause is named"
        return Answer(f"The slow line takes {ratio} the time of the fast one here, {reason}.")
    changes = [" together with ".join(change["change"] for change in cause) for cause in found["causes"]]
    result = Answer(f"The build is {ratio} slower because of {', and also '.join(changes)}.")
    for index, change in enumerate(changes):
        alone = group.case(with_cause(index))
        result.causes.append(
            f"{change}: with only that changed, the fast build goes "
            f"{gain(fast.time, alone.time, alone.over(fast))}. The search took "
            f"{units.plural(len(found['steps']), 'step')}. The post gave no source, so this is sufficient "
            "in our kernel, and need not be the post's cause."
        )
    if fix := found["fix"]:
        fixed = group.case(fixed_by(fix))
        line = (
            f"extra_compile_args=[..., {', '.join(map(repr, fix['append']))}]"
            if "append" in fix
            else "; ".join(fix["edits"])
        )
        result.fixes.append((line, gain(slow.time, against_peak(run, fixed), slow.over(fixed))))
    with suppress(NotMeasured):
        matrix = run.group("flags", MATRIX)
        result.notes += _other_sources(run)
        before, after = matrix.case(SETUPTOOLS), matrix.case("route:setuptools-no-wrapv")
        result.notes.append(
            f"A real CppExtension, given -fno-wrapv: {gain(before.time, after.time, before.over(after))}."
        )
    return result
