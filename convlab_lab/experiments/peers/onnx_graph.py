"""One convolution as an ONNX model, for the engines that read those."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from convlab_lab.config.workload import Workload
from convlab_lab.experiments.peers.engine_layouts import Order, inverse


def _nodes(workload: Workload, operands: list[str], order: Order) -> list[NodeProto]:
    options: dict[str, Any] = {
        "kernel_shape": workload.kernel,  # without it, MNN takes a volume for an image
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


def one_convolution(
    workload: Workload,
    operands: Mapping[str, np.ndarray],
    fed: Mapping[str, np.ndarray],
    output_shape: tuple[int, ...],
    order: Order,
) -> bytes:
    """`fed` has the "input", and those of the weight and the bias in `operands` that are not constant."""
    graph = helper.make_graph(
        _nodes(workload, list(operands), order),
        "conv",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in fed.items()],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, output_shape)],
        [numpy_helper.from_array(array, name) for name, array in operands.items() if name not in fed],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())
