"""The look of every figure, and the shapes of figure that several sections share."""

import textwrap
import warnings
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import matplotlib
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from convlab import units
from convlab.analysis.run import TimedCase
from convlab.convolution.cases import FFT_CPP, FFT_PYTHON, GEMM, NO_ONEDNN, OURS, TORCH
from convlab.stats import Interval

WIDTH = 3.5  # inches: one column
DPI = 200
ROWS_A_FIGURE = 40
# Each format, with the metadata that would make one drawing of a figure differ from the next.
UNDATED: dict[str, dict[str, Any]] = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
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
Looks = Mapping[str, tuple[Any, str]]  # a variant's colour and marker, by its id
LOOKS = {
    TORCH: (BLUE, "o"),
    NO_ONEDNN: (SKY, "o"),
    GEMM: (BROWN, "s"),
    FFT_PYTHON: (PURPLE, "^"),
    FFT_CPP: (PINK, "v"),
    OURS: (GREEN, "D"),
}


def look(id: str, looks: Looks = LOOKS) -> dict[str, Any]:
    """A variant's colour and marker, the same in every figure."""
    users = (RED, "oshpd8"[zlib.crc32(id.encode()) % 6])
    colour, marker = looks.get(id, users if id.startswith("kernel:") else (GREY, "o"))
    return {"color": colour, "marker": marker}


@contextmanager
def figure_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a box in a label, as the docs say
        yield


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


def curve(axes: Axes, name: str, points: Mapping[Any, Interval], **options: Any) -> None:
    if points:
        values = list(points.values())
        style: dict[str, Any] = {"label": label(name, 24), "elinewidth": 0.6} | options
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


def time_dots(cases: Sequence[TimedCase], looks: Looks = LOOKS) -> Figure:
    """A row a case: its time, interval and figure."""
    figure, [axes] = canvas(0.55 + 0.17 * len(cases))
    for row, case in enumerate(cases):
        axes.errorbar(case.interval.value, row, xerr=whiskers([case.interval]), **look(case.id, looks))
        axes.text(1.02, row, case.time, transform=axes.get_yaxis_transform(), va="center", fontsize=6.5)
    name_rows(axes, [case.variant for case in cases])
    log_scale(axes.xaxis)
    axes.tick_params("x", labelrotation=30)
    axes.set_xlabel("time a call")
    return figure


def notice(text: str) -> Figure:
    figure = Figure((WIDTH, 0.8), layout="constrained")
    figure.text(0.5, 0.5, textwrap.fill(text, 60), ha="center", va="center")
    return figure


def save(figure: Figure, stem: Path, suffixes: Collection[str] = tuple(UNDATED)) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.set_dpi(DPI)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # laid out once is enough
    for suffix in suffixes:
        figure.savefig(f"{stem}.{suffix}", dpi=DPI, metadata=UNDATED[suffix])
    figure.clear()
