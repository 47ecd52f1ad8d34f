"""How far a result is from the right answer, and how far it may be."""

import math
from typing import Any

import numpy as np

EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def relative_error(result: Any, reference: np.ndarray) -> float:
    """The largest error over the largest reference magnitude; infinite for a wrong shape or a non-number."""
    if hasattr(result, "detach"):
        result = result.detach()
        result = (result.float() if result.element_size() < 4 else result).numpy()
    result = np.asarray(result)
    if result.squeeze().shape != reference.squeeze().shape or result.dtype.kind not in "fiub":
        return math.inf
    difference = result.reshape(reference.shape) - reference
    largest = max(abs(float(difference.max())), abs(float(difference.min())))
    return (
        largest / (max(float(reference.max()), -float(reference.min())) or 1)
        if largest == largest
        else math.inf
    )


def tolerance(dtype: str, terms: int) -> float:
    """Rounding errors add up like a random walk. The cap keeps the check able to fail in 16 bits."""
    epsilon = EPSILON[dtype]
    return min(8 * epsilon * math.sqrt(max(terms, 16)), max(8 * epsilon, 1e-3))
