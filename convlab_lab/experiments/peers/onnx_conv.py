"""ONNX Runtime on a graph of one convolution or on a whole model, fully optimised."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library loads

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from convlab_lab.config.workload import Workload
from convlab_lab.convolution.conv_data import ConvData, placed
from convlab_lab.experiments.peers.engine_layouts import Order, in_best_layout, inverse
from convlab_lab.measure.subject import CaseFailed, Context, Subject

REFUSALS = (RuntimeError, errors.Fail, errors.InvalidArgument, errors.NotImplemented, errors.RuntimeException)


def _nodes(workload: Workload, operands: list[str], order: Order) -> list[NodeProto]:
    options: dict[str, Any] = {
        "strides": workload.strides,
        "dilations": workload.dilations,
        "pads": [margins[side] for side in (0, 1) for margins in workload.margins],
        "group": workload.groups,
    }
    kind = "ConvTranspose" if workload.transposed else "Conv"
    if workload.transposed:
        options["output_padding"] = workload.extras
    if order == sorted(order):
        return [helper.make_node(kind, ["input", *operands], ["output"], **options)]
    return [  # the optimiser folds the two into its own changes of layout
        helper.make_node("Transpose", ["input"], ["x"], perm=order),
        helper.make_node(kind, ["x", *operands], ["y"], **options),
        helper.make_node("Transpose", ["y"], ["output"], perm=inverse(order)),
    ]


def _runtime(model: bytes, context: Context) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = context.threads
    return onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])


def session(data: ConvData, context: Context, constant_weights: bool) -> Subject:
    operands = {"weight": placed(data.weight, context)} | ({} if data.bias is None else {"bias": data.bias})

    def engine(input: np.ndarray, output: np.ndarray, order: Order) -> Callable[[], object]:
        fed = {"input": input} | ({} if constant_weights else operands)
        graph = helper.make_graph(
            _nodes(data.workload, list(operands), order),
            "conv",
            [
                helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape)
                for name, array in fed.items()
            ],
            [helper.make_tensor_value_info("output", TensorProto.FLOAT, output.shape)],
            [numpy_helper.from_array(array, name) for name, array in operands.items() if name not in fed],
        )
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        runtime = _runtime(model.SerializeToString(), context)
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
