"""conv1d and conv2d: decide whether a call goes straight to our kernels, through the operator, or to torch.

A small convolution takes microseconds, so the common path here does as little as it can.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _has_storage, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from convlab.ops import conv_operator
from convlab.ops.arguments import DTYPES, bias_fits, read_integer, read_problem, read_window
from convlab.ops.eager import PLAIN_TENSORS, PreparedWeights, find_plan, refusal
from convlab.ops.plan import ALGORITHMS

_AUTOGRAD_SECONDS = 50e-6  # what recording a Python operator for autograd adds to a call


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv1d`, faster on a CPU. See `conv2d` for `algorithm`."""
    return convolve(input, weight, bias, stride, padding, dilation, groups, 1, algorithm)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv2d`, faster on a CPU.

    `algorithm` is "auto", which picks the one that should be fastest, or "direct", "fft", "winograd" or
    "torch". Forcing one that cannot do the call raises ValueError.
    """
    return convolve(input, weight, bias, stride, padding, dilation, groups, 2, algorithm)


def convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    dims: int = 2,
    algorithm: str = "auto",
    prepared: PreparedWeights | None = None,
) -> Tensor:
    """conv1d or conv2d. `prepared` keeps transformed weights; the caller clears it when they change."""
    arguments = (stride, padding, dilation, groups)
    output = None
    if is_compiling():
        output = _through_operator(input, weight, bias, arguments, dims, algorithm)
    elif (
        (plan := find_plan(input, weight, arguments, algorithm, prepared is not None))
        and plan.dims == dims
        and kernels_may_read(input, weight, bias)
    ):
        learns = input.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
        if not (learns and torch.is_grad_enabled()):
            output = plan.run(input, weight, bias, prepared)
        elif plan.saving > _AUTOGRAD_SECONDS:
            output = _through_operator(input, weight, bias, arguments, dims, algorithm)
    if output is not None:
        return output
    if algorithm != "auto" and algorithm != "torch":
        _refuse(input, weight, bias, arguments, dims, algorithm)
    return (F.conv2d if dims == 2 else F.conv1d)(input, weight, bias, stride, padding, dilation, groups)


def kernels_may_read(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether the tensors' memory holds their values, and nothing in torch needs to see or alter the call."""
    return (
        not (_len_torch_dispatch_stack() or _is_tracing())
        and _is_in_memory(input)
        and _is_in_memory(weight)
        and (bias is None or (_is_in_memory(bias) and bias_fits(bias, weight)))
        and not _is_transformed(input)
    )


def _is_in_memory(tensor: Tensor) -> bool:
    plain = type(tensor) in PLAIN_TENSORS and tensor.is_cpu
    return plain and _has_storage(tensor) and not tensor.is_neg() and tensor.data_ptr() != 0


def _is_transformed(input: Tensor) -> bool:
    """By vmap and its kin, by forward-mode differentiation, or by autocast, which spares float64."""
    return (
        _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or (torch.is_autocast_enabled("cpu") and input.dtype == torch.float32)
    )


def _through_operator(
    input: Tensor, weight: Tensor, bias: Tensor | None, arguments: tuple[Any, ...], dims: int, algorithm: str
) -> Tensor | None:
    """Sizes may be symbolic here, so the operator makes the plan later, when it runs."""
    stride, padding, dilation, groups = arguments
    if algorithm == "torch" or algorithm not in ALGORITHMS:
        return None
    if not input.is_cpu or input.dtype not in DTYPES or _is_transformed(input):
        return None
    if weight.dim() != dims + 2 or input.dim() - dims not in (1, 2) or read_integer(groups) is None:
        return None
    window = read_window(weight.shape[2:], stride, padding, dilation)
    return None if window is None else conv_operator.call(input, weight, bias, window, groups, algorithm)


def _refuse(
    input: Tensor, weight: Tensor, bias: Tensor | None, arguments: tuple[Any, ...], dims: int, algorithm: str
) -> None:
    """Raises for a forced algorithm that did not run, unless the call is empty or is for torch to reject."""
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm={algorithm!r} is not one of {', '.join(ALGORITHMS)}")
    if (
        isinstance(input, Tensor)
        and isinstance(weight, Tensor)
        and weight.dim() == dims + 2
        and (bias is None or (isinstance(bias, Tensor) and bias_fits(bias, weight)))
        and read_problem(input, weight, *arguments) is not None
    ):
        raise refusal(input, weight, arguments, algorithm)
