"""Quantities as people read them."""

import math


def number(value: float) -> str:
    """Three significant digits, without an exponent in the everyday range."""
    if math.isinf(value) or abs(value) > 1e15:
        return "∞" if value > 0 else "−∞"
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def _scaled(value: float, units: dict[str, float]) -> str:
    unit = next((unit for unit, size in units.items() if abs(value) >= size * 0.9995), list(units)[-1])
    return f"{number(value / units[unit])} {unit}"


def duration(seconds: float) -> str:
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9})


def size(count: float) -> str:
    return _scaled(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
