"""A report's content, apart from how each format shows it. All text here is plain text."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

from convlab_lab import units
from convlab_lab.analysis.claims import Answer, Post
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase, TimedGroup, where_measured
from convlab_lab.analysis.trust import Caution
from convlab_lab.stats import Interval

if TYPE_CHECKING:
    from convlab_lab.report.charts import Chart

NOT_MEASURED = "not measured"
MOST_OPEN_ROWS = 12
T = TypeVar("T")


class Quantity(str):
    """A cell's text, with the number that it sorts by and that the table's CSV holds."""

    value: float
    unit: str
    low: float  # NaN, like `high`, without an interval
    high: float

    def __new__(
        cls,
        value: float,
        show: Callable[[float], str] = units.number,
        unit: str = "",
        low: float = math.nan,
        high: float = math.nan,
    ) -> Self:
        cell = super().__new__(cls, NOT_MEASURED if math.isnan(value) else show(value))
        cell.value, cell.unit, cell.low, cell.high = float(value), unit, float(low), float(high)
        return cell


class Link(str):
    """A cell's text that leads to a row of another table, or is such a row's `anchor`."""

    target: str
    anchor: str

    def __new__(cls, text: str, target: str = "", anchor: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.target, cell.anchor = target, anchor
        return cell


class Code(str):
    """A cell to copy and run."""


def _cell_as_json(cell: str) -> list[Any]:
    return [type(cell).__name__, cell, getattr(cell, "__dict__", {})]


def _cell_from_json(kind: str, text: str, fields: dict[str, Any]) -> str:
    if kind == "Quantity":
        return Quantity(show=lambda _: text, **fields)
    return Link(text, **fields) if kind == "Link" else Code(text) if kind == "Code" else text


def _estimate(interval: Interval, text: str, unit: str) -> Quantity:
    return Quantity(interval.value, lambda _: text, unit, interval.low, interval.high)


def time_of(case: TimedCase) -> Quantity:
    """The case's one time."""
    return _estimate(case.interval, case.time, "s")


def seconds(value: float) -> Quantity:
    return Quantity(value, units.duration, "s")


def times(ratio: Interval) -> Quantity:
    return _estimate(ratio, ratio.factor if ratio.low == ratio.high else str(ratio), "ratio")


def factor(ratio: Interval) -> Quantity:
    """A ratio whose interval only the CSV has."""
    return _estimate(ratio, ratio.factor, "ratio")


def roughly(value: float) -> Quantity:
    """The time of one call, or of one sample."""
    return Quantity(value, lambda once: units.duration(once, math.inf), "s")


def timed(interval: Interval) -> Quantity:
    """A time with its interval."""
    return _estimate(interval, interval.duration_with_ends, "s")


def percent(share: float) -> Quantity:
    return Quantity(100 * share, lambda value: f"{value:,.0f}%" if value >= 0.95 else f"{value:.1g}%", "%")


def speedup(group: TimedGroup, case: TimedCase) -> str:
    return next(map(times, where_measured(group.speedup, [case])), NOT_MEASURED)


@dataclass
class Table:
    name: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False  # for looking things up

    @property
    def is_long(self) -> bool:
        return self.folded or len(self.rows) > MOST_OPEN_ROWS

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers."""
        return [any(isinstance(cell, Quantity) for cell in column) for column in zip(*self.rows, strict=True)]


@dataclass
class Picture:
    name: str
    caption: str
    chart: "Chart | None" = None  # until it is saved
    alt: str = ""  # this and the width, in inches, are known once it is saved
    width: float = 0


Parts = Iterator[Picture | Table | str]
Part = Callable[[Run], Parts]


def pages(name: str, items: Sequence[T], size: int) -> Iterator[tuple[str, Sequence[T]]]:
    """Splits what would be illegible in one figure or table. The first page keeps the plain name."""
    for index, start in enumerate(range(0, len(items), size)):
        yield f"{name}-{index + 1}" if index else name, items[start : start + size]


@dataclass
class JudgedClaim:
    """A row of verdicts.csv, and where its evidence is."""

    claim: str
    verdict: str
    reported: str
    measured: str
    test: str
    experiment: str
    noise: str
    evidence: str  # the name of a figure or a table
    decided_by: Link | None  # the row there


@dataclass
class Section:
    name: str
    title: str
    answer: Answer | None = None
    paragraphs: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    post: Post | None = None
    claims: list[JudgedClaim] = field(default_factory=list)

    @property
    def tally(self) -> dict[str, int]:
        return dict(Counter(claim.verdict for claim in self.claims).most_common())

    def as_json(self) -> dict[str, Any]:
        """What a plotting job hands to the report."""
        tables = [
            vars(table) | {"rows": [list(map(_cell_as_json, row)) for row in table.rows]}
            for table in self.tables
        ]
        return vars(self) | {"pictures": list(map(vars, self.pictures)), "tables": tables}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        tables = [
            Table(**table | {"rows": [[_cell_from_json(*cell) for cell in row] for row in table["rows"]]})
            for table in stored["tables"]
        ]
        pictures = [Picture(**picture) for picture in stored["pictures"]]
        return cls(stored["name"], stored["title"], None, stored["paragraphs"], pictures, tables)

    def fill(self, run: Run, parts: Iterable[Part], save: Callable[[Picture], Picture] = lambda p: p) -> None:
        """`save` gets each picture as it is made, so that a large run's figures are never all in memory."""
        for part in parts:
            try:
                for item in part(run):
                    if isinstance(item, Picture):
                        self.pictures.append(save(item))
                    elif isinstance(item, str):
                        self.paragraphs.append(item)
                    elif item.rows:
                        self.tables.append(item)
            except NotMeasured as reason:
                subject = part.__name__.replace("_", " ")
                self.paragraphs.append(f"The {subject}: {NOT_MEASURED}, because {reason}.")


@dataclass
class Document:
    title: str
    about: str  # what was measured, and where
    trust: str
    warnings: list[Caution]
    sections: list[Section]  # those with an answer are in the summary
    left_out: str  # the puzzles without samples, in a sentence
    printed: list[str]  # the tables that a terminal shows

    @cached_property
    def titles(self) -> dict[str, str]:
        """Each figure's and table's number, by its anchor."""
        pictures = [picture.name for section in self.sections for picture in section.pictures]
        tables = [table.name for section in self.sections for table in section.tables]
        return {f"figure-{name}": f"Figure {number}" for number, name in enumerate(pictures, 1)} | {
            name: f"Table {number}" for number, name in enumerate(tables, 1)
        }

    @property
    def names(self) -> list[str]:
        return [section.name for section in self.sections]

    def anchor(self, name: str) -> str:
        """Of the figure or else the table with that name; empty if the run has neither."""
        return next(filter(self.titles.__contains__, (f"figure-{name}", name)), "")
