"""Figures and tables of the overhead experiment."""

from matplotlib.ticker import EngFormatter

from convlab import units
from convlab.analysis.run import Run
from convlab.experiments.overhead.cases import (
    LABELS,
    LIBRARIES,
    NUMPY,
    NUMPY_32,
    PLAIN,
    REMEDIES,
    TORCH,
    TORCH_64,
)
from convlab.experiments.overhead.claims import crossover, sizes, split
from convlab.report import drawing
from convlab.report.document import Parts, Picture, Quantity, Table, seconds

LOOKS = {
    NUMPY: (drawing.ORANGE, "o"),
    TORCH: (drawing.BLUE, "o"),
    NUMPY_32: (drawing.BROWN, "s"),
    TORCH_64: (drawing.SKY, "s"),
}


def against_size(run: Run) -> Parts:
    statements = list(
        dict.fromkeys(group.parameters["statement"] for group in run.groups("overhead", part="sizes"))
    )
    figure, panels = drawing.canvas(0.8 + 1.1 * len(statements), len(statements), sharex=True)
    rows = []
    for axes, statement in zip(panels, statements, strict=True):
        groups = sizes(run, statement)
        for library in LIBRARIES:
            drawing.curve(
                axes,
                LABELS[library],
                {g.parameters["side"] ** 2: g.case(library).interval for g in groups},
                **drawing.look(library, LOOKS),
            )
        drawing.log_scale(axes.yaxis)
        axes.set_title(statement)
        for numpy, torch in ((NUMPY, TORCH), (NUMPY_32, TORCH), (NUMPY, TORCH_64)):
            elements = crossover(groups, numpy, torch)
            closes = (
                Quantity(float(f"{elements:.2g}"), "{:,.0f}".format)
                if elements
                else "not within the sizes tried"
            )
            fixed = (seconds(groups[0].case(library).median) for library in (numpy, torch))
            rows.append([statement, f"{LABELS[numpy]}, {LABELS[torch]}", *fixed, closes])
    drawing.log_scale(panels[-1].xaxis, EngFormatter(sep=""))
    panels[-1].set_xlabel("elements")
    figure.supylabel("time a call", fontsize=7)
    drawing.legend(figure)
    ratios = [group.case(TORCH).over(group.case(NUMPY)) for group in sizes(run, statements[0])]
    first, last = ratios[0], ratios[-1]
    caption = (
        f"For {statements[0]}, {LABELS[TORCH]} takes {first} the time of {LABELS[NUMPY]} on the smallest "
        f"array, and {last} on the largest."
    )
    yield Picture("overhead-size", caption, figure)
    columns = ["operation", "dtypes", "NumPy", "torch", "gap under 1.5× from (elements)"]
    yield Table(
        "overhead-crossover",
        "The cost of a call on the smallest array, and where the gap closes.",
        columns,
        rows,
    )


def parts(run: Run) -> Parts:
    found = split(run)
    figure, [axes] = drawing.canvas(1.8)
    values = [part.value * 1e6 for part in found.values()]
    axes.barh(
        range(len(found)), values, xerr=[(p.high - p.value) * 1e6 for p in found.values()], color=drawing.BLUE
    )
    drawing.name_rows(axes, list(found))
    axes.set_xlabel("µs a call")
    largest = max(found, key=lambda name: found[name].value)
    caption = (
        f"Of torch's x + 1 on a 3×3, {largest} takes {units.duration(found[largest].value)} "
        f"and the arithmetic {units.duration(found['arithmetic'].value)}."
    )
    yield Picture("overhead-split", caption, figure)


def remedies(run: Run) -> Parts:
    group = run.group("overhead", REMEDIES)
    plain, best = group.case(PLAIN), group.ranked()[0]
    caption = (
        f"Transforming {group.parameters['items']} 3×3 tensors is fastest the {best.variant} way, at "
        f"{plain.over(best)} the speed of the plain code."
    )
    yield Picture("overhead-remedies", caption, drawing.time_dots(group.ranked()))


PARTS = [against_size, parts, remedies]
