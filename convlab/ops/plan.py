"""Chooses the algorithm for a problem, by comparing estimates of its time on one thread.

The estimates are in seconds on a 2 GHz core with two FMA units. Only their ratios matter.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from convlab.ops import direct, fft, library, winograd
from convlab.ops.arguments import read_problem
from convlab.ops.problem import Problem

ALGORITHMS = ("auto", "direct", "fft", "winograd", "torch")
# Each has supports, cost, prepare and run. `run` answers False if a NaN or an infinity may have spread.
KERNELS: dict[str, ModuleType] = {"direct": direct, "fft": fft, "winograd": winograd}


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
    ours = {name: kernel.cost(p, prepared) for name, kernel in KERNELS.items() if kernel.supports(p)}
    return {"torch": torch_cost(p), **ours}


def cheapest(estimates: dict[str, float]) -> str:
    return min(estimates, key=estimates.__getitem__)


def torch_cost(p: Problem) -> float:
    lanes = library.vector_bytes() // p.dtype.itemsize
    peak = 4e9 * lanes
    if p.group_inputs >= 3 and p.group_outputs >= 8 and p.dtype == torch.float32:
        return 12e-6 + p.multiply_adds / peak
    return 12e-6 + 5 * p.multiply_adds / peak + (p.inputs + p.outputs) * 1e-9
