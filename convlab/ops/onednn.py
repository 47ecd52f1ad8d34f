"""Torch's own oneDNN convolution with weights packed in advance, for the layers that we do not beat.

`F.conv2d` packs the weights again on every call, which dominates when they are large and the input is small.
"""

import platform
from typing import Any

import torch
from torch import Tensor

from convlab.ops.arguments import read_problem

# Elsewhere oneDNN hands its work to other libraries, with other rules for packed weights.
_AVAILABLE = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
# Packing fewer weights than this takes less time than checking that a packed copy is current.
_FEWEST_WEIGHTS = 1 << 13
# Below this size of input torch avoids oneDNN's set-up, and wins unless it has many weights to rearrange.
_SMALL_INPUT = 20480
_MANY_WEIGHTS = 1 << 16


def pack(input: Tensor, weight: Tensor, arguments: tuple[Any, Any, Any, Any]) -> Tensor | None:
    """The weights for inputs like this one, or None if the call is better left to `F.conv2d`."""
    stride, padding, dilation, groups = arguments
    if (
        not _AVAILABLE
        or input.dim() != 4
        or weight.dim() != 4
        or not all(type(pair) is tuple and len(pair) == 2 for pair in arguments[:3])
    ):
        return None
    p = read_problem(input, weight, *arguments)
    # Packed weights always give a channels-last result.
    if p is None or p.dtype != torch.float32 or not p.channels_last:
        return None
    many = p.kernel_h * p.kernel_w > 1 and weight.numel() >= _MANY_WEIGHTS
    if weight.numel() < _FEWEST_WEIGHTS or (p.inputs <= _SMALL_INPUT and not many):
        return None
    return torch.ops.mkldnn._reorder_convolution_weight(
        weight.detach(), padding, stride, dilation, groups, input.shape
    )


def run(
    input: Tensor, packed: Tensor, bias: Tensor | None, arguments: tuple[Any, Any, Any, Any]
) -> Tensor | None:
    """The result, or None if the user has switched oneDNN off."""
    if not torch.backends.mkldnn.enabled:
        return None
    stride, padding, dilation, groups = arguments
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._convolution_pointwise.default(
        input, packed, bias, padding, stride, dilation, groups, "none", [], ""
    )
