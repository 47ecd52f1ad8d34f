"""Statements on small arrays, and a chain of small geometric transforms written in several ways."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.random import default_rng  # NumPy would load it on first use, anew in every worker
from torch import Tensor

from convlab_lab.measure.checking import relative_error, tolerance
from convlab_lab.measure.subject import Context, Subject


def make(seed: int) -> int:
    return seed


def _operands(seed: int, *shape: int) -> np.ndarray:
    """Positive, so that sums do not cancel, and exact in float32."""
    return default_rng(seed).uniform(1, 2, shape).astype(np.float32).astype(np.float64)


def statement(
    seed: int, context: Context, text: str, meaning: str, library: str, dtype: str, side: int, mode: str = ""
) -> Subject:
    """Times `text` inline, as %timeit does. Its result must be that of `meaning` in NumPy's float64."""
    x, y = _operands(seed, 2, side, side)
    exact = {"x": x, "y": y, "one": np.ones(()), "zero": np.zeros(())}
    names: dict[str, Any] = {name: array.astype(dtype) for name, array in exact.items()}
    if mode == "inference":
        context.stack.enter_context(torch.inference_mode())
    if library == "torch":
        names = {
            name: torch.tensor(array, requires_grad=mode == "grad" and name == "x")
            for name, array in names.items()
        }
    answer = eval(meaning, exact)

    def error(result: Any) -> float:
        return (
            float(result != answer) if isinstance(answer, str) else relative_error(result, np.asarray(answer))
        )

    loop = timeit.Timer(text, globals=names).timeit
    return Subject(lambda: eval(text, names), error, tolerance(dtype, side * side), loop)


def chain(seed: int, context: Context, remedy: str, items: int) -> Subject:
    """Scales, shifts, rotates and shifts again each of `items` 3×3 tensors, which stay separate tensors."""
    exact = _operands(seed, items + 1, 3, 3)
    answer = (exact[1:] * 2 + 1) @ exact[0] - 0.5
    if remedy == "inference-mode":
        context.stack.enter_context(torch.inference_mode())
    rotation, *points = (torch.tensor(matrix, dtype=torch.float32) for matrix in exact)
    two, one, half = torch.tensor(2.0), torch.tensor(1.0), torch.tensor(0.5)
    scratch, turn = torch.empty(3, 3), rotation.numpy()

    def plain(p: Tensor) -> Tensor:
        return (p * 2 + 1) @ rotation - 0.5

    ways: dict[str, Callable[[Tensor], Tensor]] = {
        "tensor-scalars": lambda p: (p * two + one) @ rotation - half,
        "in-place": lambda p: (torch.mul(p, 2, out=scratch).add_(1) @ rotation).sub_(0.5),
        "numpy-view": lambda p: torch.from_numpy((p.numpy() * 2 + 1) @ turn - 0.5),
    }
    step = torch.compile(plain) if remedy == "compiled" else ways.get(remedy, plain)
    if remedy == "compiled":  # compiled here, where the harness allows a compiler's time
        context.notes.setdefault("compile_seconds", timeit.timeit(lambda: step(points[0]), number=1))

    def call() -> Any:
        return plain(torch.stack(points)).unbind() if remedy == "batched" else [step(p) for p in points]

    return Subject(
        call, lambda result: relative_error(torch.stack(list(result)), answer), tolerance("float32", 3)
    )
