"""The look of every figure, and the shapes of figure that several sections share."""

import re
import textwrap
import warnings
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from convlab_lab import units
from convlab_lab.analysis.run import TimedCase
from convlab_lab.convolution.cases import FFT_CPP, FFT_PYTHON, GEMM, NO_ONEDNN, OURS, TORCH
from convlab_lab.report import written
from convlab_lab.report.settings import COLUMN, Drawn, style_parameters
from convlab_lab.stats import Interval

DPI = 200
FONT_SIZE = 7
ROWS_A_FIGURE = 40
# Each format, with the metadata that would make one drawing of a figure differ from the next.
UNDATED: dict[str, dict[str, Any]] = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
T = TypeVar("T")
STYLE: dict[Any, Any] = {
    "font.size": FONT_SIZE,  # the other sizes follow this one
    "axes.titlesize": "medium",
    "figure.labelsize": "medium",
    "legend.frameon": False,
    "font.sans-serif": ["DejaVu Sans"],  # ships with matplotlib, so figures look alike everywhere
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": "0.8",
    "axes.linewidth": 0.6,
    "grid.color": "0.85",
    "grid.linewidth": 0.4,
    "xtick.bottom": False,
    "ytick.left": False,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
}
# No style may change these: drawing again gives the same bytes, and a name with $ in it is text.
FIXED: dict[Any, Any] = {"svg.hashsalt": "convlab", "text.parse_math": False, "text.usetex": False}
# They stay distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc"
BROWN, PINK, GREY, YELLOW, SKY = "#ca9161", "#fbafe4", "#949494", "#ece133", "#56b4e9"
Looks = Mapping[str, tuple[Any, str]]  # a variant's colour and marker, by its id
LOOKS = {
    TORCH: (BLUE, "o"),
    NO_ONEDNN: (SKY, "o"),
    GEMM: (BROWN, "s"),
    FFT_PYTHON: (PURPLE, "^"),
    FFT_CPP: (PINK, "v"),
    OURS: (GREEN, "D"),
}


class Chart(Figure):
    """A figure that keeps what is drawn in it, for the CSV beside it."""

    def __init__(self, height: float) -> None:
        super().__init__((_pen.get().drawn.width, height * text_scale()), layout="constrained")
        self.points: list[tuple[Axes, dict[str, Any]]] = []
        self.alt = ""


@dataclass
class Pen:
    """The settings in force, and the names of the series that figures have asked to draw under them."""

    drawn: Drawn = field(default_factory=Drawn)
    offered: list[str] = field(default_factory=list)


_pen = ContextVar("pen", default=Pen())  # noqa: B039


@contextmanager
def figure_style(drawn: Drawn | None = None) -> Iterator[Pen]:
    pen = Pen(drawn or Drawn())
    parameters: Any = STYLE | (style_parameters(pen.drawn.style) if pen.drawn.style else {}) | FIXED
    token = _pen.set(pen)
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a box in a label, as the docs say
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(parameters)
        try:
            yield pen
        finally:
            _pen.reset(token)


def text_scale() -> float:
    return float(matplotlib.rcParams["font.size"]) / FONT_SIZE


def room() -> float:
    """How much text fits across the figure, where one column at the default font size is 1."""
    return _pen.get().drawn.width / COLUMN / text_scale()


def shows(*names: str) -> bool:
    """Whether `figures.series` lets a series in that goes by any of these names."""
    pen = _pen.get()
    pen.offered += names
    return not pen.drawn.series or not {name.casefold() for name in names}.isdisjoint(
        name.casefold() for name in pen.drawn.series
    )


def shown(cases: Sequence[TimedCase]) -> list[TimedCase]:
    return [case for case in cases if shows(case.name, case.variant, case.id)]


def renamed(text: str, *aliases: str) -> str:
    """By `figures.labels`: the whole name or an alias of it, or else each part between commas."""
    labels = {old.casefold(): new for old, new in _pen.get().drawn.labels.items()}
    whole = next((labels[key] for name in (text, *aliases) if (key := name.casefold()) in labels), None)
    return whole or "".join(labels.get(part.casefold(), part) for part in re.split("([,;:] )", text))


def wrapped(text: str, width: int, lines: int = 2) -> str:
    most = max(4, round(width * room()))
    return "\n".join(textwrap.wrap(text, most, max_lines=lines, placeholder="…", break_on_hyphens=False))


def label(text: str, width: int = 30) -> str:
    """`width` is in characters, for a figure of one column."""
    return wrapped(renamed(text), width)


def case_label(case: TimedCase) -> str:
    return renamed(case.name, case.variant, case.id)


def record(axes: Axes, series: str, value: Interval | None, /, **place: Any) -> None:
    """Notes a point for the figure's CSV."""
    ends = {"value": value.value, "low": value.low, "high": value.high} if value else {}
    if isinstance(chart := axes.get_figure(), Chart):
        chart.points.append((axes, {"series": series, **place, **ends}))


def look(id: str, looks: Looks = LOOKS) -> dict[str, Any]:
    """A variant's colour and marker, the same in every figure."""
    users = (RED, "oshpd8"[zlib.crc32(id.encode()) % 6])
    colour, marker = looks.get(id, users if id.startswith("kernel:") else (GREY, "o"))
    return {"color": colour, "marker": marker}


def canvas(height: float, rows: int = 1, columns: int = 1, **options: Any) -> tuple[Chart, list[Axes]]:
    figure = Chart(height)
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def pages(name: str, items: Sequence[T], size: int = ROWS_A_FIGURE) -> Iterator[tuple[str, Sequence[T]]]:
    """Splits what would be illegible in one figure. The first page keeps the plain name."""
    for index, start in enumerate(range(0, len(items), size)):
        yield f"{name}-{index + 1}" if index else name, items[start : start + size]


def log_scale(axis: Axis, show: Any = units.duration) -> None:
    """Call once the data is drawn."""
    low, high = axis.get_data_interval()
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")  # type: ignore[attr-defined]
    span = high / max(low, 1e-12)
    steps = {100: (1,), 8: (1, 3), 3: (1, 2, 5), 0: (1, 1.5, 2, 3, 5, 7)}
    subs = next((subs for least, subs in steps.items() if span > least), steps[0])
    axis.set_major_locator(LogLocator(subs=subs, numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))
    axis.set_minor_formatter(NullFormatter())
    axis.set_minor_locator(NullLocator())


def log_ticks(axes: Axes, values: Sequence[float]) -> None:
    axes.set_xscale("log")
    ticks = sorted(set(values))[:: 1 + len(set(values)) // 12]
    axes.set_xticks(ticks, [f"{value:g}" for value in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def factor(value: float) -> str:
    return f"{value:,g}×"


def whiskers(intervals: Sequence[Interval]) -> np.ndarray:
    """Cut at tenfold, so that one wild interval does not flatten a figure."""
    return np.array(
        [(i.value - max(i.low, i.value / 10), min(i.high, i.value * 10) - i.value) for i in intervals]
    ).T


def curve(axes: Axes, name: str, points: Mapping[Any, Interval], id: str = "", **options: Any) -> None:
    """A series of values against x."""
    if points and shows(name, id or name):
        values, name = list(points.values()), renamed(name, id)
        style: dict[str, Any] = {"label": wrapped(name, 24), "elinewidth": 0.6} | options
        axes.errorbar(list(points), [value.value for value in values], whiskers(values), **style)
        for x, value in points.items():
            record(axes, name, value, x=x)


def dots(
    axes: Axes,
    name: str,
    rows: Sequence[str],
    points: Mapping[int, Interval],
    shift: float = 0,
    **options: Any,
) -> None:
    """A series of values along named rows. `points` goes by the row's index."""
    if points and shows(name):
        values, name = list(points.values()), renamed(name)
        style: dict[str, Any] = {"label": wrapped(name, 24), "elinewidth": 0.6, "linestyle": "none"} | options
        axes.errorbar(
            [v.value for v in values], [row + shift for row in points], xerr=whiskers(values), **style
        )
        for row, value in points.items():
            record(axes, name, value, row=renamed(rows[row]))


def legend(figure: Figure, columns: int = 2) -> None:
    """`columns` is for a figure of one column."""
    entries = {
        text: handle
        for axes in figure.axes
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        count = max(1, round(columns * room() - 0.25))
        figure.legend(
            entries.values(),
            entries,
            loc="outside lower center",
            ncols=count,
            columnspacing=1,
            handlelength=1.6,
        )


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [label(name) for name in names])
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)


def time_dots(cases: Sequence[TimedCase], looks: Looks = LOOKS, title: str = "") -> Chart:
    """A row a case: its time, interval and figure."""
    cases = shown(cases)
    names = list(map(case_label, cases))
    row_height = 0.27 if any("\n" in label(name) for name in names) else 0.17
    figure, [axes] = canvas(0.6 + 0.15 * bool(title) + row_height * len(cases))
    for row, (name, case) in enumerate(zip(names, cases, strict=True)):
        axes.errorbar(case.seconds, row, xerr=whiskers([case.interval]), **look(case.id, looks))
        axes.text(1.02, row, case.time, transform=axes.get_yaxis_transform(), va="center")
        record(axes, name, case.interval, shown=case.time)
    name_rows(axes, names)
    log_scale(axes.xaxis)
    axes.tick_params("x", labelrotation=30 if room() < 1.5 else 0)
    axes.set_xlabel("time a call")
    if title:
        figure.suptitle(label(title, 58), fontsize="medium")
    figure.alt = f"Dot plot of the time a call: {'; '.join(f'{c.name}, {c.time}' for c in cases)}."
    return figure


def notice(text: str) -> Chart:
    figure = Chart(0.8)
    figure.text(0.5, 0.5, wrapped(text, 56, 4), ha="center", va="center")
    return figure


def save(figure: Figure, stem: Path, suffixes: Collection[str] = tuple(UNDATED)) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.set_dpi(DPI)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)  # laid out once is enough
    for suffix in suffixes:
        figure.savefig(f"{stem}.{suffix}", dpi=DPI, metadata=UNDATED[suffix])
        written.note(Path(f"{stem}.{suffix}"))
    figure.clear()


def save_output(figure: Figure, stem: Path) -> None:
    """For the folder that a command's --out names."""
    for suffix in UNDATED:
        written.make_room(Path(f"{stem}.{suffix}"))
    save(figure, stem)
