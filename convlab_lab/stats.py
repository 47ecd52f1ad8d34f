"""Intervals. A round is the unit: samples from one worker are not independent of each other."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convlab_lab import units

CONFIDENCE = 0.95
TIE = 1.02
GAP = 1.5  # the ratio from which a claim calls one thing slower, and a noise floor silences a verdict


class Series(NamedTuple):
    """One case's samples: the round of each, its place in that round, and its value."""

    round: np.ndarray
    order: np.ndarray
    value: np.ndarray
    looks: int = 1  # the round counts at which the case could have stopped
    layout: np.ndarray | None = None  # of each sample, if the case had several. Every round then has them all

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray], column: str, looks: int) -> "Series":
        layout = columns["layout"] if np.any(columns.get("layout", 0)) else None
        return cls(columns["round"], columns["order"], columns[column], looks, layout)

    @property
    def layouts(self) -> int:
        return 1 if self.layout is None else int(self.layout.max()) + 1

    def in_layout(self, layout: int) -> "Series":
        """A case with a single layout is the same in all."""
        if self.layout is None:
            return self
        chosen = self.layout == layout
        return Series(self.round[chosen], self.order[chosen], self.value[chosen], self.looks)


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float
    cases: tuple[object, ...] = field(default=(), compare=False, repr=False)  # whose samples it comes from

    def __str__(self) -> str:
        return f"{self.factor} [{', '.join(units.bounds(self.value, self.low, self.high))}]"

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2

    @property
    def factor(self) -> str:
        """A ratio without its interval."""
        return f"{units.measured(self.value, self.margin)}×"

    @property
    def duration(self) -> str:
        return units.duration(self.value, self.margin)

    @property
    def duration_with_ends(self) -> str:
        low, high = (units.duration(end, self.margin) for end in (self.low, self.high))
        return f"{self.duration} [{low}, {high}]"

    def holding(self, value: float) -> "Interval":
        """With another estimate of the same thing. It only ever widens, so it misses no more often."""
        return Interval(value, min(self.low, value), max(self.high, value), self.cases)

    def inverse(self) -> "Interval":
        return Interval(1 / self.value, 1 / self.high, 1 / self.low, self.cases)

    def scaled(self, factor: float) -> "Interval":
        return Interval(self.value * factor, self.low * factor, self.high * factor, self.cases)

    def exp(self) -> "Interval":
        value, low, high = np.exp(np.clip([self.value, self.low, self.high], -600, 600)).tolist()
        return Interval(value, low, high, self.cases)

    def of(self, *cases: object) -> "Interval":
        return replace(self, cases=cases)

    @property
    def above_one(self) -> bool:
        return self.low > 1 and self.value > TIE

    @property
    def differs(self) -> bool:
        """Whether a ratio is neither noise nor a tie."""
        return self.above_one or (self.high < 1 and self.value < 1 / TIE)


def _quantile(freedom: float, looks: int) -> float:
    """Student's. The chance of a miss is shared among the looks, so it holds wherever a case stops."""
    from scipy.special import stdtrit  # here, because planning a run needs this module but no intervals

    return float(stdtrit(freedom, 1 - (1 - CONFIDENCE) / 2 / looks))


def mean_interval(per_round: ArrayLike, looks: int = 1) -> Interval:
    """The t-interval of a mean; unbounded when there is a single round."""
    values = np.asarray(per_round, dtype=float)
    mean = float(values.mean())
    if len(values) < 2:
        return Interval(mean, -math.inf, math.inf)
    half = _quantile(len(values) - 1, looks) * float(values.std(ddof=1)) / math.sqrt(len(values))
    return Interval(mean, mean - half, mean + half)


def round_medians(series: Series) -> np.ndarray:
    """With several layouts, the geometric mean of their medians."""
    if series.layouts > 1:
        return np.exp(np.log([round_medians(series.in_layout(n)) for n in range(series.layouts)]).mean(0))
    return np.array([np.median(series.value[series.round == index]) for index in np.unique(series.round)])


def neighbour_differences(first: Series, second: Series) -> np.ndarray:
    """For each shared round, the median of first − second over samples taken next to each other.

    With several layouts it is the mean of their medians, so rounds differ by noise and never by layout.
    """
    if (layouts := max(first.layouts, second.layouts)) > 1:
        pairs = ((first.in_layout(layout), second.in_layout(layout)) for layout in range(layouts))
        return np.array([neighbour_differences(*pair) for pair in pairs]).mean(0)
    medians = []
    for index in np.intersect1d(first.round, second.round):
        a, b = first.round == index, second.round == index
        distance = np.abs(first.order[a][:, None] - second.order[b][None, :])
        differences = first.value[a][:, None] - second.value[b][None, :]
        # Each sample of the sparser case takes its nearest neighbour; with equal counts both cases do,
        # so that swapping the two gives exactly the opposite result.
        rows, columns = distance.shape
        nearest = []
        if rows <= columns:
            nearest.append(differences[np.arange(rows), distance.argmin(axis=1)])
        if columns <= rows:
            nearest.append(differences[distance.argmin(axis=0), np.arange(columns)])
        medians.append(np.median(np.concatenate(nearest)))
    return np.array(medians)


def log_ratios(first: Series, second: Series) -> np.ndarray:
    return neighbour_differences(*(s._replace(value=np.log(s.value)) for s in (first, second)))


def ratio(first: Series, second: Series, among: int = 1) -> Interval:
    """first / second, for two cases that alternated. `among` such ratios share its chance of a miss."""
    return mean_interval(log_ratios(first, second), min(first.looks, second.looks) * among).exp()


def difference(first: Series, second: Series) -> Interval:
    return mean_interval(neighbour_differences(first, second), min(first.looks, second.looks))


def unpaired_ratio(first: Series, second: Series, drift: float) -> Interval:
    """first / second for cases timed apart: Welch's interval, widened by a factor of `drift`."""
    a, b = np.log(round_medians(first)), np.log(round_medians(second))
    centre = float(a.mean() - b.mean())
    if min(len(a), len(b)) < 2:
        return Interval(centre, -math.inf, math.inf).exp()
    spread_a, spread_b = a.var(ddof=1) / len(a), b.var(ddof=1) / len(b)
    half = math.log(drift)
    if spread_a + spread_b > 0:
        freedom = (spread_a + spread_b) ** 2 / (spread_a**2 / (len(a) - 1) + spread_b**2 / (len(b) - 1))
        half += _quantile(freedom, max(first.looks, second.looks)) * math.sqrt(spread_a + spread_b)
    return Interval(centre, centre - half, centre + half).exp()


def mean_ratio(ratios: Sequence[Interval]) -> Interval:
    """Their geometric mean. Its ends are the means of theirs, which allows for any dependence among them."""
    value, low, high = (geometric_mean([getattr(r, end) for r in ratios]) for end in ("value", "low", "high"))
    return Interval(value, low, high)


def geometric_mean(ratios: ArrayLike) -> float:
    return float(np.exp(np.log(np.asarray(ratios, dtype=float)).mean()))
