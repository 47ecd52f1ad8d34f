"""ONNX Runtime on a graph of one Conv, fully optimised."""

import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from convlab.convolution.conv_data import ConvData, placed
from convlab.measure.model import CaseSkipped, Context, Subject


def session(data: ConvData, context: Context, constant_weights: bool) -> Subject:
    workload = data.workload
    if workload.dtype != "float32":
        raise CaseSkipped("ONNX Runtime's CPU convolution is for float32")
    given = {"input": placed(data.input, context), "weight": placed(data.weight, context)}
    given |= {} if data.bias is None else {"bias": data.bias}
    fed = {"input": given["input"]} if constant_weights else given
    (top, bottom), (left, right) = workload.margins
    options = {
        "strides": workload.strides,
        "dilations": workload.dilations,
        "pads": [top, left, bottom, right],
    }
    graph = helper.make_graph(
        [helper.make_node("Conv", list(given), ["output"], group=workload.groups, **options)],  # type: ignore[arg-type]
        "conv",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape) for name, array in fed.items()],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, workload.output_shape)],
        [numpy_helper.from_array(array, name) for name, array in given.items() if name not in fed],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = context.threads
    runtime = onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    return data.subject(lambda: runtime.run(None, fed)[0], least_tolerance=1e-5)
