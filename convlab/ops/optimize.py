"""Gives a model's convolutions our kernels, and weights that are prepared once and not on every call."""

import copy
from ctypes import byref, c_int64, c_uint64, c_void_p
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from convlab.ops import library, onednn
from convlab.ops.conv import convolve, kernels_may_read
from convlab.ops.eager import Plan, PreparedWeights, find_plan

Model = TypeVar("Model", bound=nn.Module)
Arguments = tuple[Any, Any, Any, Any]  # stride, padding, dilation, groups

_PLAIN = (Tensor, nn.Parameter)
_MOST_ROUTES = 4  # input shapes for each layer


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
    """What has been derived from one state of a layer's weights and arguments.

    The weights' state is known by a hash of their memory. Torch's version counter would be free, but it
    misses writes through `.data`, through NumPy and from other processes.
    """

    def __init__(self, weight: Tensor, arguments: Arguments) -> None:
        self.layout = (weight.shape, weight.stride(), weight.dtype)
        self.arguments = copy.deepcopy(arguments)
        last = sum((size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True))
        self.bytes = (last + 1) * weight.element_size()
        self.fingerprint: int | None = None  # not worth taking until something is kept
        self.transformed: PreparedWeights = {}
        # For each kind of input: one of our kernels, packed weights for oneDNN, or None for plain torch.
        self.routes: dict[tuple[Any, ...], Plan | Tensor | None] = {}

    def is_current(self, weight: Tensor, arguments: Arguments) -> bool:
        return (
            self.layout == (weight.shape, weight.stride(), weight.dtype)
            and self.arguments == arguments
            and (self.fingerprint is None or self.fingerprint == self._hash(weight))
        )

    def convolve(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
        """The result, or None if torch must compute it."""
        key = (input.shape, input.stride(), input.dtype, torch.get_num_threads())
        try:
            route = self.routes[key]
        except KeyError:
            route = self._add_route(key, input, weight)
        if type(route) is Plan:
            return route.run(input, weight, bias, self.transformed if self.fingerprint is not None else None)
        if isinstance(route, Tensor):
            return onednn.run(input, route, bias, self.arguments)
        return None

    def _add_route(self, key: tuple[Any, ...], input: Tensor, weight: Tensor) -> Plan | Tensor | None:
        if len(self.routes) >= _MOST_ROUTES:
            self.routes.clear()
            self.transformed.clear()
        plan = find_plan(input, weight, self.arguments, "auto", True)
        kept = (
            plan.kernel.prepare(plan.problem, weight) if plan else onednn.pack(input, weight, self.arguments)
        )
        if kept is not None and self.fingerprint is None:
            self.fingerprint = self._hash(weight)
        if plan:
            self.transformed[plan.problem] = kept
        route = self.routes[key] = plan or kept
        return route

    def _hash(self, weight: Tensor) -> int:
        result = c_uint64()
        hash_memory = library.function("convlab_fingerprint", c_void_p, c_int64, c_void_p)
        library.check(hash_memory(weight.data_ptr(), self.bytes, byref(result)))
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
        arguments: Arguments = (self.stride, padding, self.dilation, self.groups)
        if not _is_plain_inference(input, weight, bias) or weight.dim() != self._dims + 2:
            return convolve(input, weight, bias, *arguments, self._dims)
        prepared = self._prepared
        if prepared is None or not prepared.is_current(weight, arguments):
            prepared = self._prepared = _Prepared(weight, arguments)
        output = prepared.convolve(input, weight, bias)
        if output is None:
            return (F.conv2d if self._dims == 2 else F.conv1d)(input, weight, bias, *arguments)
        return output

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
