"""Gives a model's convolutions our kernels, and weights that are prepared once and not on every call."""

import ctypes
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convlab.ops import library, onednn
from convlab.ops.conv import convolve, kernels_may_read
from convlab.ops.eager import PreparedWeights, find_plan

Model = TypeVar("Model", bound=nn.Module)

_PLAIN = (Tensor, nn.Parameter)
_MOST_PACKED = 4  # input shapes for each weight tensor


def optimize(model: Model) -> Model:
    """Speeds up every `nn.Conv1d` and `nn.Conv2d` of `model` in place, and returns it.

    Parameters, hooks and `state_dict` keys stay as they are. Subclasses of the two layers are left alone,
    as they may compute something else.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize takes a torch.nn.Module, not {type(model).__name__}")
    for module in model.modules():
        if replacement := _REPLACEMENTS.get(type(module)):
            module.__class__ = replacement
    return model


class _Prepared:
    """What has been derived from one state of a layer's weights.

    The state is known by a hash of the weights' memory. Torch's version counter would be free, but it misses
    writes through `.data`, through NumPy and from other processes.
    """

    def __init__(self) -> None:
        self.ours: PreparedWeights = {}
        self.packed: dict[tuple[Any, ...], Tensor | None] = {}
        self.fingerprint: int | None = None  # not worth taking until something is kept

    def is_stale(self, weight: Tensor) -> bool:
        return self.fingerprint is not None and self.fingerprint != _fingerprint(weight)

    def convolve(
        self, input: Tensor, weight: Tensor, bias: Tensor | None, arguments: Any, dims: int
    ) -> Tensor:
        try:
            if onednn.may_gain(input, weight, bias, arguments[1]):
                packed = self._packed(input, weight, arguments)
                if packed is not None:
                    return onednn.run(input, packed, bias, arguments)
            return convolve(input, weight, bias, *arguments, dims, "auto", self.ours)
        finally:
            if self.fingerprint is None and self._keeps_weights():
                self.fingerprint = _fingerprint(weight)

    def _keeps_weights(self) -> bool:
        return any(kept is not None for kept in (*self.ours.values(), *self.packed.values()))

    def _packed(self, input: Tensor, weight: Tensor, arguments: Any) -> Tensor | None:
        if find_plan(input, weight, arguments, "auto", True) is not None:
            return None
        key = (
            input.shape,
            weight.shape,
            weight.stride(),
            weight.dtype,
            repr(arguments),
            torch.get_num_threads(),
        )
        try:
            return self.packed[key]
        except KeyError:
            if len(self.packed) >= _MOST_PACKED:
                self.packed.clear()
            packed = self.packed[key] = onednn.pack(input, weight, arguments)
            return packed


def _fingerprint(weight: Tensor) -> int:
    span = 1 + sum((size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True))
    result = ctypes.c_uint64()
    hash_memory = library.function("convlab_fingerprint", ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
    library.check(hash_memory(weight.data_ptr(), span * weight.element_size(), ctypes.byref(result)))
    return result.value


def _is_plain_inference(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Prepared weights are invisible to autograd and to tracers, so serve only when none is watching."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if type(input) not in _PLAIN or type(weight) not in _PLAIN or input.is_nested:
        return False
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (input, weight, bias)):
        return False
    return kernels_may_read(input, weight, bias)


class _PreparedConv(nn.modules.conv._ConvNd):
    _dims: int
    _prepared: _Prepared | None = None

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = (0,) * self._dims
        arguments = (self.stride, padding, self.dilation, self.groups)
        if not _is_plain_inference(input, weight, bias):
            return convolve(input, weight, bias, *arguments, self._dims)
        prepared = self._prepared
        if prepared is None or prepared.is_stale(weight):
            prepared = self._prepared = _Prepared()
        return prepared.convolve(input, weight, bias, arguments, self._dims)

    def __getstate__(self) -> dict[str, Any]:
        # Prepared weights suit only this CPU, and are soon made again.
        return {name: value for name, value in super().__getstate__().items() if name != "_prepared"}


class Conv1d(_PreparedConv, nn.Conv1d):
    """An `nn.Conv1d` after `optimize`."""

    _dims = 1


class Conv2d(_PreparedConv, nn.Conv2d):
    """An `nn.Conv2d` after `optimize`."""

    _dims = 2


_REPLACEMENTS: dict[type, type] = {nn.Conv1d: Conv1d, nn.Conv2d: Conv2d}
