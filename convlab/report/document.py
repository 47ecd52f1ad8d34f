"""A report's content, apart from how each format shows it. All text here is plain text."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from convlab import units
from convlab.analysis.claims import Answer
from convlab.analysis.run import NotMeasured, Run, TimedCase, TimedGroup, where_measured
from convlab.stats import Interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOT_MEASURED = "not measured"


class Quantity(str):
    """A cell's text, with the number that it sorts by."""

    value: float

    def __new__(cls, value: float, show: Callable[[float], str] = units.number) -> Self:
        cell = super().__new__(cls, NOT_MEASURED if math.isnan(value) else show(value))
        cell.value = float(value)
        return cell


def seconds(value: float) -> Quantity:
    return Quantity(value, units.duration)


def times(ratio: Interval) -> Quantity:
    return Quantity(ratio.value, lambda _: str(ratio))


def percent(share: float) -> Quantity:
    return Quantity(share, lambda value: f"{units.number(100 * value)}%")


def speedup(group: TimedGroup, case: TimedCase) -> str:
    return next(map(times, where_measured(group.speedup, [case])), NOT_MEASURED)


@dataclass
class Table:
    name: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False  # long, and for looking things up


@dataclass
class Picture:
    name: str
    caption: str
    figure: "Figure | None" = None  # until it is saved


Parts = Iterator[Picture | Table | str]


@dataclass
class Section:
    name: str
    title: str
    answer: Answer | None = None
    paragraphs: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        """What a plotting job hands to the report: all but the answer."""
        tables = [
            vars(table)
            | {"rows": [[(cell, getattr(cell, "value", None)) for cell in row] for row in table.rows]}
            for table in self.tables
        ]
        pictures = [(picture.name, picture.caption) for picture in self.pictures]
        return vars(self) | {"pictures": pictures, "tables": tables}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        def cell(text: str, value: float | None) -> str:
            return text if value is None else Quantity(value, lambda _: text)

        tables = [
            Table(**table | {"rows": [[cell(*pair) for pair in row] for row in table["rows"]]})
            for table in stored["tables"]
        ]
        pictures = [Picture(*pair) for pair in stored["pictures"]]
        return cls(stored["name"], stored["title"], None, stored["paragraphs"], pictures, tables)

    def fill(
        self, run: Run, parts: Iterable[Callable[[Run], Parts]], draw: Callable[[Picture], None]
    ) -> None:
        """`draw` gets each picture as it is made, so that a large run's figures are never all in memory."""
        for part in parts:
            try:
                for item in part(run):
                    if isinstance(item, Picture):
                        draw(item)
                        self.pictures.append(Picture(item.name, item.caption))
                    elif isinstance(item, str):
                        self.paragraphs.append(item)
                    elif item.rows:
                        self.tables.append(item)
            except NotMeasured as reason:
                self.paragraphs.append(
                    f"{part.__name__.replace('_', ' ').capitalize()}: not measured: {reason}."
                )


@dataclass
class Document:
    title: str
    subtitle: str
    verdicts: list[tuple[str, list[tuple[str, str]]]]  # a puzzle's name, and its claims' names and verdicts
    warnings: list[str]
    sections: list[Section]
    printed: list[str]  # the tables that a terminal shows
