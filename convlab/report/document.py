"""A report's content, apart from how each format shows it. All text here is plain text."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from matplotlib.figure import Figure

from convlab import units
from convlab.analysis.claims import Answer
from convlab.analysis.run import TimedGroup, TimedCase, where_measured
from convlab.stats import Interval

NOT_MEASURED = "not measured"


class Quantity(str):
    """A cell's text, with the number that it sorts by."""

    value: float

    def __new__(cls, value: float, show: Callable[[float], str] = units.number) -> Self:
        cell = super().__new__(cls, NOT_MEASURED if math.isnan(value) else show(value))
        cell.value = value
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
    figure: Figure


Parts = Iterator[Picture | Table | str]


@dataclass
class Section:
    name: str
    title: str
    answer: Answer | None = None
    paragraphs: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


@dataclass
class Document:
    title: str
    subtitle: str
    verdicts: list[tuple[str, list[tuple[str, str]]]]  # a puzzle's name, and its claims' names and verdicts
    warnings: list[str]
    sections: list[Section]
