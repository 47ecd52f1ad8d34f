"""Figures and tables of the flags experiment."""

import math
from collections.abc import Sequence
from typing import Any

from convlab_lab import units
from convlab_lab.analysis.claims import change
from convlab_lab.analysis.run import Run, TimedCase, TimedGroup
from convlab_lab.convolution.names import shapes
from convlab_lab.diagnose.variants import FAST, SLOW, fixed_by
from convlab_lab.experiments.flags import names
from convlab_lab.experiments.flags.cases import CAUSE, CAUSE_JOB, MATRIX
from convlab_lab.experiments.flags.claims import INSIDE, bisection, gaps_by_source
from convlab_lab.experiments.flags.heat_map import MARK, heat_maps, ineffective, paged_panels
from convlab_lab.experiments.limits.shares import peak_cell
from convlab_lab.files import fingerprint
from convlab_lab.report import charts
from convlab_lab.report.commands import pasteable
from convlab_lab.report.document import (
    Code,
    Link,
    Parts,
    Picture,
    Quantity,
    Table,
    pages,
    percent,
    speedup,
    time_of,
    times,
)
from convlab_lab.report.evidence import differing_remarks, vector_width
from convlab_lab.report.layouts import layout_parts
from convlab_lab.toolchain.flags import malformation, parse

# The real routes compile copies of these.
SOURCES = {"conv3x3.cpp": "study", "study_extension.cpp": "bindings"}


def _groups(run: Run) -> list[TimedGroup]:
    return [run.group("flags", MATRIX), *run.find("flags", part="workload")]


def _build(run: Run, case: TimedCase) -> dict[str, Any]:
    return dict(run.jobs[case.job]["builds"].get(case.variant, {}))


def _anchor(case: TimedCase) -> str:
    return f"build-{fingerprint(case.id)[:8]}"


def _linked(run: Run, case: TimedCase) -> str:
    return Link(case.name, target=_anchor(case)) if _build(run, case).get("commands") else case.name


def _span(cases: Sequence[TimedCase]) -> str:
    """Of the first workload among the cases."""
    timed = sorted((c for c in cases if c.ok and c.group_id == cases[0].group_id), key=lambda c: c.seconds)
    if not timed:
        return "None of these builds ran."
    first, last = timed[0], timed[-1]
    text = f"One convolution ({shapes(first.parameters)}) takes"
    if first is last:
        return f"{text} {first.time} ({first.name})."
    return f"{text} from {first.time} ({first.name}) to {last.time} ({last.name}) in {len(timed)} builds."


def matrix(run: Run) -> Parts:
    for name, [panels] in pages("flags-matrix", paged_panels(run, _groups(run)), 1):
        chart, cases = heat_maps(run, panels)
        caption = _span(cases)
        if any(case.ok and ineffective(run, case) for case in cases):
            caption += f" {MARK} marks a build in which a flag did nothing; the table of builds says which."
        yield Picture(name, caption, chart)


def builds(run: Run) -> Parts:
    groups = _groups(run)
    timed = [(group, case) for group in groups for case in group.ranked()]
    is_warned = any(ineffective(run, case) for _, case in timed)
    columns = ["workload"] * (len(groups) > 1) + ["build", "time"] + ["a flag did nothing"] * is_warned
    baselines = [
        f"{group.baseline(group.ranked()[0]).name} ({shapes(group.parameters)})"
        for group in groups
        if group.ranked()
    ]
    yield Table(
        "flags-builds",
        f"Every build, linked to its command. The baseline is {units.listing(baselines)}.",
        [*columns, "speed-up", "spent inside C++", "FMA peak", "vectors", "floating-point state"],
        [
            [
                *[group.parameters.get("name_given", "main")] * (len(groups) > 1),
                _linked(run, case),
                time_of(case),
                *["; ".join(ineffective(run, case))] * is_warned,
                speedup(group, case),
                percent(case.fitted(INSIDE) / case.seconds),
                peak_cell(run, case),
                vector_width(_build(run, case)),
                case.parameters["fp_state"],
            ]
            for group, case in timed
        ],
        folded=True,
    )
    if changed := [case for case in groups[0].ranked() if case.parameters["fp_state"] != "unchanged"]:
        sets = dict.fromkeys(names.set_name(run, case.parameters.get("set", case.name)) for case in changed)
        yield (
            f"Loading {units.plural(len(changed), 'build')} ({'; '.join(sets)}) changed the floating-point "
            "state of the whole process. The table of builds says what changed."
        )
    used = {case.parameters.get("set") for case in groups[0].listed()}
    for name, flags in (run.config.get("flags") or {}).get("sets", {}).items():
        for flag in parse(flags or ()) if name in used else ():
            if fault := malformation(flag):
                yield (
                    f"The flag set “{names.set_name(run, name)}” has the malformed flag {' '.join(flag)}: "
                    f"{fault}."
                )


def sources(run: Run) -> Parts:
    group = run.group("flags", MATRIX)
    yield Table(
        "flags-sources",
        "How much slower the extension build is than the direct build, for each way of writing the kernel "
        f"({shapes(group.parameters)}).",
        ["kernel", "extension build's time over the direct build's"],
        [[name, times(ratio)] for name, ratio in gaps_by_source(run).items()],
    )


def commands(run: Run) -> Parts:
    cases = [case for case in run.group("flags", MATRIX).listed() if _build(run, case).get("commands")]
    words = (word for case in cases for line in _build(run, case)["commands"] for word in line.split())
    csrc = next(
        (word[2:-6] for word in words if word.startswith("-I") and word.endswith("csrc/study")), "csrc"
    )
    originals = {name: f"{csrc}/{folder}/{name}" for name, folder in SOURCES.items()}
    yield Table(
        "flags-commands",
        "The command for each build. Paste it into a shell in the folder where the run was made. If the "
        "run's virtual environment is not .venv, activate it first. The command leaves out the options that "
        "ask for the compiler's remarks, and the padding that makes the layouts.",
        ["build", "command"],
        [[Link(c.name, anchor=_anchor(c)), Code(pasteable(_build(run, c), originals))] for c in cases],
        folded=True,
    )
    yield Table(
        "flags-origins",
        "Where each flag of the real extensions came from.",
        ["build", "flag", "origin", "overridden by", "malformed"],
        [
            [
                _linked(run, case),
                flag["flag"],
                flag["origin"],
                flag["overridden_by"] or "",
                flag["malformed"] or "",
            ]
            for case in cases
            if "route" in case.parameters
            for flag in _build(run, case)["flags"]
        ],
        folded=True,
    )


def cause(run: Run) -> Parts:
    if CAUSE_JOB not in run.jobs:
        return
    group, found, built = run.group("flags", CAUSE), bisection(run), run.jobs[CAUSE_JOB]["builds"]
    fast, slow = group.case(FAST), group.case(SLOW)
    caption = f"The {slow.name} takes {slow.over(fast)} as long as the {fast.name}."
    if found["fix"]:
        caption += f" The fix takes it from {change(slow, group.case(fixed_by(found['fix'])))}."
    timed = [case for case in group.listed() if case.ok]
    yield Picture("flags-cause", caption, charts.time_dots(timed, title=shapes(group.parameters)))
    widths = (
        f"The widest arithmetic in the machine code is {vector_width(built['fast'])} in the {fast.name} and "
        f"{vector_width(built['slow'])} in the {slow.name}."
    )
    if remarks := differing_remarks(built["fast"], built["slow"]):
        caption = f"What the compiler said about the loops that differ. {widths}"
        yield Table("flags-remarks", caption, ["place", "source", fast.name, slow.name], remarks)
    else:
        yield f"The compiler's remarks show the same loops vectorised in both builds. {widths}"
    yield Table(
        "flags-bisection",
        f"The search for the cause ({shapes(group.parameters)}). Each step applies some of the {slow.name}'s "
        f"flags to the {fast.name}, which is the baseline, and times the result briefly.",
        ["step", "differences applied", "slowdown"],
        [
            [
                Quantity(number),
                ", ".join(step["changes"]),
                Quantity(step["slowdown"] or math.nan, _roughly, "ratio"),
            ]
            for number, step in enumerate(found["steps"], 1)
        ],
        folded=True,
    )


def _roughly(ratio: float) -> str:
    return f"{units.measured(ratio, math.inf)}×"


def layouts(run: Run) -> Parts:
    yield from layout_parts("flags", [case for group in _groups(run) for case in group.listed()])


PARTS = [matrix, cause, layouts, sources, builds, commands]
