"""The flags puzzle: verdicts from the matrix, and the cause from the bisection."""

import math
from contextlib import suppress
from typing import Any

from convlab import stats, units
from convlab.analysis.claims import GAP, Answer, Claim, Judgement, all_of, equality, gain, gap, within
from convlab.analysis.run import NotMeasured, Run, TimedCase
from convlab.experiments.flags.cases import CAUSE, CAUSE_JOB, MATRIX
from convlab.experiments.limits.shares import against_peak

TITLE = "The same C++ is slower when setuptools builds it"
INSIDE = "inside_seconds"
DIRECT, EXTENSION = "thread-direct", "thread-extension"


def _build(run: Run, flag_set: str, source: str = "rows-int-pragmas") -> TimedCase:
    return run.group("flags", MATRIX).case(f"gcc | {flag_set} | {source}")


def _inside(case: TimedCase) -> str:
    return units.duration(case.typical(INSIDE))


def _slower(slow: TimedCase, fast: TimedCase) -> Judgement:
    ratio = slow.over(fast, INSIDE)
    return gap(ratio), f"{_inside(slow)} against {_inside(fast)}, {ratio}"


def _extra_ignored(run: Run) -> Judgement:
    ratios = {
        name: _build(run, f"{EXTENSION}-{name}").over(_build(run, EXTENSION), INSIDE)
        for name in ("O1", "no-O")
    }
    return all_of(
        map(equality, ratios.values())
    ), f"against -O3: -O1 {ratios['O1']}, nothing {ratios['no-O']}"


def _pragma(run: Run) -> Judgement:
    without, with_o1 = _build(run, DIRECT, "rows-int-noO3"), _build(run, f"{DIRECT}-O1", "rows-int-noO3")
    loss, recovery = without.over(_build(run, DIRECT), INSIDE), without.over(with_o1, INSIDE)
    measured = (
        f"without it {_inside(without)}, {loss} slower; adding -O1, {_inside(with_o1)}, {recovery} faster"
    )
    return all_of([gap(loss), gap(recovery)]), measured


def _call_cost(run: Run) -> Judgement:
    case = run.group("flags", MATRIX).case("route | setuptools")
    cost = stats.difference(case.series(), case.series(INSIDE))
    measured = f"{units.duration(cost.value)} [{units.duration(cost.low)}, {units.duration(cost.high)}]"
    return within(cost, 1e-3 / GAP, 2e-3 * GAP), measured


CLAIMS = [
    Claim(
        "flags-gap",
        "extension 16 ms, direct 5 ms",
        "the post's extension line over its direct line, timed inside C++, is a gap",
        lambda run: _slower(_build(run, EXTENSION), _build(run, DIRECT)),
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
        lambda run: _slower(_build(run, "thread-more-flags"), _build(run, DIRECT)),
    ),
    Claim(
        "flags-call-cost",
        "calling the extension costs 1 to 2 ms",
        "a setuptools extension's time from Python, less its time inside C++, is within 1.5× of that range",
        _call_cost,
    ),
]


def bisection(run: Run) -> dict[str, Any]:
    run.group("flags", CAUSE)
    return dict(run.jobs[CAUSE_JOB]["bisection"])


def _other_sources(run: Run) -> list[str]:
    notes = []
    for case in run.group("flags", MATRIX).ranked():
        source = case.parameters.get("source")
        if case.variant == f"gcc | {EXTENSION} | {source}" and not math.isnan(case.typical(INSIDE)):
            with suppress(NotMeasured):
                notes.append(f"{source} {case.over(_build(run, DIRECT, str(source)), INSIDE)}")
    return [f"The extension line over the direct line, by source: {'; '.join(notes)}."] if notes else []


def answer(run: Run) -> Answer:
    group, found = run.group("flags", CAUSE), bisection(run)
    fast, slow = group.case("fast"), group.case("slow")
    ratio = slow.over(fast)
    if not found["causes"]:
        reason = (
            "but no flag explained it on its own" if gap(ratio) == "reproduced" else "so no cause is named"
        )
        return Answer(f"The slow line takes {ratio} the time of the fast one here, {reason}.")
    changes = [" together with ".join(change["change"] for change in cause) for cause in found["causes"]]
    result = Answer(f"The build is {ratio} slower because of {', and also '.join(changes)}.")
    for index, change in enumerate(changes):
        alone = group.case(f"fast + cause {index + 1}")
        result.causes.append(
            f"{change}: with only that changed, the fast build goes "
            f"{gain(fast.time, alone.time, alone.over(fast))}. The search took "
            f"{units.plural(len(found['steps']), 'step')}. The post gave no source, so this is sufficient "
            "in our kernel, and need not be the post's cause."
        )
    if fix := found["fix"]:
        fixed = group.case(fix["variant"])
        line = (
            f"extra_compile_args=[..., {', '.join(map(repr, fix['append']))}]"
            if "append" in fix
            else "; ".join(fix["edits"])
        )
        result.fixes.append((line, gain(slow.time, against_peak(run, fixed), slow.over(fixed))))
    with suppress(NotMeasured):
        matrix = run.group("flags", MATRIX)
        result.notes += _other_sources(run)
        before, after = matrix.case("route | setuptools"), matrix.case("route | setuptools-no-wrapv")
        result.notes.append(
            f"A real CppExtension, given -fno-wrapv: {gain(before.time, after.time, before.over(after))}."
        )
    return result
