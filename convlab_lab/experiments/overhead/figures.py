"""Figures and tables of the overhead experiment."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from convlab_lab.analysis import trust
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
from convlab_lab.looks import BLUE, BROWN, ORANGE, SKY, Look
from convlab_lab.report import charts, drawing, frames
from convlab_lab.report.document import (
    Parts,
    Picture,
    Quantity,
    Table,
    speedup,
    time_of,
)
from convlab_lab.report.frames import KEY, TIME

LOOKS = {
    NUMPY: Look(ORANGE, "o"),
    TORCH: Look(BLUE, "o"),
    NUMPY_32: Look(BROWN, "s", is_dotted=True),
    TORCH_64: Look(SKY, "s", is_dotted=True),
}
ELEMENTS = charts.Scale("elements", "elements", EngFormatter(sep=""))


def against_size(run: Run) -> Parts:
    statements = list(
        dict.fromkeys(group.parameters["statement"] for group in run.groups("overhead", part="sizes"))
    )
    points, rows = [], []
    for statement in statements:
        groups = sizes(run, statement)
        points += [
            frames.timed(group.case(library), panel=statement, elements=group.parameters["side"] ** 2)
            for library in LIBRARIES
            for group in groups
        ]
        for numpy, torch in ((NUMPY, TORCH), (NUMPY_32, TORCH), (NUMPY, TORCH_64)):
            elements = crossover(groups, numpy, torch)
            closes = (
                Quantity(float(f"{elements:.2g}"), "{:,.0f}".format)
                if elements
                else "not at the largest size"
            )
            fixed = (time_of(groups[0].case(library)) for library in (numpy, torch))
            rows.append([statement, f"{LABELS[numpy]}, {LABELS[torch]}", *fixed, closes])
    ratios = [group.case(TORCH).over(group.case(NUMPY_32)) for group in sizes(run, statements[0])]
    first, last = ratios[0], ratios[-1]
    caption = (
        f"For {statements[0]}, with float32 in both, torch takes {first} as long as NumPy on the smallest "
        f"array, and {last} on the largest."
    )
    yield Picture("overhead-size", caption, charts.lines(points, ELEMENTS, LOOKS, stacked=True))
    columns = ["operation", "dtypes", "NumPy", "torch", "gap under 1.5× from (elements)"]
    yield Table(
        "overhead-crossover",
        "The time of a call on the smallest array, and the size from which torch stays close to its "
        "baseline, NumPy.",
        columns,
        rows,
    )


def _draw_split(frame: pd.DataFrame) -> Figure:
    names = [drawing.wrapped(name, 28) for name in frame.series]
    figure, [axes] = drawing.canvas(0.5 + (0.045 + drawing.LINE * drawing.line_count(names)) * len(names))
    sns.barplot(frame, x=TIME.column, y=KEY, color=BLUE, saturation=1, errorbar=None, ax=axes)
    low, high = (frame[column] for column in TIME.columns[1:])
    axes.hlines(range(len(frame)), low, high, color="black", linewidth=0.7)
    drawing.name_rows(axes, names)
    axes.xaxis.set_major_formatter(lambda seconds, _: f"{seconds * 1e6:g}")
    axes.set_xlabel("µs per call")
    return figure


def split_of_a_call(run: Run) -> Parts:
    parts = split(run)
    largest = max(parts, key=lambda name: parts[name].value)
    caption = (
        f"In torch's x + 1 on a 3×3 tensor, {largest} takes {parts[largest].duration} and the arithmetic "
        f"takes {parts['the arithmetic'].duration}."
    )
    frame = pd.DataFrame({"series": name, **TIME.of(part)} for name, part in parts.items())
    alt = f"Bar chart of the parts of one call: {'; '.join(f'{n}, {p.duration}' for n, p in parts.items())}."
    yield Picture("overhead-split", caption, charts.Chart(frame, _draw_split, alt))


def remedies(run: Run) -> Parts:
    group = run.group("overhead", REMEDIES)
    plain, best = group.case(PLAIN), group.ranked()[0]
    caption = (
        f"The fastest way to transform {group.parameters['items']} tensors of 3×3 is “{best.name}”. Compared "
        f"with the code as written, the time goes from {change(plain, best)}."
    )
    if not trust.leads(group.ranked()):
        caption += " It is not clearly faster than the next variant."
    yield Picture("overhead-remedies", caption, charts.time_dots(group.ranked()))


def cases(run: Run) -> Parts:
    yield Table(
        "overhead-cases",
        "The time and the speed-up of every case.",
        ["group", "variant", "time", "baseline", "speed-up"],
        [
            [group.name, case.name, time_of(case), case.baseline, speedup(group, case)]
            for group in run.groups("overhead")
            for case in group.ranked()
        ],
        folded=True,
    )


PARTS = [against_size, split_of_a_call, remedies, cases]
