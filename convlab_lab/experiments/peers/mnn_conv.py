"""MNN on a graph of one convolution or on a whole model, in float32.

The output stays in MNN's packed layout, as it does between its layers, and so may the input.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import MNN
import numpy as np
from MNN import expr

from convlab_lab.convolution.choosing import fastest
from convlab_lab.convolution.conv_data import ConvData
from convlab_lab.experiments.peers.converting import for_mnn
from convlab_lab.experiments.peers.onnx_graph import one_convolution
from convlab_lab.experiments.peers.variants import WINOGRAD_TOLERANCE
from convlab_lab.measure.subject import CaseFailed, Context, Subject


class _Module:
    """MNN's newer interface, which takes a packed input."""

    def __init__(self, path: str, input: np.ndarray, settings: dict[str, Any]) -> None:
        self._runtime = MNN.nn.create_runtime_manager((settings,))
        self._module = MNN.nn.load_module_from_file(
            path, [], [], runtime_manager=self._runtime, rearrange=True
        )
        plain = expr.const(input, list(input.shape), expr.NCHW)
        self._input = expr.convert(plain, expr.NC4HW4) if input.ndim == 4 else plain
        self._input.fix_as_const()

    def run(self) -> "_Module":
        self._outputs = self._module.forward([self._input])
        if not self._outputs:
            raise CaseFailed("MNN could not run it")
        return self

    def output(self) -> np.ndarray:
        plain = expr.convert(self._outputs[0], expr.NCHW)
        return np.array(plain.read())


class _Session:
    """Its older one, which is often faster. A run may overwrite the input, so each copies it in."""

    def __init__(self, path: str, input: np.ndarray, settings: dict[str, Any]) -> None:
        self._interpreter = MNN.Interpreter(path)
        self._session = self._interpreter.createSession(settings)
        self._array, self._given = input, _host_tensor(input)  # the tensor does not keep its array alive
        self._input = self._interpreter.getSessionInput(self._session)

    def run(self) -> "_Session":
        self._input.copyFrom(self._given)
        if status := self._interpreter.runSession(self._session):
            raise CaseFailed(f"MNN gave the error code {status}")
        return self

    def output(self) -> np.ndarray:
        result = self._interpreter.getSessionOutput(self._session)
        blank = np.full(result.getShape(), np.nan, np.float32)
        host = _host_tensor(blank)
        result.copyToHostTensor(host)
        return np.array(host.getNumpyData())


_INTERFACES: dict[str, Any] = {"module": _Module, "session": _Session}


def _host_tensor(array: np.ndarray) -> Any:
    return MNN.Tensor(array.shape, MNN.Halide_Type_Float, array, MNN.Tensor_DimensionType_Caffe)


def _subject(
    make: Callable[[Callable[[], Any]], Subject], model: bytes, input: np.ndarray, context: Context
) -> Subject:
    settings = {"backend": "CPU", "numThread": context.threads, "precision": "high"}

    def make_call(interface: str) -> Callable[[], Any]:
        with tempfile.NamedTemporaryFile(suffix=".mnn") as file:
            file.write(model)
            file.flush()
            return _INTERFACES[interface](file.name, np.ascontiguousarray(input), settings).run

    subject = make(fastest(context, "interface", list(_INTERFACES), make_call))
    return replace(subject, error=lambda engine: subject.error(engine.output()))


def layer(data: ConvData, context: Context) -> Subject:
    operands = {"weight": data.weight} | ({} if data.bias is None else {"bias": data.bias})
    order = list(range(data.input.ndim))
    graph = one_convolution(data.workload, operands, {"input": data.input}, data.answer.shape, order)
    model = for_mnn(graph, data.input.shape)
    return _subject(
        lambda call: data.subject(call, WINOGRAD_TOLERANCE, foreign=True), model, data.input, context
    )


def whole_model(data: Any, context: Context) -> Subject:
    """`data` is a ModelData, which is not imported so that a job of single layers does not depend on it."""
    model, input = data.ready("mnn"), data.input.numpy()
    return _subject(lambda call: data.subject(call, foreign=True), model, input, context)
