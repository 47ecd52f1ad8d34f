"""Torch's own oneDNN convolution with weights packed in advance, for the layers that we do not beat.

`F.conv2d` packs the weights again on every call, which dominates when they are large and the input is small.
"""

import platform
from typing import Any

import torch
from torch import Tensor

from convlab.ops.arguments import bias_fits, read_problem

# Elsewhere oneDNN hands its work to other libraries, with other rules for packed weights.
_AVAILABLE = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
# Packing fewer weights than this takes less time than checking that a packed copy is current.
_FEWEST_WEIGHTS = 1 << 13
# For small inputs torch unfolds them in place of calling oneDNN, which is slower from this many weights on.
_MANY_WEIGHTS = 1 << 16


def may_gain(input: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> bool:
    """A quick first test. Packed weights always give a channels-last result, so the input must be that."""
    return (
        _AVAILABLE
        and input.dim() == 4
        and input.dtype == torch.float32
        and weight.numel() >= _FEWEST_WEIGHTS
        and not isinstance(padding, str)
        and input.is_contiguous(memory_format=torch.channels_last)
        and (bias is None or (bias_fits(bias, weight) and bias.is_contiguous()))
        and bool(torch.backends.mkldnn.enabled)
    )


def pack(input: Tensor, weight: Tensor, arguments: tuple[Any, Any, Any, Any]) -> Tensor | None:
    """The weights for inputs like this one, or None if the call is better left to `F.conv2d`."""
    stride, padding, dilation, groups = arguments
    p = read_problem(input, weight, *arguments)
    if p is None or not p.channels_last:
        return None
    if p.kernel_h * p.kernel_w == 1 or weight.numel() < _MANY_WEIGHTS:
        backend = torch._C._select_conv_backend(
            input, weight, None, stride, padding, dilation, False, (0, 0), groups
        )
        if backend.name != "Mkldnn":
            return None
    return torch.ops.mkldnn._reorder_convolution_weight(
        weight.detach(), padding, stride, dilation, groups, input.shape
    )


def run(input: Tensor, packed: Tensor, bias: Tensor | None, arguments: tuple[Any, Any, Any, Any]) -> Tensor:
    stride, padding, dilation, groups = arguments
    return torch.ops.mkldnn._convolution_pointwise.default(
        input, packed, bias, padding, stride, dilation, groups, "none", [], ""
    )
