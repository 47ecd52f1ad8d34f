"""Every use of a private name of torch's, so that a new release of torch needs checking only here."""

from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _has_storage, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad

has_storage = _has_storage


def is_watched() -> bool:
    """Whether a tracer or a dispatch mode needs to see every operator."""
    return bool(_len_torch_dispatch_stack() or _is_tracing())


def is_transformed() -> bool:
    """Whether vmap or its kin, or forward-mode differentiation, is at work."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def pad_as_layer(layer: Any, input: Tensor) -> Tensor:
    """The input of a convolution layer whose padding is not zeros."""
    return torch.nn.functional.pad(input, layer._reversed_padding_repeated_twice, mode=layer.padding_mode)


def output_padding_of(layer: Any, input: Tensor, output_size: list[int] | None, dims: int) -> list[int]:
    """What gives a transposed layer's result the size that its caller asks for."""
    return layer._output_padding(
        input, output_size, layer.stride, layer.padding, layer.kernel_size, dims, layer.dilation
    )
