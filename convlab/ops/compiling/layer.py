"""A convolution with constant weights, and all that has been folded into it."""

from typing import NamedTuple

import torch
from torch import Tensor

from convlab.ops.arguments import FORMS, Task, Window, read_task
from convlab.ops.epilogue import Epilogue
from convlab.ops.problem import Strides
from convlab.ops.tensors import dense_strides

_FEWEST_CHANNELS_LAST = 8  # with fewer channels, a vector is better filled with neighbouring pixels


class Layer(NamedTuple):
    input_shape: tuple[int, ...]
    weight: Tensor
    bias: Tensor | None
    window: Window
    transposed: bool
    epilogue: Epilogue

    def task(self) -> Task | None:
        """With the input and the result in the layouts of `strides_for`."""
        stride, padding, dilation, extra, groups = self.window
        form = FORMS[self.weight.dim() - 2, self.transposed]
        arguments = (
            (stride, padding, extra, groups, dilation)
            if self.transposed
            else (stride, padding, dilation, groups)
        )
        shape = self.input_shape
        more = (0,) * form.dims if self.transposed else extra
        padded = (*shape[:2], *(size + zeros for size, zeros in zip(shape[2:], more, strict=True)))
        input = torch.empty_strided(padded, strides_for(shape), dtype=self.weight.dtype, device="meta")
        if (task := read_task(form, input, self.weight, arguments)) is None:
            return None
        # The kernels take whatever lies beyond the input as zeros.
        pairs = zip(task.problem.axes, (0,) * (3 - form.dims) + more, strict=True)
        axes = tuple(axis._replace(inputs=axis.inputs - zeros) for axis, zeros in pairs)
        return with_result_strides(
            task._replace(problem=task.problem._replace(axes=axes)), strides_for(task.shape)
        )


def with_result_strides(task: Task, strides: tuple[int, ...]) -> Task:
    written = Strides(*strides[:2], *[0] * (5 - len(strides)), *strides[2:])
    p = task.problem._replace(input=written) if task.transposed else task.problem._replace(output=written)
    return task._replace(problem=p, strides=strides, channels_last=strides[1] == 1)


def strides_for(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The layout of a tensor between layers. It follows from the shape, so neighbours always agree."""
    return dense_strides(shape, channels_last=shape[1] >= _FEWEST_CHANNELS_LAST)
