"""The kinds of figure that several experiments share. Each is a tidy frame, and how seaborn draws it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from convlab_lab.analysis.run import TimedCase
from convlab_lab.looks import Look, Looks
from convlab_lab.report import drawing, frames, written
from convlab_lab.report.drawing import LINE, Legend
from convlab_lab.report.frames import KEY, TIME, Measure
from convlab_lab.report.settings import Drawn

Rows = Iterable[dict[str, Any]]
DODGE = 0.6  # of a row's height, over which its series are spread


@dataclass(frozen=True)
class Chart:
    """`draw` gets the frame once the config's `series` have filtered it and its `labels` have renamed it."""

    frame: pd.DataFrame
    draw: Callable[[pd.DataFrame], Figure]
    alt: str  # for someone who cannot see it
    usual: Collection[str] = ()  # the series to draw unless the config names some. By default, all
    is_grid: bool = False  # whether the config's series are its rows and columns

    def showing(self, usual: Collection[str]) -> "Chart":
        return replace(self, usual=usual)


def panels_of(frame: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    if "panel" not in frame:
        return [("", frame)]
    return [(str(title), rows) for title, rows in frame.groupby("panel", sort=False)]


def series_of(frame: pd.DataFrame) -> dict[str, str]:
    """Each series' name, by its key."""
    return dict(zip(frame[KEY], frame.series, strict=True))


def colours(frame: pd.DataFrame, looks: Looks) -> dict[str, str]:
    return {key: looks.get(key, Look()).colour for key in frame[KEY].unique()}


def by_series(frame: pd.DataFrame, looks: Looks) -> dict[str, Any]:
    """The arguments that have seaborn draw each series in its own colour and marker."""
    markers = {key: looks.get(key, Look()).marker for key in frame[KEY].unique()}
    return {"hue": KEY, "style": KEY, "palette": colours(frame, looks), "markers": markers, "legend": False}


def intervals(draw: Callable[..., Any], frame: pd.DataFrame, at: str, measure: Measure, looks: Looks) -> None:
    """`draw` is the axes' hlines or vlines. The intervals are ours, so seaborn is never asked for any."""
    draw(frame[at], *measure.ends(frame), colors=list(frame[KEY].map(colours(frame, looks))), linewidth=0.7)


def annotate_rows(axes: Axes, texts: Sequence[str]) -> None:
    for row, text in enumerate(texts):
        axes.text(1.02, row, text, transform=axes.get_yaxis_transform(), va="center")


def _lines_a_row(labels: Sequence[str]) -> float:
    """The height that keeps each label clear of the next."""
    counts = [1, *(label.count("\n") + 1 for label in labels), 1]
    return max(above + below for above, below in pairwise(counts)) / 2


def draw_dots(frame: pd.DataFrame, measure: Measure, looks: Looks) -> Figure:
    """With a `row` column, each row has a dot for every series. Otherwise each series is a row."""
    shares_rows, series = "row" in frame, series_of(frame)
    shifts = {key: DODGE * ((index + 0.5) / len(series) - 0.5) for index, key in enumerate(series)}
    legend = Legend(series if shares_rows else {}, looks, has_lines=False)
    panels = panels_of(frame.assign(row=frame.get("row", frame[KEY])))
    titles = [drawing.wrapped(title, 56 if len(panels) == 1 else 40) for title, _ in panels]
    labels = [
        [drawing.wrapped(row if shares_rows else series[row], 30) for row in rows.row.unique()]
        for _, rows in panels
    ]
    lines = max(*map(_lines_a_row, labels), 0.4 * len(series) * shares_rows)
    heights = [len(names) * (LINE * lines + 0.035) for names in labels]
    height = 0.45 + sum(heights) + len(panels) * (0.1 + LINE * drawing.line_count(titles)) + legend.height
    figure, every = drawing.canvas(height, len(panels), sharex=True, height_ratios=heights)
    for axes, (_, rows), title, names in zip(every, panels, titles, labels, strict=True):
        rows = rows.assign(y=pd.factorize(rows.row)[0] + rows[KEY].map(shifts) * shares_rows)
        intervals(axes.hlines, rows, "y", measure, looks)
        sns.scatterplot(
            rows, x=measure.column, y="y", **by_series(rows, looks), linewidth=0, zorder=3, ax=axes
        )
        if measure.unit == "ratio":
            axes.axvline(1, color="black", linewidth=0.6)
        if not shares_rows:
            annotate_rows(axes, measure.texts(rows))
        drawing.name_rows(axes, names)
        axes.set_xlabel("")
        if len(panels) > 1:
            axes.set_title(title, loc="right" if len(title) > 24 * drawing.room() else "center")
        elif title:
            figure.suptitle(title, fontsize="medium")
    longest = max(len(line) for names in labels for name in names for line in name.splitlines() or [""])
    ticks = (54 * drawing.room() - longest) / (8 if measure.unit == "s" else 6)  # as many as fit beside them
    drawing.log_scale(every[-1].xaxis, measure.tick, min(ticks, 6 * drawing.room()))
    every[-1].set_xlabel(measure.label, visible=True)
    legend.add_to(figure)
    return figure


def dots(rows: Rows, measure: Measure, looks: Looks) -> Chart:
    """Values along named rows, with their intervals."""
    frame = pd.DataFrame(rows)
    names = frame.get("row", frame.get("series", pd.Series()))
    alt = f"Dot plot of the {measure.label}, with intervals, for: {'; '.join(dict.fromkeys(names))}."
    return Chart(frame, partial(draw_dots, measure=measure, looks=looks), alt)


def time_dots(cases: Sequence[TimedCase], looks: Looks | None = None, title: str = "") -> Chart:
    """A row a case: its time and interval."""
    chart = dots((frames.timed(case, panel=title) for case in cases), TIME, looks or {})
    return replace(
        chart, alt=f"Dot plot of the time per call: {'; '.join(f'{c.name}, {c.time}' for c in cases)}."
    )


@dataclass(frozen=True)
class Scale:
    """A variable that the config sets, on a logarithmic x axis."""

    column: str
    label: str
    tick: Callable[[float], str] | None = None  # for round values. By default, each value has a tick


def draw_lines(frame: pd.DataFrame, x: Scale, measure: Measure, looks: Looks, stacked: bool) -> Figure:
    panels, legend = panels_of(frame), Legend(series_of(frame), looks, has_lines=True)
    columns = 1 if stacked else min(len(panels), 2 if drawing.room() < 1.7 else 4)
    count = -(-len(panels) // columns)
    titles = [drawing.wrapped(title, 46 / columns) for title, _ in panels]
    each = (2 if len(panels) == 1 else 1.05) + LINE * drawing.line_count(titles) + 0.15 * (not stacked)
    figure, every = drawing.canvas(0.45 + count * each + legend.height, count, columns, sharex=stacked)
    for axes, (_, rows), title in zip(every, panels, titles, strict=False):
        dashes = {key: (1, 1.5) if looks.get(key, Look()).is_dotted else "" for key in rows[KEY].unique()}
        options = by_series(rows, looks) | {"dashes": dashes, "markeredgewidth": 0, "estimator": None}
        sns.lineplot(rows, x=x.column, y=measure.column, **options, ax=axes)
        intervals(axes.vlines, rows, x.column, measure, looks)
        drawing.log_scale(axes.yaxis, measure.tick, 7 if len(panels) == 1 else 5)
        longest = max(len(f"{value:,g}") for value in rows[x.column])
        most = 42 * drawing.room() / columns / (4 if x.tick else longest + 2.5)
        drawing.log_scale(axes.xaxis, x.tick or "{:,g}".format, most, () if x.tick else rows[x.column])
        axes.set(title=title, xlabel="", ylabel="")
    for axes in every[len(panels) - columns : len(panels)]:
        axes.set_xlabel(x.label, visible=True)
    for unused in every[len(panels) :]:
        unused.set_visible(False)
    figure.supylabel(measure.label)
    legend.add_to(figure)
    return figure


def lines(rows: Rows, x: Scale, looks: Looks, measure: Measure = TIME, stacked: bool = False) -> Chart:
    """A line a series, in panels that are side by side or `stacked`."""
    frame = pd.DataFrame(rows)
    series = "; ".join(dict.fromkeys(frame.get("series", ())))
    alt = f"Line chart of the {measure.label} against {x.label}, for: {series}."
    return Chart(frame, partial(draw_lines, x=x, measure=measure, looks=looks, stacked=stacked), alt)


def write_output(chart: Chart, stem: Path, drawn: Drawn | None = None) -> None:
    """A figure in the folder that a command's --out names."""
    for suffix in drawing.UNDATED:
        written.make_room(Path(f"{stem}.{suffix}"))
    with drawing.figure_style(drawn):
        drawing.save(chart.draw(frames.relabelled(chart.frame, {})), stem)
