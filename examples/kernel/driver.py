"""Calls one_plane.c for convlab. `conv` has the arguments of F.conv2d by name, and `threads`."""

from collections.abc import Callable
from ctypes import CDLL, c_long, c_void_p
from typing import Any

import torch


def make_call(library: CDLL, conv: Any) -> Callable[[], torch.Tensor]:
    options = (conv.stride, conv.padding, conv.dilation, conv.bias, conv.input.dtype)
    if conv.input.shape[:-2] + conv.weight.shape[:2] != (1,) * 4 or options != (
        (1, 1),
        (0, 0),
        (1, 1),
        None,
        torch.float32,
    ):
        raise NotImplementedError("one float32 plane only")  # the case is skipped, with this reason
    (height, width), (rows, columns) = conv.input.shape[2:], conv.weight.shape[2:]

    def call() -> torch.Tensor:
        out = torch.zeros(1, 1, height - rows + 1, width - columns + 1)
        pointers = (c_void_p(tensor.data_ptr()) for tensor in (conv.input, conv.weight, out))
        library.correlate(*pointers, *map(c_long, (height, width, rows, columns)))
        return out

    return call
