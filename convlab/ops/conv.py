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
from convlab.ops.arguments import DTYPES, bias_fits, read_integer, read_window
from convlab.ops.eager import PreparedWeights, find_plan, refusal
from convlab.ops.plan import ALGORITHMS

_PLAIN = (Tensor, torch.nn.Parameter)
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
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm={algorithm!r} is not one of {', '.join(ALGORITHMS)}")
    arguments = (stride, padding, dilation, groups)
    output = None
    if is_compiling():
        output = _through_operator(input, weight, bias, arguments, dims, algorithm)
    elif (
        type(input) in _PLAIN
        and type(weight) in _PLAIN
        and input.is_cpu
        and not (input.is_nested or _is_tracing())
    ):
        plan = find_plan(input, weight, arguments, algorithm, prepared is not None)
        if plan is not None and weight.dim() == dims + 2 and kernels_may_read(input, weight, bias):
            learns = input.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
            if not (learns and torch.is_grad_enabled()):
                output = plan.run(input, weight, bias, prepared)
            elif plan.saving > _AUTOGRAD_SECONDS:
                output = _through_operator(input, weight, bias, arguments, dims, algorithm)
    if output is not None:
        return output
    theirs = F.conv2d if dims == 2 else F.conv1d
    if algorithm != "auto" and algorithm != "torch":
        _refuse_unless_empty(theirs, input, weight, bias, arguments, algorithm)
    return theirs(input, weight, bias, stride, padding, dilation, groups)


def kernels_may_read(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether the tensors' memory holds their values, and nothing in torch needs to see or alter the call."""
    return (
        _is_in_memory(input)
        and _is_in_memory(weight)
        and (bias is None or (type(bias) in _PLAIN and _is_in_memory(bias) and bias_fits(bias, weight)))
        and not _len_torch_dispatch_stack()
        and not _is_transformed(input)
    )


def _is_in_memory(tensor: Tensor) -> bool:
    return tensor.is_cpu and _has_storage(tensor) and not tensor.is_neg() and tensor.data_ptr() != 0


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
    if algorithm == "torch" or not input.is_cpu or input.dtype not in DTYPES or _is_transformed(input):
        return None
    if weight.dim() != dims + 2 or input.dim() - dims not in (1, 2) or read_integer(groups) is None:
        return None
    window = read_window(weight.shape[2:], stride, padding, dilation)
    return None if window is None else conv_operator.call(input, weight, bias, window, groups, algorithm)


def _refuse_unless_empty(
    theirs: Any,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    arguments: tuple[Any, ...],
    algorithm: str,
) -> None:
    # A call that is itself wrong gets torch's exception. Meta tensors find that out without computing.
    tensors = (
        tensor.to("meta") if isinstance(tensor, Tensor) else tensor for tensor in (input, weight, bias)
    )
    if theirs(*tensors, *arguments).numel():
        raise refusal(input, weight, arguments, algorithm)


_kernels_may_read = kernels_may_read
