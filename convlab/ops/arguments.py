"""Reads the arguments of conv1d and conv2d as torch does.

Nothing here raises for a bad argument. It answers None, and the call goes to torch, which then raises
its own exception.
"""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from convlab.ops.problem import Problem, Strides

DTYPES = (torch.float32, torch.float64)
_LARGEST = 2**31  # keeps the products of two arguments within the kernels' 64-bit arithmetic


class Window(NamedTuple):
    """How the kernel moves over the input, as (height, width) pairs."""

    stride: tuple[int, int]
    before: tuple[int, int]  # padding
    after: tuple[int, int]
    dilation: tuple[int, int]


def read_window(kernel: Sequence[int], stride: Any, padding: Any, dilation: Any) -> Window | None:
    """The window for a kernel of one or two dimensions. One dimension is a height of 1."""
    dims = len(kernel)
    strides, dilations = _pair(stride, dims, least=1), _pair(dilation, dims, least=1)
    if strides is None or dilations is None:
        return None
    if not isinstance(padding, str):
        pads = _pair(padding, dims, least=0)
        return None if pads is None else Window(strides, pads, pads, dilations)
    if padding == "valid":
        return Window(strides, (0, 0), (0, 0), dilations)
    if padding == "same" and strides == (1, 1):
        tall = dilations[0] * (kernel[0] - 1) if dims == 2 else 0
        wide = dilations[1] * (kernel[-1] - 1)
        return Window(strides, (tall // 2, wide // 2), (tall - tall // 2, wide - wide // 2), dilations)
    return None


def read_problem(
    input: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: Any
) -> Problem | None:
    """The problem, if the call is valid and not empty."""
    dims = weight.dim() - 2
    if dims not in (1, 2) or input.dim() - dims not in (1, 2):
        return None
    if weight.dtype != input.dtype or not input.numel() or not weight.numel():
        return None
    window, groups = read_window(weight.shape[2:], stride, padding, dilation), read_integer(groups)
    if window is None or groups is None or groups < 1:
        return None
    if input.dim() == dims + 1:
        input = input.unsqueeze(0)
    if dims == 1:
        weight = weight.unsqueeze(2)
        channels_last = looks_channels_last(weight)  # torch makes a signal contiguous first
        input = input.unsqueeze(2)
    else:
        channels_last = looks_channels_last(input) or looks_channels_last(weight)
    batch, in_channels, in_h, in_w = input.shape
    out_channels, group_inputs, kernel_h, kernel_w = weight.shape
    out_h, out_w = (
        (size + before + after - spacing * (taps - 1) - 1) // step + 1
        for size, taps, step, before, after, spacing in zip(
            input.shape[2:], weight.shape[2:], *window, strict=True
        )
    )
    if in_channels != groups * group_inputs or out_channels % groups or min(out_h, out_w) < 1:
        return None
    shape = (batch, out_channels, out_h, out_w)
    if math.prod(shape) >= _LARGEST**2 // 8:
        return None
    return Problem(
        batch, groups, in_channels, out_channels, in_h, in_w, kernel_h, kernel_w, out_h, out_w,
        *window.stride, *window.before, *window.dilation,
        _strides(input), _strides(weight), dense_strides(shape, channels_last), input.dtype,
    )  # fmt: skip


def bias_fits(bias: Tensor, weight: Tensor) -> bool:
    return bias.dtype == weight.dtype and bias.shape == (weight.shape[0],)


def looks_channels_last(tensor: Tensor) -> bool:
    """Torch's own guess from the strides, on which it bases a convolution's output layout."""
    n, c, h, w = tensor.stride()
    _, channels, height, width = tensor.shape
    ordered = c != 0 and w >= c * channels and h >= w * width and n >= h * height
    return bool(ordered and h * height != c)  # a single pixel of a single channel counts as contiguous


def dense_strides(shape: Sequence[int], channels_last: bool) -> Strides:
    _, channels, height, width = shape
    image = channels * height * width
    return (image, 1, width * channels, channels) if channels_last else (image, height * width, width, 1)


def read_integer(value: Any) -> int | None:
    if isinstance(value, bool):
        return None
    if isinstance(value, int):
        return value
    return int(value) if isinstance(value, numbers.Integral) else None


def _pair(value: Any, dims: int, least: int) -> tuple[int, int] | None:
    """An integer, or a sequence of one or of `dims`. For the height of a signal, `least` changes nothing."""
    items = []
    for item in value if isinstance(value, (tuple, list)) else (value,):
        number = read_integer(item)
        if number is None or not least <= number < _LARGEST:
            return None
        items.append(number)
    if len(items) not in (1, dims):
        return None
    return (items[0] if dims == 2 else least), items[-1]


def _strides(tensor: Tensor) -> Strides:
    n, c, h, w = tensor.stride()
    return n, c, h, w
