"""Figures and tables of the gather experiment."""

import seaborn as sns

from convlab.analysis.run import Run
from convlab.experiments.gather import cases as gather
from convlab.experiments.gather.claims import cause_group
from convlab.experiments.limits.shares import share_of_bandwidth
from convlab.report import drawing
from convlab.report.document import Parts, Picture, Quantity, Table, percent, seconds, speedup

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


def distribution(run: Run) -> Parts:
    for name, groups in drawing.pages(
        "gather-distribution", [g for g in run.groups("gather") if g.ranked()], 4
    ):
        figure, panels = drawing.canvas(0.4 + 1.3 * len(groups), len(groups), sharex=True)
        facts = []
        for axes, group in zip(panels, groups, strict=True):
            cases = [case for case in group.listed() if case.ok and case.id in WAYS]
            for row, case in enumerate(cases):
                colour, times = drawing.look(case.id, LOOKS)["color"], case.samples["seconds"]
                sns.scatterplot(
                    x=times,
                    y=row + (case.samples["round"] % 5 - 2) / 10,
                    ax=axes,
                    color=colour,
                    s=4,
                    linewidth=0,
                    alpha=0.7,
                )
                axes.plot(case.median, row, "|", color="black", markersize=7)
            drawing.name_rows(axes, [case.variant for case in cases])
            axes.set_title(group.name)
            ways = sorted((case for case in cases if case.id != gather.COPY), key=lambda case: case.median)
            if ways:
                facts.append(
                    f"at {group.name}, from {ways[0].time} ({ways[0].variant}) to {ways[-1].time} "
                    f"({ways[-1].variant})"
                )
        drawing.log_scale(panels[-1].xaxis)
        panels[-1].set_xlabel("time a call")
        yield Picture(name, f"Every sample, with its case's median: {'; '.join(facts)}.", figure)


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
        f"One change at a time, at {group.name}. index_select into a reused output runs at "
        f"{indexing.over(reused)} the speed of feats[ids]."
    )
    yield Picture("gather-causes", caption, drawing.time_dots(shown, LOOKS))
    rows = [
        [c.variant, seconds(c.median), seconds(c.percentile(0)), seconds(c.percentile(100))]
        for c in map(group.case, STAGES)
    ]
    yield Table(
        "gather-stages",
        "The asker's function, stage by stage.",
        ["stage", "median", "fastest", "slowest"],
        rows,
    )


def cases(run: Run) -> Parts:
    yield Table(
        "gather-cases",
        "Every case. With under 100 samples, p99 is close to the slowest call.",
        ["group", "variant", "p50", "p99", "samples", "page faults", "speed-up", "copy bandwidth"],
        [
            [
                group.name,
                case.variant,
                seconds(case.median),
                seconds(case.percentile(99)),
                Quantity(len(case.samples["round"])),
                Quantity(case.typical("page_faults")),
                speedup(group, case),
                percent(share_of_bandwidth(run, case)) if case.id in WAYS else "",
            ]
            for group in run.groups("gather")
            for case in group.ranked()
        ],
        folded=True,
    )


PARTS = [distribution, causes, cases]
