"""Checks results that another interpreter has handed over, in the form of portable/other_interpreter.py."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from convlab_lab.measure import checking
from convlab_lab.measure.leaves import Leaf, Leaves, flattened
from convlab_lab.measure.subject import CaseFailed


def _leaves(value: Any, place: str = "result") -> Leaves:
    if isinstance(value, dict) and "array of" in value:
        dtype = value["array of"]
        array = (
            np.frombuffer(value["bytes"], dtype).reshape(value["shape"])
            if "bytes" in value
            else np.array(value["values"])
        )
        return {place: Leaf(array, dtype)}
    if isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(item, dict | list) for item in value)
    ):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: leaf for key, item in items for at, leaf in _leaves(item, f"{place}[{key}]").items()}
    return flattened(value, place)


def error_of(results: list[bytes], answers: list[bytes], tolerance: float | None) -> tuple[float, float]:
    """The error of the results, and its tolerance."""
    if not answers:
        raise CaseFailed("there is no reference, and no variant gave an answer that could stand for one")
    errors, limit = [], tolerance or 0.0
    for result, answer in zip(results, answers, strict=False):
        found, right = _leaves(pickle.loads(result)), _leaves(pickle.loads(answer))
        if all(leaf.value is None for leaf in right.values()):
            raise CaseFailed(
                "it returns nothing, so nothing can be checked. Return the result, or set `in_place: true`"
            )
        scales = {at: checking.own_scale(leaf.value) for at, leaf in right.items() if leaf.is_inexact}
        errors.append(checking.error_of(found, right, scales if tolerance is None else {}, tolerance is None))
        limit = checking.default_tolerance(found, right) if tolerance is None else tolerance
    return max(errors), limit


def error_against_file(
    results: list[bytes], answers: Path | None, tolerance: float | None
) -> tuple[float, float]:
    return error_of(results, pickle.loads(answers.read_bytes()) if answers else [], tolerance)
