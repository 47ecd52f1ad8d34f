"""A study's arguments: whether a call has changed them, and copies of them."""

import copy
from contextlib import suppress
from typing import Any

import numpy as np

from convlab_lab.measure.leaves import Leaves, is_a, is_numbers


def _is_tensor(value: Any) -> bool:
    return is_a(value, "torch", "Tensor")


def first_change(now: Leaves, before: Leaves) -> str | None:
    """The place of an array or number that differs. Other objects cannot be told from their copies."""
    for place in before | now:
        old, new = before.get(place), now.get(place)
        if not old or not new or (old.dtype and not np.array_equal(old.value, new.value, equal_nan=True)):
            return place
    return None


def nudged(value: Any, share: float, seed: int) -> Any:
    """A copy whose floating-point values have each moved at random by about that share of themselves."""
    generator = np.random.default_rng(seed)

    def moved(item: Any) -> Any:
        if _is_tensor(item) and (item.is_floating_point() or item.is_complex()) and not item.is_sparse:
            factors = item.new_tensor(1 + share * generator.standard_normal(tuple(item.shape)))
            return (item.detach() * factors).requires_grad_(item.requires_grad)
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "fc":
            return np.multiply(item, 1 + share * generator.standard_normal(item.shape)).astype(item.dtype)
        if type(item) is float:
            return item * (1 + share * generator.standard_normal())
        if type(item) in (list, tuple):
            return type(item)(map(moved, item))
        if type(item) is dict:
            return {key: moved(part) for key, part in item.items()}
        if is_a(item, "pandas", "DataFrame"):
            return item.apply(moved)
        if is_a(item, "pandas", "Series") and item.dtype.kind == "f":
            return (item * (1 + share * generator.standard_normal(len(item)))).astype(item.dtype)
        return copy.deepcopy(item)

    return moved(value)


def refilled(target: Any, source: Any) -> Any:
    """A copy of `source`, in the memory of `target` as far as it fits there."""
    is_alike = type(target) is type(source)
    if is_alike and (_is_tensor(source) or isinstance(source, np.ndarray)):
        if (target.shape, target.dtype) == (source.shape, source.dtype):
            with suppress(RuntimeError, ValueError):  # an expanded or read-only view
                (target.detach() if _is_tensor(target) else target)[...] = source
                return target
    elif is_alike and type(source) in (list, tuple) and len(target) == len(source):
        items = source if is_numbers(source) else list(map(refilled, target, source))
        if isinstance(target, tuple):
            return tuple(items)
        target[:] = items
        return target
    elif is_alike and isinstance(source, dict) and target.keys() == source.keys():
        target.update({key: refilled(target[key], item) for key, item in source.items()})
        return target
    return copy.deepcopy(source)
