"""Calls one of the loops of loops.c, and says what it must give."""

from collections.abc import Callable
from ctypes import CDLL, c_long, c_void_p

import numpy as np

LENGTH = 20_000


def inputs(loop: str) -> tuple[str, np.ndarray]:
    return loop, np.random.rand(LENGTH).astype(np.float32)  # noqa: NPY002 (convlab seeds this generator)


def reference(loop: str, x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float64)
    return {
        "dot": np.array([x @ x]),
        "smooth": np.pad(np.convolve(x, [0.25, 0.5, 0.25], "valid"), 1),
        "clamp": np.minimum(x, 0.5),
        "scan": np.cumsum(x),
    }[loop]


def make_call(library: CDLL, loop: str, x: np.ndarray) -> Callable[[], np.ndarray]:
    function, y = getattr(library, loop), np.zeros(1 if loop == "dot" else LENGTH, np.float32)
    arguments = c_void_p(x.ctypes.data), c_void_p(y.ctypes.data), c_long(LENGTH)

    def call() -> np.ndarray:
        function(*arguments)
        return y

    return call
