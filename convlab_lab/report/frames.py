"""The tidy frames that figures draw: a row a point, and a column a variable, with its unit in its name.

`panel` and `series` say what a point belongs to, and `row` and `column` where it is on a named axis.
"""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from convlab_lab import units
from convlab_lab.analysis.run import TimedCase
from convlab_lab.stats import Interval

KEY = "key"  # what a series is known by once it has been renamed. It is added for drawing, and is in no CSV
SERIES = ("series", "variant", "variant_id")  # the names that a series goes by
NAMED = ("panel", "series", "row", "column")


def factor(value: float) -> str:
    return f"{value:,g}×"


@dataclass(frozen=True)
class Measure:
    """A measured variable. It has three columns: the value, and the ends of its interval."""

    name: str
    unit: str
    label: str  # of its axis
    tick: Callable[[float], str] = factor

    @property
    def columns(self) -> tuple[str, str, str]:
        value, low, high = (
            "_".join(filter(None, (self.name, end, self.unit))) for end in ("", "low", "high")
        )
        return value, low, high

    @property
    def column(self) -> str:
        return self.columns[0]

    def of(self, interval: Interval | None) -> dict[str, float]:
        values = (interval.value, interval.low, interval.high) if interval else (math.nan,) * 3
        return dict(zip(self.columns, values, strict=True))

    def texts(self, frame: pd.DataFrame) -> list[str]:
        """Each row's value as the report's tables give it."""
        intervals = (Interval(*values) for values in frame[list(self.columns)].to_numpy().tolist())
        return [
            "" if math.isnan(i.value) else i.duration if self.unit == "s" else i.factor for i in intervals
        ]

    def ends(self, frame: pd.DataFrame) -> tuple[Any, Any]:
        """Cut at tenfold, so that one wild interval does not flatten a figure."""
        value, low, high = (frame[column] for column in self.columns)
        return low.clip(lower=value / 10), high.clip(upper=value * 10)


TIME = Measure("time", "s", "time per call", units.duration)


def speedup_over(baseline: str) -> Measure:
    return Measure("speedup", "ratio", f"speed-up over {baseline}")


def named(case: TimedCase) -> dict[str, str]:
    return dict(zip(SERIES, (case.name, case.variant, case.id), strict=True))


def timed(case: TimedCase, **place: Any) -> dict[str, Any]:
    """The row of a case's time."""
    return {**place, **named(case), **TIME.of(case.interval if case.ok else None)}


def _parts(text: str) -> list[str]:
    """With the separators between them."""
    return re.split(r"([,;:] | over | \| )", text)


def names_in(frame: pd.DataFrame, columns: Collection[str], in_parts: bool = False) -> "pd.Series[Any]":
    """For each row, the names that it has in those columns."""
    rows = frame.filter(list(columns)).fillna("").astype(str).to_numpy().tolist()
    names = [[*row, *(part for text in row if in_parts for part in _parts(text)[::2])] for row in rows]
    return pd.Series(names, frame.index, dtype=object)


def having(names: "pd.Series[Any]", wanted: Collection[str]) -> "pd.Series[bool]":
    folded = {name.casefold() for name in wanted}
    return names.map(lambda own: not folded.isdisjoint(map(str.casefold, own))).astype(bool)


def renamed(text: str, labels: Mapping[str, str], *aliases: str) -> str:
    """By `figures.labels`: the whole name or an alias of it, or else each part between commas or bars."""
    folded = {old.casefold(): new for old, new in labels.items()}
    whole = next((folded[key] for name in (text, *aliases) if (key := name.casefold()) in folded), None)
    return whole or "".join(folded.get(part.casefold(), part) for part in _parts(text))


def relabelled(frame: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """With the user's labels, and with each series' key."""
    frame = frame.assign(**{KEY: frame.get("variant_id", frame.get("series", ""))})
    aliases = {"series": SERIES, "row": ("row", "row_id")}
    for column in frame.filter(NAMED) if labels else ():
        names = names_in(frame, aliases.get(str(column), [str(column)]))
        frame[column] = [renamed(name, labels, *others) for name, *others in names]
    return frame
