"""Runs a convolution on plain tensors: one cached plan for each set of shapes, strides and arguments."""

from typing import Any

import torch
from torch import Tensor

from convlab.ops.arguments import read_problem
from convlab.ops.plan import KERNELS, cheapest, costs
from convlab.ops.problem import Problem

PreparedWeights = dict[Problem, Tensor | None]

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)

_MOST_PLANS = 4096
_MOST_PREPARED = 4  # input shapes for each weight tensor
_NEEDS = {
    "direct": "float32 or float64, and a dilated kernel that is not far larger than the input",
    "fft": "float32 or float64, a stride of 1, and transforms that fit in its scratch space",
    "winograd": "float32, a 3x3 kernel, and a stride, dilation and groups of 1",
}
_CPU = torch.device("cpu")


class Plan:
    """A problem for one of our kernels, and how to allocate its result."""

    __slots__ = ("dims", "fallback", "kernel", "problem", "saving", "shape", "strides")

    def __init__(
        self, p: Problem, name: str, estimates: dict[str, float], forced: bool, axes: list[int]
    ) -> None:
        self.problem = p
        self.dims = 2 if 2 in axes else 1
        self.kernel = KERNELS[name]
        self.saving = float("inf") if forced else estimates["torch"] - estimates[name]
        self.shape = tuple(p.output_shape[axis] for axis in axes)
        self.strides = tuple(p.output_strides[axis] for axis in axes)
        # A transform spreads one NaN over its whole tile. Only the user's own choice may do that.
        local = {other: cost for other, cost in estimates.items() if other in ("direct", "torch")}
        self.fallback = None if forced else cheapest(local)

    def run(
        self, input: Tensor, weight: Tensor, bias: Tensor | None, prepared: PreparedWeights | None
    ) -> Tensor | None:
        """The result, or None if torch must compute it after all."""
        p = self.problem
        output = torch.empty_strided(self.shape, self.strides, dtype=p.dtype, device=_CPU)
        if bias is not None:
            bias = bias.contiguous()
        transformed = None if prepared is None else self._prepared(weight, prepared)
        if self.kernel.run(p, input, weight, bias, output, transformed) or self.fallback is None:
            return output
        if self.fallback == "torch":
            return None
        KERNELS[self.fallback].run(p, input, weight, bias, output, None)
        return output

    def _prepared(self, weight: Tensor, prepared: PreparedWeights) -> Tensor | None:
        try:
            return prepared[self.problem]
        except KeyError:
            if len(prepared) >= _MOST_PREPARED:
                prepared.clear()
            transformed = prepared[self.problem] = self.kernel.prepare(self.problem, weight)
            return transformed


_plans: dict[tuple[Any, ...], Plan | None] = {}


def find_plan(
    input: Tensor, weight: Tensor, arguments: tuple[Any, Any, Any, Any], algorithm: str, prepared: bool
) -> Plan | None:
    """The plan for a call, or None if it is torch's: by choice, or because the algorithm cannot do it.

    The arguments are the stride, padding, dilation and groups. Anything may be passed. A plan speaks only
    of shapes, strides and dtypes, so the caller must still check that the kernels may read the tensors.
    """
    try:
        key = (input.shape, input.stride(), input.dtype, input.is_cpu, weight.shape, weight.stride(),
               weight.dtype, arguments, algorithm, prepared)  # fmt: skip
    except (AttributeError, RuntimeError):  # not tensors, or tensors without strides
        return None
    try:
        plan = _plans[key]
        if plan is None or _are_plain(arguments):
            return plan
    except KeyError:
        pass
    except TypeError:
        if list in map(type, arguments):
            stride, padding, dilation, groups = (tuple(x) if type(x) is list else x for x in arguments)
            return find_plan(input, weight, (stride, padding, dilation, groups), algorithm, prepared)
    if (
        type(input) not in PLAIN_TENSORS
        or type(weight) not in PLAIN_TENSORS
        or input.is_nested
        or torch.jit.is_tracing()
    ):
        return None
    plan = _make_plan(input, weight, arguments, algorithm, prepared) if input.is_cpu else None
    if _are_plain(arguments):
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        _plans[key] = plan
    return plan


def _are_plain(arguments: tuple[Any, ...]) -> bool:
    """As keys 1.0 and True equal 1, but torch rejects them, so they must not share its plan."""
    for argument in arguments:
        kind = type(argument)
        if kind is tuple:
            for item in argument:
                if type(item) is not int:
                    return False
        elif kind is not int and kind is not str:
            return False
    return True


def _make_plan(
    input: Tensor, weight: Tensor, arguments: tuple[Any, Any, Any, Any], algorithm: str, prepared: bool
) -> Plan | None:
    p = None if algorithm == "torch" else read_problem(input, weight, *arguments)
    if p is None:
        return None
    estimates = costs(p, prepared)
    name = cheapest(estimates) if algorithm == "auto" else algorithm
    if name == "torch" or name not in estimates:
        return None
    axes = [0, 1, 2, 3] if weight.dim() == 4 else [0, 1, 3]
    return Plan(p, name, estimates, algorithm != "auto", axes[-input.dim() :])


def refusal(input: Tensor, weight: Tensor, arguments: tuple[Any, ...], algorithm: str) -> ValueError:
    """The error for a forced algorithm that cannot do a call."""
    stride, padding, dilation, groups = arguments
    return ValueError(
        f"algorithm={algorithm!r} cannot convolve a {input.dtype} input {tuple(input.shape)} "
        f"on {input.device} with weights {tuple(weight.shape)}, {stride=}, {padding=}, {dilation=} "
        f"and {groups=}. It needs plain CPU tensors outside autocast; {_NEEDS[algorithm]}. "
        "Use algorithm='auto'."
    )
