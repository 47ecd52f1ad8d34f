"""Figures and tables of the algorithms experiment."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from convlab_lab import units
from convlab_lab.analysis import trust
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase, TimedGroup
from convlab_lab.convolution.cases import FFT_PYTHON, OURS, TORCH
from convlab_lab.convolution.looks import convolution_looks, users_kernels
from convlab_lab.convolution.names import square
from convlab_lab.experiments.algorithms.cases import FORCED, REORDERED, TEXTBOOK
from convlab_lab.experiments.limits import shares as limits
from convlab_lab.files import fingerprint, slug
from convlab_lab.looks import BROWN, GREY, ORANGE, PURPLE, Look, Looks
from convlab_lab.report import charts, drawing, frames, grids
from convlab_lab.report.document import (
    Parts,
    Picture,
    Quantity,
    Table,
    roughly,
    speedup,
    time_of,
)
from convlab_lab.report.drawing import Legend
from convlab_lab.report.frames import KEY, Measure
from convlab_lab.stats import Interval

KERNEL = charts.Scale("kernel_px", "kernel width in pixels")
RATE = Measure("rate", "gflop_per_s", "GFLOP/s", "{:g}".format)
INTENSITY, LIMIT = "flop_per_byte", "machine's limit"
CROSSING = (TORCH, REORDERED, FFT_PYTHON, OURS)  # the others lie on top of these, and would hide them


def _looks(run: Run) -> Looks:
    colours = (BROWN, PURPLE, "black")
    return convolution_looks(run.config) | {
        TEXTBOOK: Look(GREY, "X"),
        REORDERED: Look(ORANGE, "P"),
        LIMIT: Look("black", ""),
        **{id: Look(c, m, True) for id, c, m in zip(FORCED.values(), colours, "<>*", strict=True)},
    }


def _winners(groups: list[TimedGroup], among: Collection[str]) -> str:
    sizes: dict[str, list[str]] = {}
    for group in groups:
        if ranked := [case for case in group.ranked() if case.id in among]:
            name = ranked[0].name if trust.leads(ranked) else "no clear winner"
            sizes.setdefault(name, []).append(square(group.parameters["kernel"]))
    return "; ".join(f"{name} at {units.listing(kernels)}" for name, kernels in sizes.items())


def _stops(groups: list[TimedGroup], among: Collection[str]) -> str:
    """For each series that lacks points, the first of those and its reason."""
    missing = [
        case for group in reversed(groups) for case in group.listed() if case.id in among and not case.ok
    ]
    return "".join(
        f" {case.name} has no time at {square(case.parameters['kernel'])} ({case.status}: {case.reason})."
        for case in {case.id: case for case in missing}.values()
    )


def _sweeps(run: Run, name: str) -> Iterator[tuple[str, str, list[TimedGroup], charts.Chart]]:
    """For each number of channels: a figure's name, what was timed, its groups and all of their times."""
    every = [group for group in run.groups("algorithms", part="sweep") if group.ranked()]
    for index, channels in enumerate(sorted({group.parameters["channels"] for group in every})):
        groups = sorted(
            (g for g in every if g.parameters["channels"] == channels), key=lambda g: g.parameters["kernel"]
        )
        rows = [frames.timed(c, kernel_px=g.parameters["kernel"]) for g in groups for c in g.listed() if c.ok]
        image = f"a {square(groups[0].parameters['input'][-1])} image of {units.plural(channels, 'channel')}"
        yield f"{name}-c{channels}" if index else name, image, groups, charts.lines(rows, KERNEL, _looks(run))


def crossover(run: Run) -> Parts:
    for name, image, groups, chart in _sweeps(run, "algorithms-crossover"):
        rivals = {case.id for group in groups for case in group.listed()} - set(FORCED.values())
        best = [case.id for g in groups for case in [c for c in g.ranked() if c.id in rivals][:1]]
        shown = [*CROSSING, *users_kernels(run.config), *best]
        caption = (
            f"The fastest variant at each kernel size, on {image} and one thread: "
            f"{_winners(groups, rivals)}.{_stops(groups, shown)} The table of cases also has the variants "
            "that are not drawn."
        )
        yield Picture(name, caption, chart.showing(shown))


def choice(run: Run) -> Parts:
    for name, image, groups, chart in _sweeps(run, "algorithms-choice"):
        if winners := _winners(groups, FORCED.values()):
            shown = [OURS, *FORCED.values()]
            caption = (
                "convlab chooses its algorithm from the shape. Each dotted line shows its time when one "
                f"algorithm is forced. The fastest forced algorithm on {image}: {winners}. Winograd is timed "
                f"only at 3×3.{_stops(groups, shown)}"
            )
            yield Picture(name, caption, chart.showing(shown))


def _draw_roofline(frame: pd.DataFrame, looks: Looks) -> Figure:
    legend = Legend(charts.series_of(frame), looks, has_lines=False)
    figure, [axes] = drawing.canvas(2.2 + legend.height)
    limit, points = frame[frame[KEY] == LIMIT], frame[frame[KEY] != LIMIT]
    sns.lineplot(limit, x=INTENSITY, y=RATE.column, color="black", estimator=None, ax=axes)
    if len(points):
        sns.scatterplot(
            points, x=INTENSITY, y=RATE.column, **charts.by_series(points, looks), linewidth=0, ax=axes
        )
        charts.intervals(axes.vlines, points, INTENSITY, RATE, looks)
    for axis in (axes.xaxis, axes.yaxis):
        drawing.log_scale(axis, "{:,g}".format)
    axes.set(xlabel="FLOP per byte moved", ylabel=RATE.label)
    legend.add_to(figure)
    return figure


def roofline(run: Run) -> Parts:
    peak, bandwidth = limits.fma_peak(run), limits.bandwidth(run)
    if math.isnan(peak * bandwidth):
        raise NotMeasured("the machine's limits were not measured")
    # Only direct algorithms do the operations that are counted.
    variants = (TORCH, REORDERED, FORCED["direct"])
    cases = [c for g in run.groups("algorithms", part="sweep") for c in g.ranked() if c.id in variants]
    cases = [case for case in cases if not math.isnan(limits.share_of_peak(run, case))]
    if not cases:
        return
    rows = [
        {**frames.named(c), "shape": c.timed_in.name, INTENSITY: c.flops / c.bytes, **RATE.of(_gflops(c))}
        for c in cases
    ]
    intensities, ridge = [case.flops / case.bytes for case in cases], peak / bandwidth
    rows += [
        dict.fromkeys(frames.SERIES, LIMIT) | {INTENSITY: x, RATE.column: min(peak, x * bandwidth) / 1e9}
        for x in (min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2)
    ]
    best = {case.id: case for case in sorted(cases, key=lambda case: case.flops / case.seconds)}
    shares = units.listing(
        f"{limits.share_of_peak(run, case):.0%} for {case.name} ({case.timed_in.name})"
        for case in best.values()
    )
    caption = (
        f"One core peaks at {peak / 1000000000.0:.0f} GFLOP/s and copies {bandwidth / 1000000000.0:.1f} "
        f"GB/s. Among the shapes drawn, the highest share of that peak is {shares}. The bytes counted are "
        "those of the input, weights and output. A point can lie above the sloping bandwidth limit if its "
        "data stays in a cache."
    )
    alt = (
        "Scatter plot of GFLOP/s against FLOP per byte for the direct algorithms, under the machine's limit."
    )
    draw = partial(_draw_roofline, looks=_looks(run))
    yield Picture("algorithms-roofline", caption, charts.Chart(pd.DataFrame(rows), draw, alt))


def winner_map(run: Run) -> Parts:
    groups = [group for group in run.groups("algorithms", part="map") if group.ranked()]
    if not groups:
        return
    groups.sort(key=lambda group: (-group.parameters["channels"], group.parameters["kernel"]))
    rows = [
        frames.timed(g.ranked()[0], row=str(g.parameters["channels"]), column=str(g.parameters["kernel"]))
        | {"clear_lead": trust.leads(g.ranked())}
        for g in groups
    ]
    wins = Counter(row["series"] for row in rows)
    caption = (
        f"Of {units.plural(len(groups), 'shape')} with a {square(groups[0].parameters['input'][-1])} image, "
        f"the fastest is {units.listing((f'{name} in {count}' for name, count in wins.most_common()))}. A "
        "star marks a shape where no variant was clearly fastest."
    )
    yield Picture("algorithms-map", caption, grids.winners(rows, _looks(run), KERNEL.label, "channels"))


def _gflops(case: TimedCase) -> Interval:
    return case.interval.inverse().scaled(case.flops / 1e9)


def picture_name(prefix: str, name: str) -> str:
    return f"{prefix}-{name}" if slug(name) == name else f"{prefix}-{slug(name)}-{fingerprint(name)[:6]}"


def workloads(run: Run) -> Parts:
    for group in run.find("algorithms", part="workload"):
        if ranked := group.ranked():
            name, best = group.parameters["name_given"], ranked[0]
            caption = (
                f"On {group.name}, {best.name} is fastest at {best.time}, which is {speedup(group, best)} "
                f"the speed of {best.baseline}."
            )
            if not trust.leads(ranked):
                caption += " It is not clearly faster than the next variant."
            yield Picture(
                picture_name("algorithms-workload", name),
                caption,
                charts.time_dots(ranked, _looks(run), group.name),
            )


def _ran(case: TimedCase) -> str:
    return str(case.parameters.get("backend") or case.parameters.get("algorithm") or "")


def _rate(run: Run, case: TimedCase) -> str:
    rate = _gflops(case)
    is_direct = not math.isnan(limits.share_of_peak(run, case))
    return Quantity(rate.value, lambda value: units.measured(value, rate.margin)) if is_direct else ""


def cases(run: Run) -> Parts:
    yield Table(
        "algorithms-cases",
        "Every case. GFLOP/s and the share of the FMA peak are given only where the direct sum was computed.",
        [
            "group",
            "variant",
            "ran",
            "time",
            "first call",
            "baseline",
            "speed-up",
            "GFLOP/s",
            "FMA peak",
            "peak memory",
            "error",
        ],
        [
            [
                group.name,
                case.variant,
                _ran(case),
                time_of(case),
                roughly(case.first_call_s),
                case.baseline,
                speedup(group, case),
                _rate(run, case),
                limits.peak_cell(run, case),
                Quantity(case.peak_bytes, units.size, "bytes"),
                Quantity(case.error, "{:.1e}".format),
            ]
            for group in run.groups("algorithms")
            for case in group.ranked()
        ],
        folded=True,
    )


PARTS = [crossover, choice, roofline, winner_map, workloads, cases]
