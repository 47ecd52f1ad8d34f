"""The harness's own error rates."""

from convlab_lab import units
from convlab_lab.analysis.run import Run
from convlab_lab.experiments.calibrate.gate_rates import gate_rates
from convlab_lab.experiments.calibrate.rates import LEAST_CAUGHT, MOST_FALSE_ALARMS, calibrations
from convlab_lab.report import drawing
from convlab_lab.report.document import Parts, Picture, Quantity, Table


def rates(run: Run) -> Parts:
    found = calibrations(run)
    yield Table(
        "calibration",
        f"At most {MOST_FALSE_ALARMS:.0%} of identical kernels may be called different, and at least "
        f"{LEAST_CAUGHT:.0%} of those with 10% more work must be caught.",
        ["threads", "called different", "caught", "result"],
        [
            [
                Quantity(c.threads),
                f"{c.false_alarms} of {len(c.same)}",
                f"{c.caught} of {len(c.more)}",
                c.verdict,
            ]
            for c in found
        ],
    )
    figure, panels = drawing.canvas(0.7 + 1.2 * len(found), len(found), sharex=True)
    for axes, calibration in zip(panels, found, strict=True):
        for name, ratios, colour in (
            ("the same kernel", calibration.same, drawing.GREY),
            ("10% more work", calibration.more, drawing.RED),
        ):
            points = dict(enumerate(sorted(ratios, key=lambda ratio: ratio.value), 1))
            drawing.curve(
                axes, name, points, color=colour, marker="o", linestyle="none", markersize=1.5, elinewidth=0.4
            )
        axes.axhline(1, color="black", linewidth=0.6)
        axes.set(title=units.plural(calibration.threads, "thread"), ylabel="time ratio")
    panels[-1].set_xlabel("comparison, by measured ratio")
    drawing.legend(figure)
    yield Picture(
        "calibration", " ".join(f"On {units.plural(c.threads, 'thread')}: {c}." for c in found), figure
    )


PARTS = [rates, gate_rates]
