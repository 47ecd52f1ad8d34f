"""The steps of a program that are neither layers nor torch's own operators. Each takes a workspace."""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convlab.ops import library
from convlab.ops.compiling.workspace import Workspace
from convlab.ops.problem import Axis, Problem, Strides
from convlab.ops.tensors import dense_strides

POINTWISE = {name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "sigmoid", "tanh")} | {
    name: getattr(torch.ops.aten, name).out
    for name in ("leaky_relu", "silu", "gelu", "hardswish", "hardtanh")
}


def laid_out(workspace: Workspace | None, tensor: Tensor, order: tuple[int, ...]) -> Tensor:
    """Dense, with its dimensions in this order in memory. With a workspace, it is also outside that."""
    is_own = workspace is None or not (tensor.storage_offset() or workspace.holds(tensor))
    if is_own and tensor.permute(order).is_contiguous():
        return tensor
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def concatenate(workspace: Workspace, parts: Sequence[Tensor], name: str) -> Tensor:
    """Of channels, channels-last. It copies the parts that their layers have not written in place."""
    first, widths = parts[0], [part.shape[1] for part in parts]
    shape = (len(first), sum(widths), *first.shape[2:])
    whole = workspace.concatenations.pop(name, None)
    if whole is None or whole.shape != shape:
        whole = workspace.take(shape, dense_strides(shape, channels_last=True), math.prod(shape))
    for part, place in zip(parts, whole.split_with_sizes(widths, 1), strict=True):
        if part.data_ptr() != place.data_ptr():
            place.copy_(part)
    return whole


def pointwise(workspace: Workspace, name: str, first: Tensor, *others: Any) -> Tensor:
    """One of POINTWISE, whose result has the shape of `first`. A new tensor would fault in its pages."""
    strides = dense_strides(first.shape, channels_last=first.dim() > 2 and first.stride(1) == 1)
    return POINTWISE[name](first, *others, out=workspace.take(first.shape, strides, first.numel()))


def max_pool(workspace: Workspace, input: Tensor, *window: Any) -> Tensor:
    """Of a batch of images or volumes. `window` is what torch's function takes, in tuples."""
    if input.stride(1) != 1 or not input.numel():
        return _in_torch(input)(input, *window)
    shape, strides, problem = _pooling(input.shape, input.stride(), window)
    output = workspace.take(shape, strides, math.prod(shape))
    pool = library.function("convlab_max_pool", *[ctypes.c_void_p] * 3)
    library.check(pool(problem, input.data_ptr(), output.data_ptr()))
    return output


def _in_torch(input: Tensor) -> Any:
    return torch.max_pool2d if input.dim() == 4 else torch.max_pool3d


@functools.lru_cache(maxsize=1024)
def _pooling(shape: Any, strides: Any, window: Any) -> tuple[tuple[int, ...], tuple[int, ...], Any]:
    empty = torch.empty(0, *shape[1:], dtype=torch.float32, device="cpu")  # torch checks the sizes
    result = (shape[0], *_in_torch(empty)(empty, *window).shape[1:])
    result_strides = dense_strides(result, channels_last=True)
    kernel, stride, padding, dilation, _ = window
    axes = map(Axis, shape[2:], kernel, result[2:], stride, padding, dilation)
    problem = Problem(
        "forward",
        torch.float32,
        batch=shape[0],
        groups=shape[1],
        in_channels=shape[1],
        out_channels=shape[1],
        axes=(*[Axis()] * (5 - len(shape)), *axes),
        input=Strides.of(strides),
        weight=Strides.of((0, 0)),
        output=Strides.of(result_strides),
        weight_group=0,
    )
    return result, result_strides, problem.for_kernels(settings=(0,) * 5)


STEPS = (laid_out, concatenate, pointwise, max_pool)
