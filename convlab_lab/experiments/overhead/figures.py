"""Figures and tables of the overhead experiment."""

from matplotlib.ticker import EngFormatter

from convlab_lab.analysis.claims import change
from convlab_lab.analysis.run import Run
from convlab_lab.experiments.overhead.cases import (
    LABELS,
    LIBRARIES,
    NUMPY,
    NUMPY_32,
    PLAIN,
    REMEDIES,
    TORCH,
    TORCH_64,
)
from convlab_lab.experiments.overhead.claims import crossover, sizes, split
from convlab_lab.report import drawing
from convlab_lab.report.document import Parts, Picture, Quantity, Table, speedup, time_of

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
                library,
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
            fixed = (time_of(groups[0].case(library)) for library in (numpy, torch))
            rows.append([statement, f"{LABELS[numpy]}, {LABELS[torch]}", *fixed, closes])
    drawing.log_scale(panels[-1].xaxis, EngFormatter(sep=""))
    panels[-1].set_xlabel("elements")
    figure.supylabel("time a call")
    drawing.legend(figure)
    ratios = [group.case(TORCH).over(group.case(NUMPY_32)) for group in sizes(run, statements[0])]
    first, last = ratios[0], ratios[-1]
    caption = (
        f"For {statements[0]}, with float32 in both, torch takes {first} as long as NumPy on the smallest "
        f"array, and {last} on the largest."
    )
    yield Picture("overhead-size", caption, figure)
    columns = ["operation", "dtypes", "NumPy", "torch", "gap under 1.5× from (elements)"]
    yield Table(
        "overhead-crossover",
        "The time of a call on the smallest array, and the size from which torch is close to its baseline, "
        "NumPy.",
        columns,
        rows,
    )


def split_of_a_call(run: Run) -> Parts:
    found = split(run)
    parts = {name: part for name, part in found.items() if drawing.shows(name)}
    figure, [axes] = drawing.canvas(0.6 + 0.17 * len(parts))
    micro = [part.scaled(1e6) for part in parts.values()]
    errors = [[part.value - part.low for part in micro], [part.high - part.value for part in micro]]
    axes.barh(range(len(parts)), [part.value for part in micro], xerr=errors, color=drawing.BLUE)
    for name, part in parts.items():
        drawing.record(axes, drawing.renamed(name), part)
    drawing.name_rows(axes, list(parts))
    axes.set_xlabel("µs a call")
    largest = max(found, key=lambda name: found[name].value)
    caption = (
        f"Of torch's x + 1 on a 3×3, {largest} takes {found[largest].duration} and the arithmetic "
        f"{found['the arithmetic'].duration}."
    )
    alt = f"Bar chart of the parts of one call: {'; '.join(f'{n}, {p.duration}' for n, p in parts.items())}."
    yield Picture("overhead-split", caption, figure, alt)


def remedies(run: Run) -> Parts:
    group = run.group("overhead", REMEDIES)
    plain, best = group.case(PLAIN), group.ranked()[0]
    caption = (
        f"The fastest way to transform {group.parameters['items']} tensors of 3×3 is “{best.name}”. It takes "
        f"the code as written from {change(plain, best)}."
    )
    yield Picture("overhead-remedies", caption, drawing.time_dots(group.ranked()))


def cases(run: Run) -> Parts:
    yield Table(
        "overhead-cases",
        "Every case.",
        ["group", "variant", "time", "baseline", "speed-up"],
        [
            [group.name, case.name, time_of(case), case.baseline, speedup(group, case)]
            for group in run.groups("overhead")
            for case in group.ranked()
        ],
        folded=True,
    )


PARTS = [against_size, split_of_a_call, remedies, cases]
