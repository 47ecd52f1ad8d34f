"""Figures and tables of the flags experiment."""

from collections.abc import Sequence

import pandas as pd
import seaborn as sns
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from convlab import units
from convlab.analysis.run import Run, TimedCase, TimedGroup
from convlab.diagnose.variants import FAST, SLOW, fixed_by
from convlab.experiments.flags.cases import CAUSE, CAUSE_JOB, MATRIX
from convlab.experiments.flags.claims import INSIDE, bisection
from convlab.experiments.limits.shares import share_of_peak
from convlab.report import drawing
from convlab.report.document import Parts, Picture, Quantity, Table, percent, seconds, speedup
from convlab.report.evidence import differing_remarks, vector_width
from convlab.toolchain.flags import malformation, parse

COLUMNS_A_FIGURE = 10
SHORT_STATUS = {"failed": "fail", "skipped": "skip", "wrong": "wrong"}


def _place(case: TimedCase) -> tuple[str, str]:
    p = case.parameters
    if "route" in p:
        return f"{p['route']} route", "real extension"
    return p["set"], f"{p['compiler']}, {p['source']}"


def _heat_map(group: TimedGroup, cases: Sequence[TimedCase], norm: LogNorm) -> Figure:
    places = {_place(case): case for case in cases}
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*places, strict=True))
    grid = [
        [group.level_time(places[r, c]) if (r, c) in places else float("nan") for c in columns] for r in rows
    ]
    figure, [axes] = drawing.canvas(1.5 + 0.16 * len(rows))
    table = pd.DataFrame(grid, [drawing.label(r, 26) for r in rows], [drawing.label(c, 26) for c in columns])
    sns.heatmap(
        table,
        ax=axes,
        norm=norm,
        vmin=norm.vmin,
        vmax=norm.vmax,
        cmap="mako_r",
        cbar=False,
        linewidths=0.5,
        xticklabels=True,
        yticklabels=True,
    )
    for (row, column), case in places.items():
        text = units.number(group.level_time(case) * 1e3) if case.ok else SHORT_STATUS[case.status]
        colour = "white" if case.ok and norm(group.level_time(case)) > 0.4 else "black"
        axes.text(
            columns.index(column) + 0.5,
            rows.index(row) + 0.5,
            text,
            ha="center",
            va="center",
            color=colour,
            fontsize=6,
        )
    axes.set_xticks(axes.get_xticks(), table.columns, rotation=55, ha="right", rotation_mode="anchor")
    axes.tick_params("y", labelrotation=0)
    axes.grid(False)
    axes.set_title("ms a call (darker is slower)")
    return figure


def matrix(run: Run) -> Parts:
    group = run.group("flags", MATRIX)
    cases, ranked = group.listed(), group.ranked()
    if not ranked:
        return
    norm = LogNorm(group.level_time(ranked[0]), group.level_time(ranked[-1]) * 1.001)
    columns: dict[str, list[TimedCase]] = {}
    for case in cases:
        columns.setdefault(_place(case)[1], []).append(case)
    for block_name, block in drawing.pages("flags-matrix", list(columns), COLUMNS_A_FIGURE):
        rows: dict[str, list[TimedCase]] = {}
        for case in (case for column in block for case in columns[column]):
            rows.setdefault(_place(case)[0], []).append(case)
        for index, (_, page) in enumerate(drawing.pages("", list(rows.values()))):
            shown = [case for row in page for case in row]
            timed = sorted((case for case in shown if case.ok), key=group.level_time)
            caption = "None of these builds ran."
            if timed:
                least, most = (units.duration(group.level_time(case)) for case in (timed[0], timed[-1]))
                caption = (
                    f"The same convolution takes from {least} ({timed[0].variant}) to {most} "
                    f"({timed[-1].variant}). Each time is the baseline's over the build's speed-up, which "
                    "cancels drift. Blank cells were not built. The table of builds has the intervals."
                )
            yield Picture(
                f"{block_name}-rows-{index + 1}" if index else block_name,
                caption,
                _heat_map(group, shown, norm),
            )

    builds = run.jobs[cases[0].job]["builds"]
    yield Table(
        "flags-builds",
        f"Every build, against {cases[0].baseline}.",
        ["build", "from Python", "inside C++", "speed-up", "FMA peak", "vectors", "floating-point state"],
        [
            [
                case.variant,
                seconds(case.median),
                seconds(case.typical(INSIDE)),
                speedup(group, case),
                percent(share_of_peak(run, case)),
                vector_width(builds.get(case.variant, {})),
                case.parameters["fp_state"],
            ]
            for case in ranked
        ],
        folded=True,
    )
    if changed := [case.variant for case in ranked if case.parameters["fp_state"] != "unchanged"]:
        yield f"Loading these builds changed the process's floating-point state: {'; '.join(changed[:10])}."
    for name, flags in (run.config.get("flags") or {}).get("sets", {}).items():
        for flag in parse(flags or ()):
            if fault := malformation(flag):
                yield f"Malformed flag in the set {name}: {' '.join(flag)}: {fault}."


def origins(run: Run) -> Parts:
    group = run.group("flags", MATRIX)
    builds = run.jobs[group.listed()[0].job]["builds"]
    routes = [case.variant for case in group.ranked() if "route" in case.parameters]
    yield Table(
        "flags-origins",
        "Where each flag of the real routes came from.",
        ["build", "flag", "origin", "overridden by", "malformed"],
        [
            [name, flag["flag"], flag["origin"], flag["overridden_by"] or "", flag["malformed"] or ""]
            for name in routes
            for flag in builds[name]["flags"]
        ],
        folded=True,
    )
    lines = [[name, line] for name, build in builds.items() for line in build.get("commands", ())]
    yield Table(
        "flags-commands", "The compile and link lines that ran.", ["build", "line"], lines, folded=True
    )


def cause(run: Run) -> Parts:
    group, found, builds = run.group("flags", CAUSE), bisection(run), run.jobs[CAUSE_JOB]["builds"]
    fast, slow = group.case(FAST), group.case(SLOW)
    caption = f"The slow line takes {slow.over(fast)} the time of the fast one."
    if found["fix"]:
        caption += f" The fix makes it {slow.over(group.case(fixed_by(found['fix'])))} faster."
    yield Picture("flags-cause", caption, drawing.time_dots([case for case in group.listed() if case.ok]))
    widths = (
        f"Widest arithmetic in the machine code: fast {vector_width(builds['fast'])}, slow "
        f"{vector_width(builds['slow'])}."
    )
    columns = ["place", "source", "fast build", "slow build"]
    if remarks := differing_remarks(builds["fast"], builds["slow"]):
        yield Table(
            "flags-remarks",
            f"What the optimiser said about the loops that differ. {widths}",
            columns,
            remarks,
        )
    else:
        yield f"The optimiser's remarks show the same loops vectorised in both builds. {widths}"
    yield Table(
        "flags-bisection",
        "The search: the fast line with some of the slow line's differences.",
        ["step", "differences applied", "slowdown"],
        [
            [Quantity(index + 1), ", ".join(step["changes"]), Quantity(step["slowdown"] or float("nan"))]
            for index, step in enumerate(found["steps"])
        ],
        folded=True,
    )


PARTS = [matrix, cause, origins]
