"""The files that `convlab why` leaves: a figure of where the time goes, and every row behind it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from convlab_lab import store, units
from convlab_lab.diagnose.why.account import NO_OPERATOR, UNATTRIBUTED, Row
from convlab_lab.diagnose.why.investigation import Diagnosis
from convlab_lab.diagnose.why.printing import MOST_MODULES, MOST_OPERATORS, row_json
from convlab_lab.looks import BLUE, GREY, ORANGE, Look
from convlab_lab.report import charts, drawing, written
from convlab_lab.report.drawing import Legend
from convlab_lab.report.settings import Drawn

WIDTH = 5.0  # inches
LONGEST_NAME = 42  # in characters. Modules' names differ at their ends, so the start is cut
IN_NO_OPERATOR = "in no operator"
LOOKS = {
    "forward": Look(BLUE, "s"),
    IN_NO_OPERATOR: Look(GREY, "s"),
    "backward": Look(ORANGE, "s"),
}


def _rows(title: str, named: list[tuple[str, Row]], seconds: float) -> Iterator[dict[str, Any]]:
    for name, row in named:
        first = IN_NO_OPERATOR if name == UNATTRIBUTED or name.endswith(NO_OPERATOR) else "forward"
        for series, time in ((first, row.forward), ("backward", row.backward)):
            if time or series == first:
                yield {"panel": title, "row": name, "series": series, "percent": 100 * time / seconds}


def _bars(frame: pd.DataFrame, label: str) -> Figure:
    panels, legend = charts.panels_of(frame), Legend(charts.series_of(frame), LOOKS, has_lines=False)
    heights = [rows.row.nunique() for _, rows in panels]
    figure, every = drawing.canvas(1.1 + 0.15 * sum(heights), len(panels), sharex=True, height_ratios=heights)
    for axes, (title, rows) in zip(every, panels, strict=True):
        stacked = {
            "multiple": "stack",
            "hue_order": list(LOOKS)[::-1],
            "shrink": 0.8,
            "linewidth": 0,
            "alpha": 1,
        }
        palette = {name: look.colour for name, look in LOOKS.items()}
        sns.histplot(
            rows, y="row", weights="percent", hue="series", palette=palette, legend=False, ax=axes, **stacked
        )
        totals = rows.groupby("row", sort=False).percent.sum()
        charts.annotate_rows(axes, [f"{total:.1f}%" for total in totals])
        names = [
            name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}" for name in totals.index
        ]
        drawing.name_rows(axes, names)
        axes.set_title(title, loc="left")
        axes.grid(visible=False, axis="y")
    every[-1].set_xlabel(label)
    legend.add_to(figure)
    return figure


def write_profile(diagnosis: Diagnosis, folder: Path) -> None:
    account = diagnosis.account
    every = pd.DataFrame([row_json(row, account.seconds) for row in account.rows])
    written.write_output(folder / "profile.csv", store.to_csv(every))
    shown = [
        *_rows("by operator", account.by_operator(MOST_OPERATORS), account.seconds),
        *_rows("by module and operator", account.by_module(MOST_MODULES), account.seconds),
    ]
    label = f"share of {units.duration(account.seconds)} on {units.plural(diagnosis.threads, 'thread')} (%)"
    chart = charts.Chart(pd.DataFrame(shown), partial(_bars, label=label), f"Bar chart of the {label}.")
    charts.write_output(chart, folder / "profile", Drawn(width=WIDTH))
