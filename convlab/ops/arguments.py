"""Reads a convolution's arguments as torch does.

Nothing here raises for a bad argument. It answers None, and the call goes to torch, which then raises
its own exception.
"""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from convlab.ops.problem import Axis, Direction, Problem, Strides
from convlab.ops.tensors import dense_strides, gives_channels_last, looks_channels_last

# What follows the bias in a call, in torch's order: stride, padding, dilation and groups, or for a
# transposed convolution stride, padding, output padding, groups and dilation.
Arguments = tuple[Any, ...]

_LARGEST_ARGUMENT = 2**31


@dataclass(frozen=True, eq=False)
class Form:
    """One of torch's six convolution functions."""

    dims: int
    transposed: bool
    in_torch: Callable[..., Tensor]


# Not those of torch.nn.functional, which a user may replace with ours.
FORMS = {
    (dims, transposed): Form(dims, transposed, getattr(torch, f"conv{'_transpose' * transposed}{dims}d"))
    for dims in (1, 2, 3)
    for transposed in (False, True)
}


class Window(NamedTuple):
    """How the kernel moves, with a number for each dimension."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    extra: tuple[int, ...]  # at the far end: more padding, or a transposed convolution's output padding
    groups: int


class Task(NamedTuple):
    """A problem, with the tensor that answers it."""

    problem: Problem
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    channels_last: bool  # the layout in which torch would work
    transposed: bool  # whether it is a transposed convolution, or a gradient of one

    def takes_bias(self, bias: Tensor | None) -> bool:
        p = self.problem
        channels = p.in_channels if self.transposed else p.out_channels
        return bias is None or (bias.dtype == p.dtype and bias.shape == (channels,))


def read_window(form: Form, kernel: Sequence[int], arguments: Arguments) -> Window | None:
    if form.transposed:
        stride, padding, extra, groups, dilation = arguments
    else:
        (stride, padding, dilation, groups), extra = arguments, 0
    stride, dilation = _for_each(stride, form.dims, least=1), _for_each(dilation, form.dims, least=1)
    groups = _read_integer(groups)
    if stride is None or dilation is None or groups is None or groups < 1:
        return None
    if isinstance(padding, str) and not form.transposed:
        if padding == "same" and max(stride) == 1:
            reach = [spacing * (taps - 1) for spacing, taps in zip(dilation, kernel, strict=True)]
            return Window(stride, tuple(r // 2 for r in reach), dilation, tuple(r % 2 for r in reach), groups)
        padding = 0 if padding == "valid" else None
    padding, extra = _for_each(padding, form.dims, least=0), _for_each(extra, form.dims, least=0)
    return None if padding is None or extra is None else Window(stride, padding, dilation, extra, groups)


def read_task(form: Form, input: Tensor, weight: Tensor, arguments: Arguments) -> Task | None:
    """The task, if the call is valid and not empty."""
    if weight.dim() != form.dims + 2 or input.dim() - form.dims not in (1, 2):
        return None
    if weight.dtype != input.dtype or not input.numel() or not weight.numel():
        return None
    window = read_window(form, weight.shape[2:], arguments)
    batch = input if input.dim() == weight.dim() else input.unsqueeze(0)
    if window is None or (axes := _read_axes(form, batch, weight, window)) is None:
        return None
    in_channels, out_channels = weight.shape[1] * window.groups, weight.shape[0]
    given, made = (out_channels, in_channels) if form.transposed else (in_channels, out_channels)
    if batch.shape[1] != given or out_channels % window.groups:
        return None
    shape = (len(batch), made, *(axis.inputs if form.transposed else axis.outputs for axis in axes))
    channels_last = gives_channels_last(batch, weight)
    strides = dense_strides(shape, channels_last)
    read, written = Strides.of(batch.stride()), Strides.of(strides)
    problem = Problem(
        "input gradient" if form.transposed else "forward",
        input.dtype,
        len(batch),
        window.groups,
        in_channels,
        out_channels,
        (*[Axis()] * (3 - form.dims), *axes),
        written if form.transposed else read,
        Strides.of(weight.stride()),
        read if form.transposed else written,
        weight.stride(0) * (out_channels // window.groups),
    )
    return Task(problem, shape[-input.dim() :], strides[-input.dim() :], channels_last, form.transposed)


def gradient_tasks(task: Task, input: Tensor, weight: Tensor) -> tuple[Task, Task]:
    """The gradients of a call's input and weight, from one of its result that has the result's strides."""
    p, transposed = task.problem, task.transposed
    batch_shape = (p.batch, *input.shape[1 - weight.dim() :])
    strides = dense_strides(batch_shape, task.channels_last)
    back: Direction = "forward" if transposed else "input gradient"
    of_input = p._replace(direction=back, **{"output" if transposed else "input": Strides.of(strides)})  # type: ignore[arg-type]
    weight_strides = dense_strides(weight.shape, looks_channels_last(weight))
    of_weight = p._replace(
        direction="weight gradient",
        weight=Strides.of(weight_strides),
        weight_group=weight_strides[0] * p.group_outputs,
    )
    return (
        Task(of_input, batch_shape, strides, task.channels_last, transposed),
        Task(of_weight, tuple(weight.shape), weight_strides, task.channels_last, transposed),
    )


def _read_axes(form: Form, batch: Tensor, weight: Tensor, window: Window) -> list[Axis] | None:
    axes = []
    for size, taps, stride, pad, dilation, extra in zip(
        batch.shape[2:], weight.shape[2:], *window[:4], strict=True
    ):
        span = dilation * (taps - 1) + 1
        if not form.transposed:
            axes.append(
                Axis(size, taps, (size + 2 * pad + extra - span) // stride + 1, stride, pad, dilation)
            )
        elif extra < max(stride, dilation):
            axes.append(Axis((size - 1) * stride - 2 * pad + extra + span, taps, size, stride, pad, dilation))
        else:
            return None
    return axes if all(min(axis.inputs, axis.outputs) > 0 for axis in axes) else None


def _read_integer(value: Any) -> int | None:
    if isinstance(value, bool):
        return None
    if isinstance(value, int):
        return value
    return int(value) if isinstance(value, numbers.Integral) else None


def _for_each(value: Any, dims: int, least: int) -> tuple[int, ...] | None:
    """From an integer, or a sequence of one or of `dims`."""
    items = []
    for item in value if isinstance(value, (tuple, list)) else (value,):
        number = _read_integer(item)
        if number is None or not least <= number < _LARGEST_ARGUMENT:
            return None
        items.append(number)
    return tuple(items * dims) if len(items) == 1 else tuple(items) if len(items) == dims else None
