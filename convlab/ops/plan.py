"""Chooses the algorithm for a problem, by comparing estimates of its time on one thread.

The estimates are in seconds on a 2 GHz core with two FMA units. Only their ratios matter.
"""

from types import ModuleType
from typing import Any

from torch import Tensor

from convlab.ops import direct, fft, winograd
from convlab.ops.arguments import DTYPES, read_problem
from convlab.ops.problem import Problem
from convlab.ops.torch_cost import torch_cost

ALGORITHMS = ("auto", "direct", "fft", "winograd", "torch")
# Each has supports, cost, prepare and run. `run` answers False if a NaN or an infinity may have spread.
KERNELS: dict[str, ModuleType] = {"direct": direct, "fft": fft, "winograd": winograd}
_CALL_SECONDS = 10e-6  # checking the tensors, allocating the result and entering C from Python


def chosen_algorithm(
    input: Tensor,
    weight: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    prepared: bool = False,
) -> str:
    """What `algorithm="auto"` runs for these arguments of conv1d or conv2d, when no gradient is needed."""
    p = read_problem(input, weight, stride, padding, dilation, groups) if input.is_cpu else None
    return "torch" if p is None else cheapest(costs(p, prepared))


def costs(p: Problem, prepared: bool) -> dict[str, float]:
    """The estimate for torch and for each algorithm that can do the problem."""
    if p.dtype not in DTYPES:
        return {"torch": 0.0}
    ours = {
        name: _CALL_SECONDS + kernel.cost(p, prepared)
        for name, kernel in KERNELS.items()
        if kernel.supports(p)
    }
    return {"torch": torch_cost(p, prepared), **ours}


def cheapest(estimates: dict[str, float]) -> str:
    return min(estimates, key=estimates.__getitem__)
