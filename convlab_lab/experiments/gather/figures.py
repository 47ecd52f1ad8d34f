"""Figures and tables of the gather experiment."""

import math

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from convlab_lab.analysis.claims import change
from convlab_lab.analysis.run import Run, TimedCase
from convlab_lab.experiments.gather import cases as gather
from convlab_lab.experiments.gather.claims import cause_group
from convlab_lab.experiments.limits.shares import share_of_bandwidth
from convlab_lab.looks import BLUE, GREEN, ORANGE, PINK, PURPLE, SKY, Look
from convlab_lab.report import charts, drawing, frames
from convlab_lab.report.document import (
    Parts,
    Picture,
    Quantity,
    Table,
    pages,
    percent,
    roughly,
    speedup,
    time_of,
)
from convlab_lab.report.frames import KEY, TIME

WAYS = (*gather.ALLOCATING, gather.SELECT_OUT, gather.OURS, gather.OURS_OUT, gather.COPY)
STAGES = (gather.COPY_IDS, gather.INDEXING, gather.STAGE_ROWS, gather.WHOLE)
LOOKS = {
    gather.INDEXING: Look(BLUE),
    gather.SELECT: Look(SKY),
    gather.SELECT_OUT: Look(PURPLE),
    "embedding": Look(PINK),
    "take": Look(ORANGE),
    gather.OURS: Look(GREEN, "D"),
    gather.OURS_OUT: Look(GREEN, "D"),
}


def _sample(case: TimedCase, percent: float) -> Quantity:
    return roughly(case.percentile(percent))


def _draw_samples(frame: pd.DataFrame) -> Figure:
    panels = charts.panels_of(frame)
    heights = [rows[KEY].nunique() for _, rows in panels]
    figure, every = drawing.canvas(0.4 + 0.25 * len(panels) + 0.14 * sum(heights), len(panels), sharex=True)
    for axes, (title, rows) in zip(every, panels, strict=True):
        # Spread by round, as seaborn's own jitter is random.
        rows = rows.assign(y=pd.factorize(rows[KEY])[0] + (rows["round"] % 5 - 2).fillna(0) / 10)
        samples, times = rows[rows["mark"] == "sample"], rows[rows["mark"] == "time"]
        look = {"hue": KEY, "palette": charts.colours(rows, LOOKS), "s": 4, "linewidth": 0, "alpha": 0.7}
        sns.scatterplot(samples, x=TIME.column, y="y", **look, legend=False, ax=axes)
        sns.scatterplot(times, x=TIME.column, y="y", marker="|", color="black", s=50, linewidth=1, ax=axes)
        drawing.name_rows(axes, [drawing.wrapped(name, 30, 1) for name in times.series])
        axes.set(title=title, xlabel="")
    drawing.log_scale(every[-1].xaxis, TIME.tick, 4.5 * drawing.room())
    every[-1].set_xlabel(TIME.label, visible=True)
    return figure


def distribution(run: Run) -> Parts:
    for name, groups in pages("gather-distribution", [g for g in run.groups("gather") if g.ranked()], 4):
        rows, facts = [], []
        for group in groups:
            cases = [case for case in group.listed() if case.ok and case.id in WAYS]
            for case in cases:
                which = {"panel": group.name, **frames.named(case)}
                rows.append(which | {"mark": "time", "round": math.nan, TIME.column: case.seconds})
                rows += [
                    which | {"mark": "sample", "round": index, TIME.column: seconds}
                    for index, seconds in zip(case.samples["round"], case.samples["seconds"], strict=True)
                ]
            if ways := sorted((c for c in cases if c.id != gather.COPY), key=lambda case: case.seconds):
                facts.append(
                    f"With {group.name}, the variants take from {ways[0].time} ({ways[0].name}) to "
                    f"{ways[-1].time} ({ways[-1].name})."
                )
        caption = (
            "Each dot is a sample, and the bar marks the time that is reported for its case. "
            f"{' '.join(facts)}"
        )
        alt = "Strip plot of the time of every sample, for each way of looking up rows."
        if rows:
            yield Picture(name, caption, charts.Chart(pd.DataFrame(rows), _draw_samples, alt))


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
        f"One thing is changed at a time, with {group.name}. Replacing feats[ids] with index_select into a "
        f"reused output changes the time from {change(indexing, reused)}."
    )
    yield Picture("gather-causes", caption, charts.time_dots(shown, LOOKS))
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
        "Every case. With fewer than 100 samples, the 99th percentile (p99) is close to the slowest call.",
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
