"""OpenVINO's runtime on a graph of one convolution or on a whole model, in float32."""

# ruff: noqa: E402
import sys

# Importing its model converter would send a telemetry event. OpenVINO does without one that will not import.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

from collections.abc import Callable
from typing import Any

import numpy as np
import openvino
from openvino import opset13 as operations

from convlab_lab.convolution.conv_data import ConvData
from convlab_lab.experiments.peers.engine_layouts import Order, in_best_layout, inverse
from convlab_lab.measure.subject import CaseFailed, CaseSkipped, Context, Subject

# By whether the convolution is transposed, and whether it has groups.
CONVOLUTIONS = {
    (False, False): operations.convolution,
    (False, True): operations.group_convolution,
    (True, False): operations.convolution_backprop_data,
    (True, True): operations.group_convolution_backprop_data,
}


def _model(data: ConvData, input_shape: tuple[int, ...], order: Order) -> openvino.Model:
    workload, weight = data.workload, data.weight
    before, after = map(list, zip(*workload.margins, strict=True))
    options = {"strides": list(workload.strides), "dilations": list(workload.dilations)}
    if workload.transposed:
        options["output_padding"] = list(workload.extras)
    if workload.groups > 1:
        weight = weight.reshape(workload.groups, -1, *weight.shape[1:])
    parameter = operations.parameter(list(input_shape), np.float32)
    # Compiling removes a transposition that changes nothing, and folds the others into the layout.
    input, convolution = (
        operations.transpose(parameter, order),
        CONVOLUTIONS[workload.transposed, workload.groups > 1],
    )
    output = convolution(input, operations.constant(weight), pads_begin=before, pads_end=after, **options)
    if data.bias is not None:
        output = operations.add(output, operations.constant(data.bias.reshape(1, -1, *[1] * len(before))))
    return openvino.Model([operations.transpose(output, inverse(order))], [parameter])


def _kernels(compiled: Any) -> list[str]:
    """OpenVINO's names for the code that it chose, such as jit_avx2_f32."""
    steps = (step.get_rt_info() for step in compiled.get_runtime_model().get_ordered_ops())
    return [
        info["primitiveType"].astype(str) for info in steps if "onvolution" in info["layerType"].astype(str)
    ]


def _settings(context: Context) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": "f32",  # by default it takes bfloat16 where the CPU has it
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": context.threads,
        "ENABLE_HYPER_THREADING": True,  # or else it may take fewer threads than the others
        "ENABLE_CPU_PINNING": context.threads > 1,  # its default, but the harness pins a lone thread
    }


def _bound(compiled: Any, input: np.ndarray, output: np.ndarray) -> Callable[[], object]:
    inference = compiled.create_infer_request()
    inference.set_input_tensor(openvino.Tensor(input, shared_memory=True))
    inference.set_output_tensor(openvino.Tensor(output, shared_memory=True))
    return lambda: inference.infer(share_outputs=True)


def request(data: ConvData, context: Context, forbidden: str | None = None) -> Subject:
    """`forbidden` is an instruction set that the environment should have kept OpenVINO from using."""
    core = openvino.Core()

    def engine(input: np.ndarray, output: np.ndarray, order: Order) -> Callable[[], object]:
        compiled = core.compile_model(_model(data, input.shape, order), "CPU", _settings(context))
        if context.screening:
            kernels = context.notes["kernels"] = _kernels(compiled)
            if forbidden and any(forbidden in kernel for kernel in kernels):
                raise CaseSkipped(f"this build of OpenVINO could not be kept from using {forbidden}")
        return _bound(compiled, input, output)

    return in_best_layout(data, context, engine, (RuntimeError,))


def whole_model(data: Any, context: Context) -> Subject:
    """`data` is a ModelData, which is not imported so that a job of single layers does not depend on it."""
    core, output = openvino.Core(), np.full(data.answer.shape, np.nan, np.float32)
    try:
        compiled = core.compile_model(core.read_model(data.ready("onnx")), "CPU", _settings(context))
    except RuntimeError as error:
        raise CaseFailed(error) from error
    infer = _bound(compiled, data.input.numpy(), output)

    def call() -> np.ndarray:
        infer()
        return output

    return data.subject(call, foreign=True)
