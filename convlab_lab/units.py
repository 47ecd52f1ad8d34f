"""Quantities as people read them."""

import math
from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal


def number(value: float) -> str:
    """Three significant digits, without an exponent in the everyday range."""
    if math.isinf(value) or abs(value) > 1e15:
        return "∞" if value > 0 else "−∞"
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def _digits(value: float, margin: float) -> int:
    """Two significant digits, and a third if `margin`, which is how far the value may be off, supports it."""
    second = 10 ** (math.floor(math.log10(abs(value))) - 1)
    return 3 if margin < second else 2


def _rounded(value: float, digits: int, rounding: str = ROUND_HALF_EVEN) -> str:
    exact = Decimal(f"{value:.12g}")
    return f"{exact.quantize(Decimal(1).scaleb(exact.adjusted() + 1 - digits), rounding):,f}"


def measured(value: float, margin: float) -> str:
    """With no more digits than its margin supports."""
    return _rounded(value, _digits(value, margin)) if 1e-6 < abs(value) < 1e15 else number(value)


def bounds(value: float, low: float, high: float) -> tuple[str, str]:
    """An interval's ends, rounded outwards to the last digit of its value."""

    def end(bound: float, rounding: str) -> str:
        if not (1e-6 < abs(bound) < 1e15 and 1e-6 < abs(value) < 1e15):
            return "0" if abs(bound) <= 1e-6 else number(bound)
        longer = math.floor(math.log10(abs(bound))) - math.floor(math.log10(abs(value)))
        return _rounded(bound, min(3, max(2, _digits(value, (high - low) / 2) + longer)), rounding)

    return end(low, ROUND_FLOOR), end(high, ROUND_CEILING)


def _scaled(value: float, units: dict[str, float], margin: float | None = None) -> str:
    unit = next((unit for unit, size in units.items() if abs(value) >= size * 0.9995), list(units)[-1])
    size = units[unit]
    return f"{number(value / size) if margin is None else measured(value / size, margin / size)} {unit}"


def duration(seconds: float, margin: float | None = None) -> str:
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}, margin)


def size(count: float) -> str:
    return _scaled(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count:,} {noun}s"


def listing(items: Iterable[object]) -> str:
    """As in a sentence: a, b and c."""
    *first, last = [*map(str, items)] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def some(names: Sequence[str], most: int) -> str:
    """A listing that only counts the names after the first few."""
    more = len(names) - most
    return listing([*names[:most], plural(more, "other")] if more > 0 else names)
