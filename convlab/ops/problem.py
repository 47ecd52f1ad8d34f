"""A convolution's geometry, as the algorithms and their C kernels see it."""

import ctypes
from typing import NamedTuple

import torch

Strides = tuple[int, int, int, int]


class Problem(NamedTuple):
    """Everything about a call but its numbers. Mirrors csrc/tuned/problem.h, which explains the fields."""

    batch: int
    groups: int
    in_channels: int
    out_channels: int
    in_h: int
    in_w: int
    kernel_h: int
    kernel_w: int
    out_h: int
    out_w: int
    stride_h: int
    stride_w: int
    pad_top: int
    pad_left: int
    dilation_h: int
    dilation_w: int
    input_strides: Strides
    weight_strides: Strides
    output_strides: Strides
    dtype: torch.dtype

    @property
    def group_inputs(self) -> int:
        return self.in_channels // self.groups

    @property
    def group_outputs(self) -> int:
        return self.out_channels // self.groups

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.out_channels, self.out_h, self.out_w

    @property
    def inputs(self) -> int:
        return self.batch * self.in_channels * self.in_h * self.in_w

    @property
    def weights(self) -> int:
        return self.out_channels * self.group_inputs * self.kernel_h * self.kernel_w

    @property
    def outputs(self) -> int:
        return self.batch * self.out_channels * self.out_h * self.out_w

    @property
    def multiply_adds(self) -> int:
        """The work by the definition, taps in the padding included."""
        return self.outputs * self.group_inputs * self.kernel_h * self.kernel_w

    @property
    def channels_last(self) -> bool:
        """Whether a pixel's channels are neighbours in the output, and there are several."""
        return self.output_strides[3] > 1

    def to_c(self) -> ctypes.Array[ctypes.c_int64]:
        """The value to pass for a `const Problem*`."""
        *sizes, input_strides, weight_strides, output_strides, _ = self
        fields = (*sizes, *input_strides, *weight_strides, *output_strides)
        return (ctypes.c_int64 * len(fields))(*fields)
