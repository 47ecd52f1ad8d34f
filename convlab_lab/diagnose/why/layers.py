"""In a worker: a model's convolutions, each on its own with its real tensors, and one change at a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import convlab
from convlab.ops.torch_private import set_onednn_enabled
from convlab_lab.config.workload import ITEM_BYTES, Workload
from convlab_lab.convolution import reference
from convlab_lab.convolution.torch_conv import backend, window
from convlab_lab.diagnose.why.model import NEGLIGIBLE, Model, made_by, refused_as
from convlab_lab.diagnose.why.profiling import Scopes
from convlab_lab.measure import checking
from convlab_lab.measure.subject import CaseSkipped, Context, Subject
from convlab_lab.measure.user_code import blamed_on

_FIRST = {"input": None, "weight": None, "bias": None, "stride": 1, "padding": 0}
_PLAIN = _FIRST | {"dilation": 1, "groups": 1}
_TRANSPOSED = _FIRST | {"output_padding": 0, "groups": 1, "dilation": 1}
DEFAULTS: dict[Any, dict[str, Any]] = {
    getattr(torch, f"{name}{dims}d"): defaults
    for name, defaults in (("conv", _PLAIN), ("conv_transpose", _TRANSPOSED))
    for dims in (1, 2, 3)
}
LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass
class Layer:
    name: str
    function: Callable[..., Tensor]
    arguments: dict[str, Any]  # all of them, in the function's order

    @property
    def tensors(self) -> list[Any]:
        return [self.arguments[key] for key in ("input", "weight", "bias")]

    @property
    def workload(self) -> Workload:
        input, weight, bias = self.tensors
        shapes = {"input": tuple(input.shape), "weight": tuple(weight.shape), "bias": bias is not None}
        kind = {"dtype": _dtype(weight), "transposed": "output_padding" in self.arguments}
        return Workload.model_validate(self.arguments | shapes | kind)


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class _Capture(TorchFunctionMode):
    """Sees every convolution, whether a module or the model's own code calls it."""

    def __init__(self, scopes: Scopes, note: Callable[[Layer, float], None]) -> None:
        super().__init__()
        self._scopes, self._note = scopes, note

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.perf_counter()
        result = func(*args, **kwargs or {})
        seconds = time.perf_counter() - start
        if defaults := DEFAULTS.get(func):
            given = defaults | dict(zip(defaults, args, strict=False)) | (kwargs or {})
            dtypes = {_dtype(tensor) for tensor in (given["input"], given["weight"], result)}
            if len(dtypes) == 1 and dtypes <= set(ITEM_BYTES) and result.numel():
                self._note(Layer(self._scopes.current, func, given), seconds)
        return result


def _each_layer(model: Model, read: Callable[[int, Layer, float], Any]) -> list[Any]:
    """What `read` makes of each convolution's number, arguments and time, before later code changes them."""
    found: list[Any] = []
    scopes = Scopes(model)
    capture = _Capture(scopes, lambda layer, seconds: found.append(read(len(found), layer, seconds)))
    with blamed_on(model.target), scopes.watching(), capture:
        replace(model, train=False).forward()
    return found


def _subnormal_share(tensor: Tensor) -> float:
    return int(((tensor != 0) & (tensor.abs() < torch.finfo(tensor.dtype).tiny)).sum()) / tensor.numel()


def _facts(index: int, layer: Layer, seconds: float) -> dict[str, Any]:
    (input, weight, bias), workload = layer.tensors, layer.workload
    is_last = any(
        t.dim() in LAST and not t.is_contiguous() and t.is_contiguous(memory_format=LAST[t.dim()])
        for t in (input, weight)
    )
    extras = workload.extras[-workload.dimensions :] if workload.transposed else None
    return {
        "index": index,
        "name": layer.name or f"convolution {index + 1}",
        "operator": layer.function.__name__,
        "input": list(input.shape),
        "weight": list(weight.shape),
        "window": window(workload),
        "dtype": workload.dtype,
        "layout": "channels-last" if is_last else "contiguous",
        "backend": backend(input, weight, bias, *window(workload), extras),
        "flops": workload.flops,
        "subnormal_weights": _subnormal_share(weight),
        "subnormal_inputs": _subnormal_share(input),
        "seconds": seconds,
    }


def convolutions(model: Model) -> list[dict[str, Any]]:
    """Each with its forward time within the model, the least of three passes."""
    passes = [_each_layer(model, lambda index, layer, seconds: seconds) for _ in range(2)]
    found = _each_layer(model, _facts)
    for facts, *times in zip(found, *passes, strict=False):
        facts["seconds"] = min(facts["seconds"], *times)
    return found


def load_layer(target: str, train: bool, index: int) -> tuple[Layer, np.ndarray]:
    def kept(number: int, layer: Layer, seconds: float) -> Layer | None:
        return _converted(layer, lambda tensor: tensor.detach().clone()) if number == index else None

    with refused_as(target):
        layer = _each_layer(made_by(target, train), kept)[index]
    workload = layer.workload
    input, weight, bias = (None if tensor is None else tensor.double().numpy() for tensor in layer.tensors)
    assert input is not None and weight is not None
    return layer, reference.convolve(
        input.reshape(workload.input_shape), weight.reshape(workload.weight_shape), bias, workload
    )


def _converted(layer: Layer, convert: Callable[[Tensor], Tensor]) -> Layer:
    arguments = {k: convert(v) if isinstance(v, Tensor) else v for k, v in layer.arguments.items()}
    return replace(layer, arguments=arguments)


def _changed(tensor: Tensor, change: str) -> Tensor:
    if change == "channels-last" and tensor.dim() in LAST:
        return tensor.to(memory_format=LAST[tensor.dim()])
    if change == "contiguous":
        return tensor.to(memory_format=torch.contiguous_format)
    return tensor.float() if change == "float32" else tensor


def one_layer(data: tuple[Layer, np.ndarray], context: Context, change: str) -> Subject:
    layer, answer = data
    set_onednn_enabled(change != "oneDNN off")
    # Before the first parallel call, because the pool's threads inherit the setting when they start.
    if change == "flush subnormals" and not torch.set_flush_denormal(True):
        raise CaseSkipped("torch cannot flush subnormals on this CPU")
    context.stack.enter_context(torch.no_grad())
    workload = layer.workload
    given = _converted(layer, partial(_changed, change=change)).arguments.values()
    call = partial(layer.function, *given)
    if change == "convlab":
        call = partial(getattr(convlab, layer.function.__name__), *given)
        with blamed_on("convlab"):
            call()  # here, where the time limit is that for compiling
    dtype = "float32" if change == "float32" and workload.dtype == "float64" else workload.dtype
    tolerance = max(checking.tolerance(dtype, workload.terms), 1e-4 * (dtype == "float32"))
    return Subject(
        call,
        partial(checking.relative_error, reference=answer, least_scale=NEGLIGIBLE),
        tolerance,
        foreign=change != "convlab",
    )
