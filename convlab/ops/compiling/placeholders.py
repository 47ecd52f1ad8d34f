"""The operators that we put in a frozen graph. They never run, as Inductor writes other code for them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from convlab.ops import torch_private
from convlab.ops.tensors import dense_strides


@torch.library.custom_op("convlab::compiled_layer", mutates_args=())
def compiled_layer(
    operands: Sequence[Tensor], layouts: Sequence[int], shape: Sequence[int], name: str, allocates: bool
) -> Tensor:
    """Stands for a plan in a graph. It has no weights, so Inductor's cache never sees them.

    `layouts` has the strides of each operand in turn, and then the result's.
    """
    raise RuntimeError("convlab::compiled_layer runs only in a model from convlab.compile")


@compiled_layer.register_fake
def _(
    operands: Sequence[Tensor], layouts: Sequence[int], shape: Sequence[int], name: str, allocates: bool
) -> Tensor:
    return operands[0].new_empty_strided(shape, layouts[-len(shape) :])


@torch.library.custom_op("convlab::compiled_concatenation", mutates_args=())
def compiled_concatenation(parts: Sequence[Tensor]) -> Tensor:
    """Of channels, channels-last. A layer whose result has these strides writes its part in place."""
    raise RuntimeError("convlab::compiled_concatenation runs only in a model from convlab.compile")


@compiled_concatenation.register_fake
def _(parts: Sequence[Tensor]) -> Tensor:
    shape = (len(parts[0]), sum(part.shape[1] for part in parts), *parts[0].shape[2:])
    return parts[0].new_empty_strided(shape, dense_strides(shape, channels_last=True))


LAYER = torch.ops.convlab.compiled_layer.default
CONCATENATION = torch.ops.convlab.compiled_concatenation.default
torch_private.lower_to_call_by_name(LAYER)
torch_private.lower_to_concatenation(CONCATENATION)
