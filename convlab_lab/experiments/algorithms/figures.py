"""Figures and tables of the algorithms experiment."""

import math

import numpy as np
from matplotlib.patches import Rectangle

from convlab_lab import units
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase, TimedGroup
from convlab_lab.convolution.cases import TORCH
from convlab_lab.convolution.names import square
from convlab_lab.experiments.algorithms.cases import FORCED, REORDERED, TEXTBOOK
from convlab_lab.experiments.limits import shares as limits
from convlab_lab.files import fingerprint, slug
from convlab_lab.report import drawing
from convlab_lab.report.document import Parts, Picture, Quantity, Table, speedup, time_of

LOOKS = drawing.LOOKS | {
    TEXTBOOK: (drawing.GREY, "X"),
    REORDERED: (drawing.ORANGE, "P"),
    **{id: (drawing.GREEN, marker) for id, marker in zip(FORCED.values(), "<>*", strict=True)},
}


def _winners(groups: list[TimedGroup]) -> str:
    sizes: dict[str, list[str]] = {}
    for group in groups:
        if ranked := [case for case in group.ranked() if case.id not in FORCED.values()]:
            sizes.setdefault(ranked[0].variant, []).append(square(group.parameters["kernel"]))
    return "; ".join(f"{variant} at {units.listing(kernels)}" for variant, kernels in sizes.items())


def crossover(run: Run) -> Parts:
    every = run.groups("algorithms", part="sweep")
    for index, channels in enumerate(sorted({group.parameters["channels"] for group in every})):
        groups = sorted(
            (g for g in every if g.parameters["channels"] == channels), key=lambda g: g.parameters["kernel"]
        )
        figure, [axes] = drawing.canvas(3.4)
        for id, name in {case.id: case.variant for group in groups for case in group.listed()}.items():
            points = {g.parameters["kernel"]: c.interval for g in groups for c in g.ranked() if c.id == id}
            forced = {"linestyle": ":", "markerfacecolor": "none"} if id in FORCED.values() else {}
            drawing.curve(axes, name, points, id, **drawing.look(id, LOOKS), **forced)
        drawing.log_scale(axes.yaxis)
        drawing.log_ticks(axes, [group.parameters["kernel"] for group in groups])
        axes.set(xlabel="kernel size (pixels a side)", ylabel="time a call")
        drawing.legend(figure)
        caption = (
            f"On a {square(groups[0].parameters['input'][-1])} image of {units.plural(channels, 'channel')} "
            f"and one thread, the fastest is {_winners(groups)}. Dotted lines force convlab to use one "
            "algorithm. A missing point was skipped or failed, and the last table says why."
        )
        yield Picture(
            f"algorithms-crossover-c{channels}" if index else "algorithms-crossover", caption, figure
        )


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
    figure, [axes] = drawing.canvas(2.6)
    intensities = [case.flops / case.bytes for case in cases]
    ridge = peak / bandwidth
    grid = np.array([min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2])
    axes.plot(grid, np.minimum(peak, grid * bandwidth) / 1e9, color="black", label="machine's limit")
    for intensity in grid:
        drawing.record(
            axes, "machine's limit", None, x=intensity, value=min(peak, intensity * bandwidth) / 1e9
        )
    for id, name in {case.id: case.variant for case in cases}.items():
        own = [case for case in cases if case.id == id]
        rates = {c.flops / c.bytes: c.interval.inverse().scaled(c.flops / 1e9) for c in own}
        drawing.curve(axes, name, rates, id, **drawing.look(id, LOOKS), linestyle="none")
    for axis in (axes.xaxis, axes.yaxis):
        drawing.log_scale(axis, lambda value: f"{value:g}")
    axes.set(xlabel="FLOP a byte of input, weights and output", ylabel="GFLOP/s")
    drawing.legend(figure)
    best = {c.variant: limits.share_of_peak(run, c) for c in sorted(cases, key=lambda c: c.flops / c.seconds)}
    shares = units.listing(f"{share:.0%} for {variant}" for variant, share in best.items())
    caption = (
        f"One core peaks at {peak / 1e9:.0f} GFLOP/s and copies {bandwidth / 1e9:.1f} GB/s. The highest "
        f"share of that peak is {shares}. Data that stays in a cache can pass the sloping limit."
    )
    yield Picture("algorithms-roofline", caption, figure)


def winner_map(run: Run) -> Parts:
    groups = [group for group in run.groups("algorithms", part="map") if group.ranked()]
    if not groups:
        return
    kernels, channels = (
        sorted({group.parameters[key] for group in groups}) for key in ("kernel", "channels")
    )
    figure, [axes] = drawing.canvas(0.6 + 0.45 * len(channels))
    wins: dict[str, int] = {}
    for group in groups:
        if not (ranked := drawing.shown(group.ranked())):
            continue
        best, *others = ranked
        x, y = kernels.index(group.parameters["kernel"]), channels.index(group.parameters["channels"])
        is_clear = not others or others[0].over(best).above_one
        axes.add_patch(
            Rectangle(
                (x - 0.48, y - 0.47),
                0.96,
                0.94,
                color=drawing.look(best.id, LOOKS)["color"],
                alpha=0.3,
                linewidth=0,
            )
        )
        name = drawing.wrapped(drawing.case_label(best), 48 // len(kernels))
        axes.text(x, y, f"{name}{'' if is_clear else '*'}\n{best.time}", ha="center", va="center")
        place = {"kernel": group.parameters["kernel"], "channels": group.parameters["channels"]}
        drawing.record(axes, drawing.case_label(best), best.interval, **place, clear_lead=is_clear)
        wins[best.variant] = wins.get(best.variant, 0) + 1
    axes.set_xticks(range(len(kernels)), map(str, kernels))
    axes.set_yticks(range(len(channels)), map(str, channels))
    axes.set(
        xlim=(-0.5, len(kernels) - 0.5),
        ylim=(-0.5, len(channels) - 0.5),
        xlabel="kernel size",
        ylabel="channels",
    )
    axes.grid(False)
    tally = units.listing(f"{variant} in {count}" for variant, count in wins.items())
    yield Picture(
        "algorithms-map",
        f"Of {len(groups)} shapes with a {square(groups[0].parameters['input'][-1])} image, the fastest is "
        f"{tally}. A star marks a lead within the noise.",
        figure,
        "Grid of kernel sizes and channel counts, with the fastest algorithm and its time in each cell.",
    )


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
            yield Picture(
                picture_name("algorithms-workload", name),
                caption,
                drawing.time_dots(ranked, LOOKS, group.name),
            )


def _ran(case: TimedCase) -> str:
    return str(case.parameters.get("backend") or case.parameters.get("algorithm") or "")


def _rate(run: Run, case: TimedCase) -> str:
    rate = case.interval.inverse().scaled(case.flops / 1e9)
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
                Quantity(case.first_call_s, lambda once: units.duration(once, math.inf)),
                case.baseline,
                speedup(group, case),
                _rate(run, case),
                limits.peak_cell(run, case),
                Quantity(case.peak_bytes, units.size),
                Quantity(case.error, "{:.1e}".format),
            ]
            for group in run.groups("algorithms")
            for case in group.ranked()
        ],
        folded=True,
    )


PARTS = [crossover, roofline, winner_map, workloads, cases]
