"""A convolution or a linear layer with constant weights, and all that has been folded into it."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from convlab.ops import bypass
from convlab.ops.arguments import FORMS, Task, Window, read_task
from convlab.ops.epilogue import Epilogue
from convlab.ops.problem import Strides
from convlab.ops.tensors import dense_strides

FEWEST_CHANNELS_LAST = 8  # with fewer channels, a vector is better filled with neighbouring pixels


class Layer(NamedTuple):
    """A linear layer is a pointwise convolution of one signal, whose samples are the rows of a matrix."""

    weight: Tensor
    bias: Tensor | None
    window: Window
    transposed: bool = False
    is_linear: bool = False
    epilogue: Epilogue = Epilogue()

    @property
    def channels(self) -> int:
        """Of the result."""
        return self.weight.shape[1] * self.window.groups if self.transposed else self.weight.shape[0]

    def task(self, input: Tensor) -> Task | None:
        """For an input of this shape and these strides. The result's layout follows from its channels."""
        stride, padding, dilation, extra, groups = self.window
        form = FORMS[self.weight.dim() - 2, self.transposed]
        arguments = (
            (stride, padding, extra, groups, dilation)
            if self.transposed
            else (stride, padding, dilation, groups)
        )
        input = input.t().unsqueeze(0) if self.is_linear else input
        more = (0,) * form.dims if self.transposed else extra
        sizes = (size + zeros for size, zeros in zip(input.shape[2:], more, strict=True))
        padded = torch.empty_strided(
            (*input.shape[:2], *sizes), input.stride(), dtype=input.dtype, device="meta"
        )
        if not input.numel() or (task := read_task(form, padded, self.weight, arguments)) is None:
            return None
        # The kernels take whatever lies beyond the input as zeros.
        pairs = zip(task.problem.axes, (0,) * (3 - form.dims) + more, strict=True)
        axes = tuple(axis._replace(inputs=axis.inputs - zeros) for axis, zeros in pairs)
        strides = dense_strides(task.shape, self.is_linear or self.channels >= FEWEST_CHANNELS_LAST)
        return with_result_strides(task._replace(problem=task.problem._replace(axes=axes)), strides)

    def by_torch(self, input: Tensor, residual: Tensor | None) -> Tensor:
        stride, padding, dilation, extra, groups = self.window
        if self.is_linear:
            result = F.linear(input, self.weight.squeeze(2), self.bias)
        else:
            if any(extra) and not self.transposed:
                input = F.pad(input, [side for more in extra[::-1] for side in (0, more)])
                extra = (0,) * len(extra)
            window = (stride, padding, dilation, self.transposed, extra, groups)
            result = bypass.call(torch.convolution, input, self.weight, self.bias, *window)
        return self.epilogue.by_torch(result, None if residual is None else residual.reshape(result.shape))


def with_result_strides(task: Task, strides: tuple[int, ...]) -> Task:
    written = Strides.of(strides)
    p = task.problem._replace(input=written) if task.transposed else task.problem._replace(output=written)
    return task._replace(problem=p, strides=strides, channels_last=strides[1] == 1)


def has_whole_filter(layer: Layer) -> bool:
    """Whether some output channel sums whole numbers exactly, as it would not with a factor folded in."""
    grouped = layer.weight.unflatten(0, (layer.window.groups, -1))
    filters = grouped.transpose(1, 2) if layer.transposed else grouped
    filters = filters.reshape(layer.channels, math.prod(filters.shape[2:]))
    filters = filters[filters[:, 0].frac() == 0]
    return bool(((filters.frac() == 0).all(1) & filters.any(1)).any())
