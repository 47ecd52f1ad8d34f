"""ONNX Runtime on a graph of one convolution or on a whole model, fully optimised."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library loads

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from convlab_lab.convolution.conv_data import ConvData, placed
from convlab_lab.experiments.peers.engine_layouts import Order, in_best_layout
from convlab_lab.experiments.peers.onnx_graph import one_convolution
from convlab_lab.measure.subject import CaseFailed, Context, Subject

REFUSALS = (RuntimeError, errors.Fail, errors.InvalidArgument, errors.NotImplemented, errors.RuntimeException)


def _runtime(model: bytes, context: Context) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = context.threads
    return onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])


def session(data: ConvData, context: Context, constant_weights: bool) -> Subject:
    operands = {"weight": placed(data.weight, context)} | ({} if data.bias is None else {"bias": data.bias})

    def engine(input: np.ndarray, output: np.ndarray, order: Order) -> Callable[[], object]:
        fed = {"input": input} | ({} if constant_weights else operands)
        runtime = _runtime(one_convolution(data.workload, operands, fed, output.shape, order), context)
        binding = runtime.io_binding()
        for name, array in fed.items():
            binding.bind_input(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        binding.bind_output("output", "cpu", 0, np.float32, output.shape, output.ctypes.data)
        context.stack.callback(operands.clear)  # the pointers alone would not keep the arrays alive
        return partial(runtime.run_with_iobinding, binding)

    # It changes layout only around constant weights. With others, the two transpositions are extra work.
    return in_best_layout(data, context, engine, REFUSALS, tries_both=constant_weights)


def whole_model(data: Any, context: Context) -> Subject:
    """`data` is a ModelData, which is not imported so that a job of single layers does not depend on it."""
    try:
        runtime = _runtime(data.ready("onnx"), context)
    except REFUSALS as error:
        raise CaseFailed(error) from error
    input, output = data.input.numpy(), np.full(data.answer.shape, np.nan, np.float32)
    binding = runtime.io_binding()
    binding.bind_input(runtime.get_inputs()[0].name, "cpu", 0, np.float32, input.shape, input.ctypes.data)
    binding.bind_output(runtime.get_outputs()[0].name, "cpu", 0, np.float32, output.shape, output.ctypes.data)

    def call() -> np.ndarray:
        runtime.run_with_iobinding(binding)
        return output

    return data.subject(call, foreign=True)
