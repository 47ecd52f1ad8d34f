"""A study's arguments and results: tensors, arrays, numbers, and tuples, lists or dicts of them."""

import copy
import math
import numbers
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from convlab_lab.measure.subject import CaseWrong

# For the coarsest floating-point type among the arguments and the answer. Anything else must be exact.
TOLERANCES = {
    "bfloat16": 5e-2,
    "float16": 1e-2,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float64": 1e-9,
    "complex128": 1e-9,
}


@dataclass(frozen=True)
class Leaf:
    value: Any  # an array, or any other object
    dtype: str = ""  # as it came, if it is an array


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 16 and set(map(type, value)) <= {int, float}


def _leaves(value: Any, place: str) -> Iterator[tuple[str, Leaf]]:
    if _is_tensor(value):
        dtype, dense = str(value.dtype).removeprefix("torch."), value.detach().to_dense()
        is_narrow = dense.is_floating_point() and dense.element_size() < 4
        yield place, Leaf((dense.float() if is_narrow else dense).numpy(force=True), dtype)
    elif isinstance(value, np.ndarray | np.generic | numbers.Number) or _is_numbers(value):
        array = np.asarray(value)
        yield place, Leaf(array, array.dtype.name) if array.dtype.kind in "biufc" else Leaf(array.tolist())
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{place}[{key!r}]")
    else:
        yield place, Leaf(value)


def flattened(value: Any, name: str = "result") -> dict[str, Leaf]:
    """Each leaf by its place, such as result[0]. The arrays share their memory with `value`."""
    return dict(_leaves(value, name))


def default_tolerance(*flat: dict[str, Leaf]) -> float:
    return max((TOLERANCES.get(leaf.dtype, 0) for leaves in flat for leaf in leaves.values()), default=0)


def _array_error(found: np.ndarray, right: np.ndarray) -> float:
    """The largest error over the answer's largest magnitude. NaN and infinity must be where it has them."""
    if np.array_equal(found, right, equal_nan=True):
        return 0.0
    finite = np.isfinite(right)
    if not np.array_equal(found[~finite], right[~finite], equal_nan=True):
        return math.inf
    wide = np.result_type(found, right, np.float64)
    found, right = found[finite].astype(wide), right[finite].astype(wide)
    error = float(np.abs(found - right).max() / (np.abs(right).max() or 1))
    return (
        math.inf if math.isnan(error) else max(error, sys.float_info.min)
    )  # large integers round to one float


def error_of(result: dict[str, Leaf], answer: dict[str, Leaf], whole_numbers_exact: bool) -> float:
    if result.keys() != answer.keys():
        raise CaseWrong(f"it gives {_listed(result)} where the reference gives {_listed(answer)}")
    errors = [0.0]
    for place, right in answer.items():
        found = result[place]
        if not (right.dtype and found.dtype):
            if right.dtype or found.dtype or not _are_equal(found.value, right.value):
                raise CaseWrong(f"{place} is {_described(found)} where the reference has {_described(right)}")
        elif found.value.shape != right.value.shape:
            raise CaseWrong(
                f"{place} has the shape {found.value.shape}, and the reference {right.value.shape}"
            )
        else:
            errors.append(_array_error(found.value, right.value))
            if errors[-1] and whole_numbers_exact and right.value.dtype.kind in "biu":
                raise CaseWrong(f"{place} differs from the reference's whole numbers")
    return max(errors)


def _are_equal(first: Any, second: Any) -> bool:
    with suppress(TypeError, ValueError):
        return bool(first == second)
    return False


def _described(leaf: Leaf) -> str:
    return f"{leaf.dtype} of shape {leaf.value.shape}" if leaf.dtype else repr(leaf.value)[:40]


def _listed(leaves: dict[str, Leaf]) -> str:
    places = [*leaves][:4] + (["…"] if len(leaves) > 4 else [])
    return ", ".join(places) or "nothing"


def first_change(now: dict[str, Leaf], before: dict[str, Leaf]) -> str | None:
    """The place of an array or number that differs. Other objects cannot be told from their copies."""
    for place in before | now:
        old, new = before.get(place), now.get(place)
        if not old or not new or (old.dtype and not np.array_equal(old.value, new.value, equal_nan=True)):
            return place
    return None


def outline(leaves: dict[str, Leaf]) -> dict[str, Any]:
    """What arguments are, apart from their arrays' values."""
    return {place: (leaf.dtype, leaf.value.shape) if leaf.dtype else None for place, leaf in leaves.items()}


def refilled(target: Any, source: Any) -> Any:
    """A copy of `source`, in the memory of `target` as far as it fits there."""
    is_alike = type(target) is type(source)
    if is_alike and (_is_tensor(source) or isinstance(source, np.ndarray)):
        if (target.shape, target.dtype) == (source.shape, source.dtype):
            with suppress(RuntimeError, ValueError):  # an expanded or read-only view
                (target.detach() if _is_tensor(target) else target)[...] = source
                return target
    elif is_alike and type(source) in (list, tuple) and len(target) == len(source):
        items = source if _is_numbers(source) else list(map(refilled, target, source))
        if isinstance(target, tuple):
            return tuple(items)
        target[:] = items
        return target
    elif is_alike and isinstance(source, dict) and target.keys() == source.keys():
        target.update({key: refilled(target[key], item) for key, item in source.items()})
        return target
    return copy.deepcopy(source)
