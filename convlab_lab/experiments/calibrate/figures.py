"""The harness's own error rates."""

from functools import partial

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from convlab_lab import units
from convlab_lab.analysis.run import Run
from convlab_lab.experiments.calibrate.gate_rates import gate_rates
from convlab_lab.experiments.calibrate.rates import LEAST_CAUGHT, MOST_FALSE_ALARMS, calibrations
from convlab_lab.looks import GREY, RED, Look
from convlab_lab.report import charts, drawing
from convlab_lab.report.document import Parts, Picture, Quantity, Table
from convlab_lab.report.drawing import Legend
from convlab_lab.report.frames import Measure

RATIO = Measure("time", "ratio", "time ratio")
SAME, MORE = "the same kernel", "10% more work"
LOOKS = {SAME: Look(GREY), MORE: Look(RED)}


def _draw(frame: pd.DataFrame) -> Figure:
    panels, legend = charts.panels_of(frame), Legend(charts.series_of(frame), LOOKS, has_lines=False)
    figure, every = drawing.canvas(0.5 + 1.2 * len(panels) + legend.height, len(panels), sharex=True)
    for axes, (title, rows) in zip(every, panels, strict=True):
        sns.scatterplot(
            rows, x="rank", y=RATIO.column, **charts.by_series(rows, LOOKS), s=3, linewidth=0, ax=axes
        )
        charts.intervals(partial(axes.vlines, alpha=0.4), rows, "rank", RATIO, LOOKS)
        axes.axhline(1, color="black", linewidth=0.6)
        axes.set(title=title, xlabel="", ylabel=RATIO.label)
    every[-1].set_xlabel("comparisons, sorted by measured ratio", visible=True)
    legend.add_to(figure)
    return figure


def rates(run: Run) -> Parts:
    found = calibrations(run)
    yield Table(
        "calibration",
        "How often the timing gets a known answer wrong. To pass, it may find a difference in at most "
        f"{MOST_FALSE_ALARMS:.0%} of the pairs of identical kernels. It must also detect the slowdown in at "
        f"least {LEAST_CAUGHT:.0%} of the pairs in which one kernel does 10% more work.",
        ["threads", "identical pairs", "called different", "pairs with more work", "caught", "result"],
        [
            [
                Quantity(c.threads),
                *map(Quantity, (len(c.same), c.false_alarms, len(c.more), c.caught)),
                c.verdict,
            ]
            for c in found
        ],
    )
    frame = pd.DataFrame(
        {"panel": units.plural(c.threads, "thread"), "series": name, "rank": rank, **RATIO.of(ratio)}
        for c in found
        for name, ratios in ((SAME, c.same), (MORE, c.more))
        for rank, ratio in enumerate(sorted(ratios, key=lambda ratio: ratio.value), 1)
    )
    caption = " ".join(f"On {units.plural(c.threads, 'thread')}: {c}." for c in found)
    alt = f"Dot plot of each comparison's time ratio and interval, for {SAME} and for {MORE}."
    yield Picture("calibration", caption, charts.Chart(frame, _draw, alt))


PARTS = [rates, gate_rates]
