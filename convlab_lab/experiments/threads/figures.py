"""Figures and tables of the threads experiment."""

from matplotlib.figure import Figure

from convlab_lab.analysis.run import Run, TimedGroup
from convlab_lab.convolution.cases import TORCH
from convlab_lab.experiments.threads.cases import LABELS, LADDER
from convlab_lab.experiments.threads.claims import BY_SIZE, by_size, operations, size_label
from convlab_lab.report import drawing
from convlab_lab.report.document import Parts, Picture, Quantity, Table, speedup, time_of


def _panels(groups: list[TimedGroup]) -> Figure:
    columns = min(2 if drawing.room() < 1.7 else 4, len(groups))
    rows = -(-len(groups) // columns)
    figure, panels = drawing.canvas(0.9 + (1.25 if columns < 3 else 1.6) * rows, rows, columns)
    for axes, group in zip(panels, groups, strict=False):
        for id, name in {case.id: case.variant for case in group.listed()}.items():
            drawing.curve(
                axes,
                name,
                {c.threads: c.interval for c in group.listed() if c.ok and c.id == id},
                id,
                **drawing.look(id),
            )
        drawing.log_scale(axes.yaxis)
        drawing.log_ticks(axes, group.thread_counts)
        axes.set(
            title=drawing.label(
                group.parameters.get("name_given") or f"{size_label(group)} kernel", 44 // columns
            ),
            xlabel="threads",
        )
    for unused in panels[len(groups) :]:
        unused.set_visible(False)
    figure.supylabel("time a call")
    drawing.legend(figure, 3)
    return figure


def scaling(run: Run) -> Parts:
    every = run.groups("threads", part="scaling") + run.find("threads", part="workload")
    for name, groups in drawing.pages("threads-scaling", [group for group in every if group.ranked()], 6):
        counts = groups[0].thread_counts
        gains = [
            one.over(many)
            for group in groups
            for one in group.ranked(counts[0])
            for many in group.ranked(counts[-1])
            if one.id == many.id
        ]
        gains.sort(key=lambda gain: gain.value)
        caption = "Only one thread count was run."
        if len(counts) > 1 and gains:
            caption = (
                f"On {counts[-1]} threads the variants are {gains[0].factor} to {gains[-1].factor} as fast "
                f"as on {counts[0]}."
            )
        yield Picture(name, caption, _panels(list(groups)))


def verdicts_by_size(run: Run) -> Parts:
    rows = [
        [claim, size, verdict.word, measured]
        for claim in BY_SIZE
        for size, (verdict, measured) in by_size(run, claim)
    ]
    yield Table(
        "threads-by-size",
        "Each claim at each kernel size.",
        ["claim", "size", "verdict", "measured"],
        rows,
        folded=True,
    )


def vectors(run: Run) -> Parts:
    groups = run.groups("threads", part="vectors")
    figure, [axes] = drawing.canvas(2.7)
    slowest, steps = [], [LABELS[id] for id in LADDER]
    for index, group in enumerate(groups):
        torch = group.case(TORCH)
        points = {LADDER.index(case.id): case.over(torch) for case in group.ranked()}
        slowest.append(max(points.values(), key=lambda ratio: ratio.value))
        offset = 0.6 * ((index + 0.5) / len(groups) - 0.5)
        shade = str(0.7 * (1 - (index + 1) / len(groups)))
        drawing.dots(axes, size_label(group), steps, points, offset, color=shade, marker="os^Dv"[index % 5])
    drawing.name_rows(axes, steps)
    drawing.log_scale(axes.xaxis, drawing.factor)
    axes.set_xlabel("time over F.conv2d's")
    drawing.legend(figure, 4)
    caption = (
        f"Vector instructions are turned down step by step, on one thread. The slowest step takes "
        f"{max(slowest, key=lambda ratio: ratio.value)} as long as F.conv2d. Each series is a kernel size."
    )
    alt = f"Dot plot of the time over F.conv2d's, at each kernel size, for: {'; '.join(steps)}."
    yield Picture("threads-vectors", caption, figure, alt)


def cases(run: Run) -> Parts:
    yield Table(
        "threads-cases",
        "Every case, against its baseline on as many threads. Cores used is CPU time over wall time in one "
        "process, spinning included.",
        ["group", "variant", "threads", "time", "baseline", "speed-up", "cores used", "MFLOP"],
        [
            [
                group.name,
                case.variant,
                Quantity(case.threads),
                time_of(case),
                case.baseline,
                speedup(group, case),
                Quantity(case.cores_used, "{:.1f}".format),
                Quantity(operations(case) / 1e6),
            ]
            for group in run.groups("threads")
            for case in group.listed()
            if case.ok
        ],
        folded=True,
    )


PARTS = [scaling, vectors, verdicts_by_size, cases]
