"""The look of every figure: its style, size, labels and scales, and how it is saved."""

import textwrap
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator, NullLocator

from convlab_lab.looks import Look, Looks
from convlab_lab.report import written
from convlab_lab.report.settings import COLUMN, Drawn, style_parameters

DPI = 200
FONT_SIZE = 7
LINE = 0.12  # the height of a line of text at that size, in inches
ROWS_A_FIGURE = 40
# Each format, with the metadata that would make one drawing of a figure differ from the next.
UNDATED: dict[str, dict[str, Any]] = {
    "png": {"Software": None},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}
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
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
}
# No style may change these: drawing again gives the same bytes, and a name with $ in it is text.
FIXED: dict[Any, Any] = {"svg.hashsalt": "convlab", "text.parse_math": False, "text.usetex": False}
TICK_STEPS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))  # within a decade, from dense to sparse


@contextmanager
def figure_style(drawn: Drawn | None = None) -> Iterator[None]:
    drawn = drawn or Drawn()
    parameters: Any = STYLE | (style_parameters(drawn.style) if drawn.style else {}) | FIXED
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a box in a label, as the docs say
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(parameters | {"figure.figsize": (drawn.width, drawn.width)})
        yield


def _width() -> float:
    return float(matplotlib.rcParams["figure.figsize"][0])


def _text_scale() -> float:
    return float(matplotlib.rcParams["font.size"]) / FONT_SIZE


def room() -> float:
    """How much text fits across the figure, where one column at the default font size is 1."""
    return _width() / COLUMN / _text_scale()


def wrapped(text: str, width: float, lines: int = 4) -> str:
    """`width` is in characters, for a figure of one column."""
    most = max(4, round(width * room()))
    return "\n".join(textwrap.wrap(text, most, max_lines=lines, placeholder="…", break_on_hyphens=False))


def line_count(texts: Collection[str]) -> int:
    """Of the text that has the most."""
    return max((len(text.splitlines()) for text in texts), default=0)


def blank(height: float) -> Figure:
    """`height` is in inches, at the default font size."""
    return Figure((_width(), height * _text_scale()), layout="constrained")


def canvas(height: float, rows: int = 1, columns: int = 1, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = blank(height)
    return figure, list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def notice(text: str) -> Figure:
    figure = blank(0.8)
    figure.text(0.5, 0.5, wrapped(text, 56), ha="center", va="center")
    return figure


def _round_values(low: float, high: float, most: int) -> list[float]:
    """For a logarithmic axis."""
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for steps in TICK_STEPS:
        ticks = [tick for tick in np.outer(decades, steps).flat if low <= tick <= high]
        if len(ticks) <= most:
            break
    if len(ticks) < 2:
        return [tick for tick in MaxNLocator(min(most, 4)).tick_values(low, high) if low <= tick <= high]
    return ticks[:: -(-len(ticks) // most)]


def log_scale(axis: Axis, show: Callable[[float], str], most: float = 6, at: Collection[float] = ()) -> None:
    """Call once the data is drawn. `at` gives the ticks' places, where those are not to be round values."""
    axes: Any = axis.axes
    axes.set(**{f"{'x' if axis is axes.xaxis else 'y'}scale": "log"})
    axes.autoscale_view()
    low, high = sorted(axis.get_view_interval())
    count, given = max(2, int(most)), sorted(set(at))
    ticks = given[:: -(-len(given) // count)] if given else _round_values(low, high, count)
    axis.set_ticks(ticks, list(map(show, ticks)))
    axis.set_minor_locator(NullLocator())


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set(ylim=(max(len(names), 1) - 0.5, -0.5), ylabel="")


class Legend:
    """Laid out before its figure, whose height must allow for it."""

    def __init__(self, names: Mapping[str, str], looks: Looks, has_lines: bool) -> None:
        self._labels = [wrapped(name, 48, 2) for name in names.values()]
        self._handles = [  # a series without a marker is a line
            Line2D(
                [],
                [],
                color=look.colour,
                marker=look.marker,
                ls=(":" if look.is_dotted else "-") * (has_lines or not look.marker),
            )
            for look in (looks.get(key, Look()) for key in names)
        ]
        longest = max((len(line) for label in self._labels for line in label.splitlines()), default=0)
        self._columns = max(1, int(58 * room() / (longest + 7)))
        self.height = 1.15 * LINE * line_count(self._labels) * -(-len(names) // self._columns)

    def add_to(self, figure: Figure) -> None:
        if self._labels:
            options: dict[str, Any] = {"columnspacing": 1, "handlelength": 1.6, "handletextpad": 0.5}
            legend = figure.legend(
                self._handles,
                ["x"] * len(self._labels),
                loc="outside lower center",
                ncols=self._columns,
                **options,
            )
            # Afterwards, as Matplotlib may leave out a label that starts with an underscore.
            for text, label in zip(legend.get_texts(), self._labels, strict=True):
                text.set_text(label)


def save(figure: Figure, stem: Path, suffixes: Collection[str] = tuple(UNDATED)) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.set_dpi(DPI)
    for text in figure.findobj(Text):  # a ligature makes a PDF embed its font twice, which is slow
        text.set_fontfeatures(["-liga"])
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)  # laid out once is enough
    for suffix in suffixes:
        figure.savefig(f"{stem}.{suffix}", dpi=DPI, metadata=UNDATED[suffix])
        written.note(Path(f"{stem}.{suffix}"))
