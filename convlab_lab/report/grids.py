"""Figures that are grids of named rows and columns, with a text in each cell."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure

from convlab_lab.looks import Looks
from convlab_lab.report import drawing
from convlab_lab.report.charts import Chart, Rows, colours
from convlab_lab.report.drawing import LINE
from convlab_lab.report.frames import KEY, TIME

UNCLEAR = "*"  # after a winner whose lead is within the noise


def _spread(frame: pd.DataFrame, values: Any) -> pd.DataFrame:
    """One value for each of the frame's rows, as a grid in their order."""
    grid = frame.assign(cell=values).pivot_table("cell", "row", "column", "first", sort=False, dropna=False)
    return grid.reindex(index=frame.row.unique(), columns=frame.column.unique())


def _heat_map(axes: Axes, grid: pd.DataFrame, texts: pd.DataFrame, **colouring: Any) -> None:
    options = {"cbar": False, "xticklabels": False, "yticklabels": False, "linewidths": 0.8}
    lettering = {"fontsize": "small", "in_layout": False}
    sns.heatmap(grid, annot=texts.fillna(""), fmt="", annot_kws=lettering, **options, **colouring, ax=axes)
    axes.set(xlabel="", ylabel="")
    axes.grid(False)


def _name(axes: Axes, rows: Sequence[str], columns: Sequence[str]) -> None:
    axes.set_yticks([place + 0.5 for place in range(len(rows))], rows)
    axes.set_xticks([place + 0.5 for place in range(len(columns))], columns)


def _split(names: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The parts between commas that all of the names have, and what is left of each."""
    parts = [name.split(", ") for name in names]
    shared = [part for part in parts[0] if all(part in own for own in parts)]
    return shared, [[part for part in own if part not in shared] for own in parts]


def _headings(title: str, frame: pd.DataFrame) -> tuple[str, list[str], list[str]]:
    """A panel's title, rows and columns. What all of its columns share goes into the title."""
    shared, columns = _split(list(frame.column.unique()))
    return (
        drawing.wrapped(", ".join(filter(None, [title, *shared])), 44),
        [drawing.wrapped(row, 25) for row in frame.row.unique()],
        ["\n".join(drawing.wrapped(part, 46 / len(columns)) for part in parts) for parts in columns],
    )


def _draw_times(frame: pd.DataFrame, title: str, spans: dict[str, tuple[float, float]]) -> Figure:
    panels = [rows for _, rows in frame.groupby(["panel", "block"], sort=False)]
    headings = [_headings(rows.panel.iloc[0], rows) for rows in panels]
    heights = [len(rows) * (0.85 * LINE * drawing.line_count(rows) + 0.045) for _, rows, _ in headings]
    above = sum(drawing.line_count([name]) + drawing.line_count(columns) + 1 for name, _, columns in headings)
    figure, every = drawing.canvas(
        0.4 + sum(heights) + 0.87 * LINE * above, len(panels), height_ratios=heights
    )
    for axes, rows, (name, row_names, column_names) in zip(every, panels, headings, strict=True):
        least, most = spans[rows.group_id.iloc[0]]
        norm = LogNorm(least, max(most, 2 * least))  # so that noise does not take the whole scale
        texts = _spread(rows, [time + note for time, note in zip(TIME.texts(rows), rows.note, strict=True)])
        grid = _spread(rows, rows[TIME.column].fillna(least / 2))  # a build with no time is under the scale
        palette = sns.color_palette("YlGnBu", as_cmap=True).with_extremes(under="0.9")
        _heat_map(axes, grid, texts, norm=norm, cmap=palette)
        _name(axes, row_names, column_names)
        axes.tick_params(labelsize="small", labelbottom=False, labeltop=True, pad=2)
        axes.set_title(name, loc="left", fontsize="small", fontweight="bold", pad=3)
    figure.suptitle("\n".join(drawing.wrapped(line, 56) for line in title.splitlines()), fontsize="medium")
    return figure


def times(rows: Rows, title: str, spans: dict[str, tuple[float, float]]) -> Chart:
    """Heat maps of times, one for each panel and block. `spans` has the range of each group's colours."""
    frame = pd.DataFrame(rows)
    alt = f"Heat maps of the time per call of {len(frame)} builds, with darker cells for slower ones."
    return Chart(frame, partial(_draw_times, title=title, spans=spans), alt, is_grid=True)


def _draw_winners(frame: pd.DataFrame, looks: Looks, labels: tuple[str, str]) -> Figure:
    rows = [drawing.wrapped(row, 16) for row in frame.row.unique()]
    width = (50 - min(16, max(map(len, rows)))) / frame.column.nunique()
    columns = [drawing.wrapped(column, width) for column in frame.column.unique()]
    texts = [
        f"{drawing.wrapped(name + UNCLEAR * (not is_clear), 1.15 * width)}\n{time}"
        for name, is_clear, time in zip(frame.series, frame.clear_lead, TIME.texts(frame), strict=True)
    ]
    each = LINE * max(drawing.line_count(texts), drawing.line_count(rows)) + 0.06
    figure, [axes] = drawing.canvas(0.35 + LINE * drawing.line_count(columns) + each * len(rows))
    tints = [sns.set_hls_values(colour, l=0.85) for colour in colours(frame, looks).values()]
    grid = _spread(frame, pd.factorize(frame[KEY])[0])
    _heat_map(axes, grid, _spread(frame, texts), cmap=ListedColormap(tints), vmin=-0.5, vmax=len(tints) - 0.5)
    _name(axes, rows, columns)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    return figure


def winners(rows: Rows, looks: Looks, across: str, down: str = "") -> Chart:
    """The fastest variant in each cell. Each row says whether it has a `clear_lead`."""
    alt = "Grid with the fastest variant and its time per call in each cell."
    draw = partial(_draw_winners, looks=looks, labels=(across, down))
    return Chart(pd.DataFrame(rows), draw, alt, is_grid=True)
