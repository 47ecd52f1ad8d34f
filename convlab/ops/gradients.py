"""The gradients of convlab::conv2d."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

# With kernels this large and channels this few, torch's backward pass unfolds the input just as its forward
# pass does. Both gradients are convolutions too, so they can use our kernels instead.
_FEWEST_TAPS = 128
_MOST_CHANNEL_PAIRS = 16


def gradients(
    upstream: Tensor,
    input: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """Those of the input, the weight and the bias, or None where one is not wanted."""
    out_channels, group_inputs, kernel_h, kernel_w = weight.shape
    if (
        all(step == 1 for step in (*stride, *dilation))
        and kernel_h * kernel_w >= _FEWEST_TAPS
        and out_channels // groups * group_inputs <= _MOST_CHANNEL_PAIRS
        and input.numel() > 0
    ):
        return [
            _of_input(upstream, weight, padding, groups) if wanted[0] else None,
            _of_weight(upstream, input, padding, groups) if wanted[1] else None,
            upstream.sum((0, 2, 3)) if wanted[2] else None,
        ]
    found = torch.ops.aten.convolution_backward(
        upstream, input, weight, (out_channels,), stride, padding, dilation, False, (0, 0), groups, wanted
    )
    return [gradient if want else None for gradient, want in zip(found, wanted, strict=True)]


def _of_input(upstream: Tensor, weight: Tensor, padding: Sequence[int], groups: int) -> Tensor:
    """The upstream gradient under the mirrored kernel, with inputs and outputs exchanged."""
    mirrored = weight.flip(2, 3).unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    tall, wide = (taps - 1 - pad for taps, pad in zip(weight.shape[2:], padding, strict=True))
    if tall < 0 or wide < 0:
        return _convolve(F.pad(upstream, (wide, wide, tall, tall)), mirrored, (0, 0), groups)
    return _convolve(upstream, mirrored, (tall, wide), groups)


def _of_weight(upstream: Tensor, input: Tensor, padding: Sequence[int], groups: int) -> Tensor:
    """The input under the upstream gradient as a kernel, with the batch and the channels exchanged."""
    exchanged = input.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    return _convolve(exchanged, upstream.transpose(0, 1), padding, groups).transpose(0, 1)


def _convolve(input: Tensor, weight: Tensor, padding: Sequence[int], groups: int) -> Tensor:
    return torch.ops.convlab.conv2d(input, weight, None, (1, 1), padding, (1, 1), groups, "auto")
