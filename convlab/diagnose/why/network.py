"""A user's model and its convolutions, for `why`, with one change at a time."""

import copy
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from convlab.config.workload import Workload
from convlab.convolution import reference
from convlab.convolution.torch_conv import backend, window
from convlab.errors import UserError
from convlab.measure import checking
from convlab.measure.model import CaseFailed, CaseSkipped, Context, Subject
from convlab.measure.user_code import blamed_on, import_file
from convlab.ops.conv import conv1d, conv2d
from convlab.ops.optimize import optimize
from convlab.ops.torch_private import map_tensors, set_onednn_enabled, tree_leaves, tree_map_only

DEFAULTS: dict[str, Any] = {
    "input": None,
    "weight": None,
    "bias": None,
    "stride": 1,
    "padding": 0,
    "dilation": 1,
    "groups": 1,
}
OURS: dict[Any, Callable[..., Tensor]] = {torch.conv1d: conv1d, torch.conv2d: conv2d}
LAYOUTS = {"channels-last": torch.channels_last, "contiguous": torch.contiguous_format}
# Results this small are zero for a model's purposes, and flushing subnormals may make them so.
NEGLIGIBLE = 1e-30


@dataclass
class Layer:
    name: str
    function: Callable[..., Tensor]
    arguments: list[Any]  # all seven
    seconds: float


@dataclass
class Model:
    target: str
    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: list[np.ndarray] = field(default_factory=list)


class _Capture(TorchFunctionMode):
    """Sees every convolution, whether a module or the model's own code calls it."""

    def __init__(self, model: Model, keep: int | None) -> None:
        super().__init__()
        self.layers: list[Layer] = []
        self._keep = keep
        named = model.module.named_parameters() if isinstance(model.module, nn.Module) else ()
        self._names = {id(parameter): name.removesuffix(".weight") for name, parameter in named}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.perf_counter()
        result = func(*args, **kwargs or {})
        seconds = time.perf_counter() - start
        if func in OURS:
            given = list((DEFAULTS | dict(zip(DEFAULTS, args, strict=False)) | (kwargs or {})).values())
            name = self._names.get(id(given[1]), f"convolution {len(self.layers) + 1}")
            if self._keep == len(self.layers):  # later layers may work in place
                given[0] = given[0].clone()
            self.layers.append(
                Layer(name, func, given if self._keep in (None, len(self.layers)) else [], seconds)
            )
        return result


def _capture(model: Model, keep: int | None = None) -> list[Layer]:
    with blamed_on(model.target), torch.no_grad(), _Capture(model, keep) as capture:
        model.module(*model.args, **model.kwargs)
    return capture.layers


def _arrays(output: Any) -> list[np.ndarray]:
    return [leaf.detach().double().numpy() for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]


def load(target: str) -> Model:
    name, _, function = target.rpartition(":")
    sys.path.insert(0, str(Path(name).absolute().parent if name.endswith(".py") else Path.cwd()))
    try:
        with blamed_on(target):
            module = import_file(Path(name).stem, name) if name.endswith(".py") else import_module(name)
            made = getattr(module, function)()
            if not (isinstance(made, tuple | list) and len(made) == 2 and callable(made[0])):
                raise TypeError("the function must return (model, example inputs)")
            network, inputs = made
            args = (
                tuple(inputs)
                if isinstance(inputs, tuple | list)
                else ()
                if isinstance(inputs, dict)
                else (inputs,)
            )
            model = Model(target, network, args, inputs if isinstance(inputs, dict) else {})
            if isinstance(network, nn.Module):
                network.eval()
            with torch.no_grad():
                model.output = _arrays(network(*model.args, **model.kwargs))
            if not model.output or not all(np.isfinite(array).all() for array in model.output):
                raise ValueError(
                    "the model must return tensors of finite numbers, so that changes can be checked"
                )
    except CaseFailed as failure:
        raise UserError(str(failure)) from failure
    return model


def _workload(layer: Layer) -> Workload:
    input, weight, bias, stride, padding, dilation, groups = layer.arguments
    dtype = str(weight.dtype).removeprefix("torch.")
    shapes = {"input": tuple(input.shape), "weight": tuple(weight.shape), "bias": bias is not None}
    return Workload.model_validate(
        shapes
        | {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups, "dtype": dtype}
    )


def _subnormal_share(tensor: Tensor) -> float:
    return float(((tensor != 0) & (tensor.abs() < torch.finfo(tensor.dtype).tiny)).float().mean())


def _facts(layer: Layer, workload: Workload) -> dict[str, Any]:
    input, weight, bias, *_ = layer.arguments
    is_last = any(
        t.dim() == 4 and not t.is_contiguous() and t.is_contiguous(memory_format=torch.channels_last)
        for t in (input, weight)
    )
    return {
        "name": layer.name,
        "input": list(input.shape),
        "weight": list(weight.shape),
        "dtype": workload.dtype,
        "layout": "channels-last" if is_last else "contiguous",
        "backend": backend(input, weight, bias, *window(workload)),
        "flops": workload.flops,
        "subnormal_weights": _subnormal_share(weight),
        "subnormal_inputs": _subnormal_share(input),
    }


def survey(model: Model, context: Context) -> Subject:
    """Notes each convolution with its time within the model, the least of three passes."""
    if context.screening:
        times = np.min([[layer.seconds for layer in _capture(model, keep=-1)] for _ in range(3)], axis=0)
        layers = zip(_capture(model), times.tolist(), strict=True)
        context.notes["layers"] = [
            _facts(layer, _workload(layer)) | {"seconds": seconds} for layer, seconds in layers
        ]
    return whole(model, context, "")


def _switch(change: str) -> None:
    set_onednn_enabled(change != "oneDNN off")
    # Before the first parallel call, because the pool's threads inherit the setting when they start.
    if change == "flush subnormals" and not torch.set_flush_denormal(True):
        raise CaseSkipped("torch cannot flush subnormals on this CPU")


def _converter(change: str) -> Callable[[Tensor], Tensor]:
    if change in LAYOUTS:
        return lambda tensor: tensor.to(memory_format=LAYOUTS[change]) if tensor.dim() == 4 else tensor
    return lambda tensor: tensor.float() if change == "float32" and tensor.is_floating_point() else tensor


def load_layer(target: str, index: int) -> tuple[Layer, np.ndarray]:
    layer = _capture(load(target), keep=index)[index]
    workload = _workload(layer)
    input, weight, bias = (None if t is None else t.detach().double().numpy() for t in layer.arguments[:3])
    assert input is not None and weight is not None
    return layer, reference.convolve(
        input.reshape(workload.input_shape), weight.reshape(workload.weight_shape), bias, workload
    )


def _error(result: Any, answer: np.ndarray) -> float:
    return checking.relative_error(result, answer) * min(
        1.0, float(np.abs(answer).max(initial=0)) / NEGLIGIBLE
    )


def one_layer(data: tuple[Layer, np.ndarray], context: Context, change: str) -> Subject:
    layer, answer = data
    _switch(change)
    context.stack.enter_context(torch.no_grad())
    workload = _workload(layer)
    given = tree_map_only(Tensor, _converter(change), layer.arguments)
    function = OURS[layer.function] if change == "convlab" else layer.function
    dtype = "float32" if change == "float32" and workload.dtype == "float64" else workload.dtype
    tolerance = max(checking.tolerance(dtype, workload.terms), 1e-4 * (dtype == "float32"))
    return Subject(
        partial(function, *given), partial(_error, answer=answer), tolerance, foreign=change != "convlab"
    )


def whole(model: Model, context: Context, change: str) -> Subject:
    """Checked against the unchanged model's output. Converting the inputs is on the clock."""
    _switch(change)
    module, convert = model.module, _converter(change)
    if change in (*LAYOUTS, "float32", "convlab"):
        if not isinstance(module, nn.Module):
            raise CaseSkipped("the model is no nn.Module")
        with blamed_on(model.target):
            module = copy.deepcopy(module)
        module = optimize(module, verbose=False) if change == "convlab" else map_tensors(module, convert)
    context.stack.enter_context(torch.no_grad())
    tensors = [
        *tree_leaves((model.args, model.kwargs)),
        *(model.module.parameters() if isinstance(module, nn.Module) else ()),
    ]
    is_coarse = any(isinstance(t, Tensor) and t.is_floating_point() and t.element_size() < 4 for t in tensors)

    def call() -> Any:
        args, kwargs = model.args, model.kwargs
        if change in (*LAYOUTS, "float32"):
            args, kwargs = tree_map_only(Tensor, convert, (args, kwargs))
        with blamed_on(model.target):
            return module(*args, **kwargs)

    def error(result: Any) -> float:
        return max(_error(*pair) for pair in zip(_arrays(result), model.output, strict=True))

    return Subject(call, error, 0.05 if is_coarse else 1e-3)
