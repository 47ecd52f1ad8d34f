"""A softmax in C under several flag sets, beside NumPy's."""

from collections.abc import Callable
from ctypes import CDLL, c_long, c_void_p

import numpy as np


def inputs(columns: int) -> tuple[np.ndarray]:
    return (np.random.randn(64, columns).astype(np.float32),)  # noqa: NPY002 (convlab seeds this generator)


def by_numpy(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def reference(x: np.ndarray) -> np.ndarray:
    return by_numpy(x.astype(np.float64))


def make_call(library: CDLL, x: np.ndarray) -> Callable[[], np.ndarray]:
    def call() -> np.ndarray:
        y = np.empty_like(x)  # within the call, as NumPy's version pays for its result too
        library.softmax(c_void_p(x.ctypes.data), c_void_p(y.ctypes.data), *map(c_long, x.shape))
        return y

    return call


variants = {"NumPy": by_numpy}
