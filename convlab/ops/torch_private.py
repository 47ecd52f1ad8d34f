"""Every use of a private name of torch's, so that a new release of torch needs checking only here."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _has_storage, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.utils import _pytree

has_storage = _has_storage
# Every convolution ends in this operator, and traced models name it.
CONVOLUTION = torch.ops.aten._convolution.default
set_onednn_enabled = torch._C._set_mkldnn_enabled
tree_leaves, tree_map_only = _pytree.tree_leaves, _pytree.tree_map_only


def select_conv_backend(*arguments: Any) -> Any:
    return torch._C._select_conv_backend(*arguments)  # type: ignore[attr-defined]


def map_tensors(module: torch.nn.Module, convert: Callable[[Tensor], Tensor]) -> torch.nn.Module:
    """Converts the module's parameters and buffers in place, as `to` does."""
    return module._apply(convert)


def packed_onednn_operators(transposed: bool) -> tuple[Any, Any]:
    """The operator that packs a convolution's weight, and the one that convolves with it."""
    operators = torch.ops.mkldnn
    if transposed:
        return operators._reorder_convolution_transpose_weight, operators._convolution_transpose_pointwise
    return operators._reorder_convolution_weight, operators._convolution_pointwise


def import_dynamo() -> None:
    import torch._dynamo  # noqa: F401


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


def gives_contiguous(input: Tensor, weight: Tensor, window: Any) -> bool:
    """Whether the backend that torch picks for a convolution does. `window` is what follows the bias."""
    backend = select_conv_backend(input, weight, None, *window)
    return torch._C._conv_determine_backend_memory_format(input, weight, backend) == torch.contiguous_format


def unregister(library: torch.library.Library) -> None:
    """Takes a library's kernels out of the dispatcher now, and not when it is collected."""
    library._destroy()
