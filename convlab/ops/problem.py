"""A convolution's geometry, as the plan and the kernels see it."""

import math
from collections.abc import Sequence
from ctypes import Array, c_int64
from typing import Literal, NamedTuple

import torch

Direction = Literal["forward", "input gradient", "weight gradient"]


class Axis(NamedTuple):
    """Under tap k, output i reads input i × stride + k × dilation − pad."""

    inputs: int = 1
    taps: int = 1
    outputs: int = 1
    stride: int = 1
    pad: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        """How far a window extends beyond its first input."""
        return (self.taps - 1) * self.dilation


class Strides(NamedTuple):
    """For weights, `n` is the output channel and `c` the input channel, both within the group."""

    n: int
    c: int
    d: int
    h: int
    w: int

    @staticmethod
    def of(strides: Sequence[int]) -> "Strides":
        """A dimension that the tensor lacks has one element, so its stride is never used."""
        return Strides(*strides[:2], *[0] * (5 - len(strides)), *strides[2:])


class Problem(NamedTuple):
    """Everything about a call but its numbers. csrc/tuned/problem.h explains the fields.

    They describe the forward convolution, and `direction` says which of its three tensors is computed from
    the other two. A transposed convolution is an input gradient.
    """

    direction: Direction
    dtype: torch.dtype
    batch: int
    groups: int
    in_channels: int
    out_channels: int
    axes: tuple[Axis, ...]  # depth, height and width
    input: Strides
    weight: Strides
    output: Strides
    weight_group: int

    @property
    def group_inputs(self) -> int:
        return self.in_channels // self.groups

    @property
    def group_outputs(self) -> int:
        return self.out_channels // self.groups

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def inputs(self) -> int:
        return self.batch * self.in_channels * math.prod(axis.inputs for axis in self.axes)

    @property
    def weights(self) -> int:
        return self.out_channels * self.group_inputs * self.taps

    @property
    def outputs(self) -> int:
        return self.batch * self.out_channels * math.prod(axis.outputs for axis in self.axes)

    @property
    def multiply_adds(self) -> int:
        """The work by the definition, taps in the padding included."""
        return self.outputs * self.group_inputs * self.taps

    @property
    def tensor_bytes(self) -> int:
        return (self.inputs + self.weights + self.outputs) * self.dtype.itemsize

    def for_kernels(self, settings: Sequence[int]) -> Array[c_int64]:
        """The kernels' `Problem`."""
        depth, height, width = self.axes
        sizes = (self.batch, self.groups, self.in_channels, self.out_channels, *depth, *height, *width)
        fields = (*sizes, *self.input, *self.weight, *self.output, self.weight_group, *settings)
        return (c_int64 * len(fields))(*fields)
