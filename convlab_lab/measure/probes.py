"""The machine's two limits: fused multiply-adds from registers, and a copy too large for the caches."""

from ctypes import c_float, c_int64, c_void_p

import numpy as np

from convlab_lab.measure.checking import relative_error
from convlab_lab.measure.subject import Context, Subject
from convlab_lab.measure.user_code import load_built

STEPS = 2_000_000  # few enough for float32 to count them exactly


def make(copied_bytes: int) -> np.ndarray:
    return np.arange(copied_bytes // 8)


def fma(data: np.ndarray, context: Context) -> Subject:
    library = load_built(context.artifact)
    width = library.convlab_fma_width()
    values = np.empty((context.threads, width), np.float32)
    context.notes["flops"] = 2 * STEPS * values.size
    answer = np.tile(np.arange(width, dtype=np.float64) + STEPS, (context.threads, 1))

    def call() -> np.ndarray:
        library.convlab_fma(
            c_int64(STEPS), c_float(1), c_int64(context.threads), c_void_p(values.ctypes.data)
        )
        return values

    return Subject(call, lambda result: relative_error(result, answer), 0)


def copy(data: np.ndarray, context: Context) -> Subject:
    library, target = load_built(context.artifact), np.empty_like(data)
    pointers = c_void_p(data.ctypes.data), c_void_p(target.ctypes.data)

    def call() -> np.ndarray:
        library.convlab_copy(*pointers, c_int64(data.nbytes), c_int64(context.threads))
        return target

    return Subject(call, lambda result: float((result != data).any()), 0)
