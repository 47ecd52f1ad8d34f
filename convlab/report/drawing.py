"""The look of every figure, and the shapes of figure that several sections share."""

import textwrap
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from convlab import units
from convlab.analysis.run import TimedCase
from convlab.convolution import cases as common
from convlab.experiments.algorithms import cases as algorithms
from convlab.experiments.gather import cases as gather
from convlab.experiments.overhead import cases as overhead
from convlab.stats import Interval

WIDTH = 3.5  # inches: one column
ROWS_A_FIGURE = 40
T = TypeVar("T")
STYLE: dict[Any, Any] = sns.axes_style("whitegrid") | {
    "font.size": 7,
    "axes.labelsize": 7,
    "axes.titlesize": 7,
    "xtick.labelsize": 6.5,
    "ytick.labelsize": 6.5,
    "legend.fontsize": 6.5,
    "legend.frameon": False,
    "font.sans-serif": ["DejaVu Sans"],  # ships with matplotlib, so figures look alike everywhere
    "grid.linewidth": 0.4,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "svg.hashsalt": "convlab",
    "text.parse_math": False,  # a name with $ in it is text
}
BLUE, ORANGE, GREEN, RED, PURPLE, BROWN, PINK, GREY, YELLOW, SKY = sns.color_palette("colorblind")
LOOKS = {
    common.TORCH: (BLUE, "o"),
    common.NO_ONEDNN: (SKY, "o"),
    common.GEMM: (BROWN, "s"),
    common.FFT_PYTHON: (PURPLE, "^"),
    common.FFT_CPP: (PINK, "v"),
    algorithms.TEXTBOOK: (GREY, "X"),
    algorithms.REORDERED: (ORANGE, "P"),
    common.OURS: (GREEN, "D"),
    f"{common.OURS} direct": (GREEN, "<"),
    f"{common.OURS} fft": (GREEN, ">"),
    f"{common.OURS} winograd": (GREEN, "*"),
    overhead.NUMPY: (ORANGE, "o"),
    overhead.TORCH: (BLUE, "o"),
    "NumPy float32": (BROWN, "s"),
    "torch float64": (SKY, "s"),
    gather.INDEXING: (BLUE, "o"),
    gather.SELECT: (SKY, "o"),
    gather.SELECT_OUT: (PURPLE, "o"),
    "embedding": (PINK, "o"),
    "np.take": (ORANGE, "o"),
    gather.OURS: (GREEN, "D"),
    gather.OURS_OUT: (GREEN, "D"),
}


def look(variant: str) -> dict[str, Any]:
    """A variant's colour and marker, the same in every figure."""
    users = (RED, "oshpd8"[zlib.crc32(variant.encode()) % 6])
    colour, marker = LOOKS.get(variant, users if variant.startswith("kernel: ") else (GREY, "o"))
    return {"color": colour, "marker": marker}


def canvas(height: float, rows: int = 1, columns: int = 1, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def label(text: str, width: int = 34) -> str:
    return "\n".join(textwrap.wrap(text, width, max_lines=2, placeholder="…", break_on_hyphens=False))


def pages(name: str, items: Sequence[T], size: int = ROWS_A_FIGURE) -> Iterator[tuple[str, Sequence[T]]]:
    """Splits what would be illegible in one figure. The first page keeps the plain name."""
    for index, start in enumerate(range(0, len(items), size)):
        yield f"{name}-{index + 1}" if index else name, items[start : start + size]


def log_scale(axis: Axis, show: Any = units.duration) -> None:
    """Call once the data is drawn."""
    low, high = axis.get_data_interval()
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")  # type: ignore[attr-defined]
    span = high / max(low, 1e-12)
    axis.set_major_locator(
        LogLocator(
            subs=(1,)
            if span > 100
            else (1, 3)
            if span > 8
            else (1, 2, 5)
            if span > 3
            else (1, 1.5, 2, 3, 5, 7),
            numticks=12,
        )
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))
    axis.set_minor_formatter(NullFormatter())
    axis.set_minor_locator(NullLocator())


def log_ticks(axes: Axes, values: Sequence[float]) -> None:
    axes.set_xscale("log")
    shown = sorted(set(values))[:: 1 + len(set(values)) // 12]
    axes.set_xticks(shown, [f"{value:g}" for value in shown])
    axes.xaxis.set_minor_locator(NullLocator())


def factor(value: float) -> str:
    return f"{value:g}×"


def whiskers(intervals: Sequence[Interval]) -> np.ndarray:
    """Cut at tenfold, so that one wild interval does not flatten a figure."""
    return np.array(
        [(i.value - max(i.low, i.value / 10), min(i.high, i.value * 10) - i.value) for i in intervals]
    ).T


def curve(axes: Axes, variant: str, points: Mapping[Any, Interval], **options: Any) -> None:
    if points:
        values = list(points.values())
        style: dict[str, Any] = look(variant) | {"label": label(variant, 24), "elinewidth": 0.6} | options
        axes.errorbar(list(points), [value.value for value in values], whiskers(values), **style)


def legend(figure: Figure, columns: int = 2) -> None:
    entries = {
        text: handle
        for axes in figure.axes
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, columnspacing=1)


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [label(name) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)


def time_dots(cases: Sequence[TimedCase]) -> Figure:
    """A row a case: its time, interval and figure."""
    figure, [axes] = canvas(0.55 + 0.17 * len(cases))
    for row, case in enumerate(cases):
        axes.errorbar(case.interval.value, row, xerr=whiskers([case.interval]), **look(case.variant))
        axes.text(1.02, row, case.time, transform=axes.get_yaxis_transform(), va="center", fontsize=6.5)
    name_rows(axes, [case.variant for case in cases])
    log_scale(axes.xaxis)
    axes.tick_params("x", labelrotation=30)
    axes.set_xlabel("time a call")
    return figure


def save(figure: Figure, stem: Path) -> None:
    figure.savefig(f"{stem}.png", dpi=200, metadata={"Software": None})
    figure.set_layout_engine("none")  # laid out once is enough
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    figure.savefig(f"{stem}.svg", metadata={"Date": None})
    figure.clear()
