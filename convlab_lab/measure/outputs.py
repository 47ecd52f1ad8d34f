"""Holds what a program printed or wrote against the baseline's."""

import re
from collections.abc import Mapping
from itertools import zip_longest

import numpy as np

from convlab_lab.measure.checking import array_error
from convlab_lab.measure.subject import CaseWrong

Outputs = Mapping[str, bytes]  # by "stdout", "stderr" or a file's name
TOLERANCE = 1e-4  # of a number's size, unless the study sets one
# One within a word, such as a hash or a version, is text.
_NUMBER = re.compile(r"(?<![\w.])([-+]?(?:\d+\.\d*|\.\d+|\d+(?=[eE][-+]\d|\b))(?:[eE][-+]?\d+)?)(?![\d.])")
_SHOWN = 60  # characters of a line


def _last_digit(number: str) -> float:
    digits, _, exponent = number.lower().partition("e")
    return float(f"1e{int(exponent or 0) - len(digits.partition('.')[2])}")


def _parts(line: str) -> list[str]:
    """Text and numbers in turn. A NaN's sign means nothing, and a number's padding follows from it."""
    parts = _NUMBER.split(line.replace("-nan", "nan"))
    parts[:-1:2] = [text.rstrip(" ") for text in parts[:-1:2]]
    return parts


def _line_error(found: str, right: str, tolerance: float | None) -> float:
    ours, theirs = _parts(found), _parts(right)
    if len(ours) != len(theirs) or ours[::2] != theirs[::2]:
        return np.inf
    pairs = [pair for pair in zip(ours[1::2], theirs[1::2], strict=True) if pair[0] != pair[1]]
    if any(first.lstrip("+-").isdigit() and second.lstrip("+-").isdigit() for first, second in pairs):
        return np.inf
    values, answers = np.array(pairs, dtype=float).reshape(-1, 2).T
    scale = np.maximum(np.abs(answers), np.finfo(float).tiny)
    if tolerance is None:  # the factor allows for the rounding of the difference itself
        scale = np.maximum(scale, [1.001 * min(map(_last_digit, pair)) / TOLERANCE for pair in pairs])
    return array_error(values, answers, scale)


def _text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _excerpts(found: str | None, right: str | None) -> tuple[str, str]:
    same = (a == b for a, b in zip(found or "", right or "", strict=False))
    start = max(0, [*same, False].index(False) - _SHOWN // 2)
    first, second = (
        "nothing" if line is None else repr(line[start : start + _SHOWN]) for line in (found, right)
    )
    return first, second


def error_of(
    found: Outputs, right: Outputs, tolerance: float | None, baseline: str = "the baseline"
) -> float:
    """The largest error of a number that is not whole. Raises CaseWrong, with the place, if they differ."""
    worst, limit = 0.0, TOLERANCE if tolerance is None else tolerance
    for name, expected in right.items():
        if found[name] == expected:
            continue
        ours, theirs = _text(found[name]), _text(expected)
        if ours is None or theirs is None:
            raise CaseWrong(f"its {name} is not text, and differs from that of {baseline}")
        for number, (line, answer) in enumerate(zip_longest(ours.split("\n"), theirs.split("\n")), 1):
            if line != answer:
                worst = max(worst, np.inf if None in (line, answer) else _line_error(line, answer, tolerance))
                if worst > limit:
                    given, wanted = _excerpts(line, answer)
                    raise CaseWrong(f"line {number} of its {name} has {given} where {baseline} has {wanted}")
    return worst
