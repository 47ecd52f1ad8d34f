"""Figures and tables of the gather experiment."""

import math

from convlab_lab import units
from convlab_lab.analysis.claims import change
from convlab_lab.analysis.run import Run, TimedCase
from convlab_lab.experiments.gather import cases as gather
from convlab_lab.experiments.gather.claims import cause_group
from convlab_lab.experiments.limits.shares import share_of_bandwidth
from convlab_lab.report import drawing
from convlab_lab.report.document import Parts, Picture, Quantity, Table, percent, speedup, time_of

WAYS = (*gather.ALLOCATING, gather.SELECT_OUT, gather.OURS, gather.OURS_OUT, gather.COPY)
STAGES = (gather.COPY_IDS, gather.INDEXING, gather.STAGE_ROWS, gather.WHOLE)
LOOKS = {
    gather.INDEXING: (drawing.BLUE, "o"),
    gather.SELECT: (drawing.SKY, "o"),
    gather.SELECT_OUT: (drawing.PURPLE, "o"),
    "embedding": (drawing.PINK, "o"),
    "take": (drawing.ORANGE, "o"),
    gather.OURS: (drawing.GREEN, "D"),
    gather.OURS_OUT: (drawing.GREEN, "D"),
}


def _sample(case: TimedCase, percent: float) -> Quantity:
    return Quantity(case.percentile(percent), lambda seconds: units.duration(seconds, math.inf))


def distribution(run: Run) -> Parts:
    for name, groups in drawing.pages(
        "gather-distribution", [g for g in run.groups("gather") if g.ranked()], 4
    ):
        figure, panels = drawing.canvas(0.4 + 1.3 * len(groups), len(groups), sharex=True)
        facts = []
        for axes, group in zip(panels, groups, strict=True):
            cases = drawing.shown([case for case in group.listed() if case.ok and case.id in WAYS])
            for row, case in enumerate(cases):
                colour, times = drawing.look(case.id, LOOKS)["color"], case.samples["seconds"]
                spread = row + (case.samples["round"] % 5 - 2) / 10
                axes.scatter(times, spread, color=colour, s=4, linewidth=0, alpha=0.7)
                axes.plot(case.seconds, row, "|", color="black", markersize=7)
                drawing.record(axes, drawing.case_label(case), None, mark="time", value=case.seconds)
                for sample in times:
                    drawing.record(axes, drawing.case_label(case), None, mark="sample", value=sample)
            drawing.name_rows(axes, list(map(drawing.case_label, cases)))
            axes.set_title(drawing.label(group.name))
            ways = sorted((case for case in cases if case.id != gather.COPY), key=lambda case: case.seconds)
            if ways:
                facts.append(
                    f"With {group.name}, the ways take from {ways[0].time} ({ways[0].name}) to "
                    f"{ways[-1].time} ({ways[-1].name})."
                )
        drawing.log_scale(panels[-1].xaxis)
        panels[-1].set_xlabel("time a call")
        yield Picture(
            name, f"Each dot is a sample, and the bar is its case's time. {' '.join(facts)}", figure
        )


def causes(run: Run) -> Parts:
    group = cause_group(run)
    names = (
        gather.INDEXING,
        gather.SELECT,
        gather.HUGE_OUTPUT,
        gather.KEPT_HEAP,
        gather.SELECT_OUT,
        *gather.CHANGES,
        gather.COPY,
    )
    shown = [case for name in names for case in group.ranked() if case.id == name]
    indexing, reused = group.case(gather.INDEXING), group.case(gather.SELECT_OUT)
    caption = (
        f"One thing is changed at a time, with {group.name}. index_select into a reused output takes "
        f"feats[ids] from {change(indexing, reused)}."
    )
    yield Picture("gather-causes", caption, drawing.time_dots(shown, LOOKS))
    rows = [[c.name, time_of(c), _sample(c, 0), _sample(c, 100)] for c in map(group.case, STAGES)]
    yield Table(
        "gather-stages",
        f"The post's function stage by stage, with {group.name}.",
        ["stage", "time", "fastest call", "slowest call"],
        rows,
    )


def cases(run: Run) -> Parts:
    yield Table(
        "gather-cases",
        "Every case. With under 100 samples, p99 is close to the slowest call.",
        [
            "group",
            "variant",
            "time",
            "p99",
            "samples",
            "page faults",
            "baseline",
            "speed-up",
            "copy bandwidth",
        ],
        [
            [
                group.name,
                case.name,
                time_of(case),
                _sample(case, 99),
                Quantity(len(case.samples["round"])),
                Quantity(case.typical("page_faults")),
                case.baseline,
                speedup(group, case),
                percent(share_of_bandwidth(run, case)) if case.id in WAYS else "",
            ]
            for group in run.groups("gather")
            for case in group.ranked()
        ],
        folded=True,
    )


PARTS = [distribution, causes, cases]
