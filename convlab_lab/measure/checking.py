"""The one checker: how far a result is from the right answer, and how far it may be."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from convlab_lab.measure.leaves import Leaves, as_array, is_equal
from convlab_lab.measure.subject import CaseWrong

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# For the coarsest floating-point type among the arguments and the answer. Anything else must be exact.
TOLERANCES = {
    "bfloat16": 5e-2,
    "float16": 1e-2,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float64": 1e-9,
    "complex128": 1e-9,
}
BLOCK = 8192  # values that are compared at a time
Scales = Mapping[str, Any]  # for a result's arrays by their place: what the error of each value is divided by


def tolerance(dtype: str, terms: int) -> float:
    """For a sum, whose rounding errors add up like a random walk. The cap lets it still fail in 16 bits."""
    epsilon = EPSILON[dtype]
    return min(8 * epsilon * math.sqrt(max(terms, 16)), max(8 * epsilon, 1e-3))


def default_tolerance(*flat: Leaves) -> float:
    return max((TOLERANCES.get(leaf.dtype, 0) for leaves in flat for leaf in leaves.values()), default=0)


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.result_type(array, np.float64), copy=False)


def largest(array: np.ndarray) -> float:
    """The largest finite magnitude."""
    if array.dtype.kind == "f" and math.isfinite(most := max(array.max(initial=0), -array.min(initial=0))):
        return float(most)  # without a copy, as every worker's result is checked twice
    sizes = np.abs(_widened(array))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def norm(arrays: Iterable[np.ndarray]) -> float:
    return math.sqrt(sum(np.square(np.abs(_widened(array))).sum() for array in arrays))


def own_scale(right: np.ndarray) -> np.ndarray:
    """Each value's own magnitude, but at least the median one, since a sum can land near zero by chance."""
    sizes = np.nan_to_num(np.abs(_widened(right)), nan=0, posinf=0)
    return np.maximum(sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1)


def _block_error(found: np.ndarray, right: np.ndarray, scale: np.ndarray) -> float:
    errors = np.abs(found - right) / scale
    if math.isfinite(error := errors.max()):
        return float(error)
    is_same = (found == right) | (np.isnan(found) & np.isnan(right))
    return float(np.where(is_same, 0, np.where(np.isnan(errors), np.inf, errors)).max())


def array_error(found: np.ndarray, right: np.ndarray, scale: Any = None) -> float:
    """The largest error over `scale`, which by default is the answer's largest magnitude.

    NaN and infinity must be where the answer has them.
    """
    with np.errstate(all="ignore"):
        scale = np.asarray((largest(right) or 1) if scale is None else scale)
        # A block at a time, as new memory is slow in a new worker.
        how: Any = ["external_loop", "buffered", "zerosize_ok"]
        types = [np.result_type(array, np.float64) for array in (found, right, scale)]
        blocks = np.nditer([found, right, scale], how, op_dtypes=types, buffersize=BLOCK)
        error = max((_block_error(*block) for block in blocks), default=0.0)
    if not error and right.dtype.kind in "iu" and not np.array_equal(found, right):
        return sys.float_info.min  # large integers round to one float
    return error


def relative_error(result: Any, reference: np.ndarray, least_scale: float = 0) -> float:
    """For one tensor or array, whose axes of length 1 do not count. It is infinite for anything else."""
    found = as_array(result)
    if found.squeeze().shape != reference.squeeze().shape or found.dtype.kind not in "fiubc":
        return math.inf
    return array_error(found.reshape(reference.shape), reference, max(largest(reference), least_scale) or 1)


def norm_error(results: Sequence[Any], references: Sequence[Any], least_scale: float = 0) -> float:
    """The error's norm over the answer's. It suits gradients, where rounding moves a few values far."""
    found, right = (list(map(as_array, arrays)) for arrays in (results, references))
    if [array.shape for array in found] != [array.shape for array in right]:
        return math.inf
    error = norm(a - _widened(b) for a, b in zip(found, right, strict=True)) / (
        max(norm(right), least_scale) or 1
    )
    return math.inf if math.isnan(error) else error


def error_of(result: Leaves, answer: Leaves, scales: Scales, whole_numbers_exact: bool = True) -> float:
    """For a result of any form. Raises CaseWrong where no figure describes how it differs."""
    if result.keys() != answer.keys():
        raise CaseWrong(f"it gives {_listed(result)} where the reference gives {_listed(answer)}")
    errors = [0.0]
    for place, right in answer.items():
        found = result[place]
        if not (right.dtype and found.dtype):
            if right.dtype or found.dtype or not is_equal(place, found.value, right.value):
                raise CaseWrong(f"{place} is {found} where the reference has {right}")
        elif found.value.shape != right.value.shape:
            raise CaseWrong(
                f"{place} has the shape {found.value.shape}, and the reference {right.value.shape}"
            )
        else:
            errors.append(array_error(found.value, right.value, scales.get(place)))
            if errors[-1] and whole_numbers_exact and not right.is_inexact:
                raise CaseWrong(f"{place} differs from the reference's whole numbers")
    return max(errors)


def _listed(leaves: Leaves) -> str:
    places = [*leaves][:4] + (["…"] if len(leaves) > 4 else [])
    return ", ".join(places) or "nothing"
