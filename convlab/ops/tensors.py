"""Which tensors our kernels may read, and how results are laid out."""

from collections.abc import Sequence

import torch
from torch import Tensor

from convlab.ops.torch_private import has_storage, is_transformed, is_watched

PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
DTYPES = (torch.float32, torch.float64)


def kernels_may_read(first: Tensor, second: Tensor, third: Tensor | None) -> bool:
    """Whether the tensors' memory holds their values, and nothing in torch needs to see or alter the call."""
    return (
        not is_watched()
        and _is_in_memory(first)
        and _is_in_memory(second)
        and (third is None or _is_in_memory(third))
        and not is_altered(first)
    )


def _is_in_memory(tensor: Tensor) -> bool:
    plain = type(tensor) in PLAIN_TENSORS and tensor.is_cpu
    return plain and has_storage(tensor) and not tensor.is_neg() and tensor.data_ptr() != 0


def is_altered(input: Tensor) -> bool:
    """Whether a transform changes what a call means, or autocast does, which spares float64."""
    return is_transformed() or (torch.is_autocast_enabled("cpu") and input.dtype == torch.float32)


def looks_channels_last(tensor: Tensor) -> bool:
    """Torch's own guess from the strides of a batch, on which it bases a convolution's output layout."""
    shape, strides = tensor.shape, tensor.stride()
    least = strides[1] * shape[1]
    for axis in range(len(shape) - 1, 1, -1):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    # A single pixel of a single channel counts as contiguous.
    return bool(strides[1] != 0 and strides[0] >= least and least != strides[1])


def gives_channels_last(input: Tensor, weight: Tensor) -> bool:
    """Whether the result is channels-last. Torch makes a signal contiguous first, and a volume of float64."""
    if weight.dim() == 5 and weight.dtype != torch.float32:
        return False
    return looks_channels_last(weight) or (weight.dim() > 3 and looks_channels_last(input))


def dense_strides(shape: Sequence[int], channels_last: bool) -> tuple[int, ...]:
    pixels = range(len(shape) - 1, 1, -1)
    strides, step = [0] * len(shape), 1
    for axis in (1, *pixels, 0) if channels_last else (*pixels, 1, 0):
        strides[axis] = step
        step = step * shape[axis]
    return tuple(strides)


def empty_in_layout(like: Tensor, channels_last: bool) -> Tensor:
    return like.new_empty_strided(like.shape, dense_strides(like.shape, channels_last))


def in_layout(tensor: Tensor, channels_last: bool) -> Tensor:
    """The tensor if it is dense in that layout, and otherwise a copy that is."""
    wanted = dense_strides(tensor.shape, channels_last)
    if all(size == 1 or a == b for size, a, b in zip(tensor.shape, tensor.stride(), wanted, strict=True)):
        return tensor
    return empty_in_layout(tensor, channels_last).copy_(tensor)
