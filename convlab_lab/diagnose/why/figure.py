"""The files that `convlab why` leaves: a figure of where the time goes, and every row behind it."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from convlab_lab import store, units
from convlab_lab.diagnose.why.account import NO_OPERATOR, UNATTRIBUTED, Row
from convlab_lab.diagnose.why.investigation import Diagnosis
from convlab_lab.diagnose.why.printing import MOST_MODULES, MOST_OPERATORS, row_json
from convlab_lab.report import drawing, written
from convlab_lab.report.settings import Drawn

WIDTH = 5.0  # inches
LONGEST_NAME = 42  # in characters. Modules' names differ at their ends, so the start is cut


def _bars(axes: Axes, title: str, rows: list[tuple[str, Row]], diagnosis: Diagnosis) -> None:
    for place, (name, row) in enumerate(rows):
        forward, backward = (100 * time / diagnosis.account.seconds for time in (row.forward, row.backward))
        if name == UNATTRIBUTED or name.endswith(NO_OPERATOR):
            axes.barh(place, forward, color=drawing.GREY, label="in no operator")
        else:
            axes.barh(place, forward, color=drawing.BLUE, label="forward")
        if backward:
            axes.barh(place, backward, left=forward, color=drawing.ORANGE, label="backward")
        axes.text(
            1.02, place, f"{forward + backward:.1f}%", transform=axes.get_yaxis_transform(), va="center"
        )
    names = [name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}" for name, _ in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_title(title, loc="left")
    axes.grid(visible=False, axis="y")


def write_profile(diagnosis: Diagnosis, folder: Path) -> None:
    account = diagnosis.account
    rows = pd.DataFrame([row_json(row, account.seconds) for row in account.rows])
    written.write_output(folder / "profile.csv", store.to_csv(rows))
    panels = {
        "by operator": account.by_operator(MOST_OPERATORS),
        "by module and operator": account.by_module(MOST_MODULES),
    }
    heights = [len(rows) for rows in panels.values()]
    with drawing.figure_style(Drawn(width=WIDTH)):
        figure, every = drawing.canvas(1.1 + 0.15 * sum(heights), 2, sharex=True, height_ratios=heights)
        for axes, (title, named) in zip(every, panels.items(), strict=True):
            _bars(axes, title, named, diagnosis)
        threads = units.plural(diagnosis.threads, "thread")
        every[-1].set_xlabel(f"share of {units.duration(account.seconds)} on {threads} (%)")
        drawing.legend(figure, 3)
        drawing.save_output(figure, folder / "profile")
