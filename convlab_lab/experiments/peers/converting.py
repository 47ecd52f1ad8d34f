"""Runs the converters of MNN and ncnn, each in a process and a folder of its own."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from convlab_lab.measure.subject import CaseFailed

# MNN's `mnnconvert` command reports each use over the network. This is the converter beneath it.
_MNN_CONVERTER = "import sys, _tools; _tools.mnnconvert(sys.argv)"


def for_mnn(onnx_model: bytes, input_shape: Sequence[int]) -> bytes:
    """An input of images is taken in the packed layout that MNN computes in. It has none for other ranks."""
    files = ["-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn"]
    options = ["--optimizePrefer=2", f"--keepInputFormat={int(len(input_shape) != 4)}"]
    command = [sys.executable, "-c", _MNN_CONVERTER, *files, *options]
    return _convert(command, "model.onnx", _with_separate_biases(onnx_model), ["model.mnn"])[0]


def _with_separate_biases(onnx_model: bytes) -> bytes:
    """MNN loses the bias of a transposed convolution in 3-D, unless it is added afterwards."""
    import onnx  # an optional package, which ncnn's converter does not need

    model = onnx.load_from_string(onnx_model)
    constants = {each.name: each for each in model.graph.initializer}
    for index, node in reversed(list(enumerate(model.graph.node))):
        dims = next((len(each.ints) for each in node.attribute if each.name == "kernel_shape"), 2)
        if node.op_type == "ConvTranspose" and dims == 3 and len(node.input) == 3:
            bias, result = node.input.pop(), node.output[0]
            constants[bias].dims.extend([1] * dims)
            node.output[0] = f"{result} without bias"
            model.graph.node.insert(index + 1, onnx.helper.make_node("Add", [node.output[0], bias], [result]))
    return bytes(model.SerializeToString())


def for_ncnn(torchscript: bytes, input_shape: Sequence[int]) -> tuple[str, bytes]:
    """The network's description, and its weights in float32."""
    shape = f"inputshape=[{','.join(map(str, input_shape))}]"
    command = [sys.executable, "-c", "import pnnx; pnnx.pnnx()", "model.pt", shape, "fp16=0"]
    description, weights = _convert(command, "model.pt", torchscript, ["model.ncnn.param", "model.ncnn.bin"])
    return description.decode(), weights


def _convert(command: list[str], name: str, model: bytes, results: list[str]) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(model)
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        paths = [Path(folder, result) for result in results]
        if done.returncode or not all(map(Path.exists, paths)):
            raise CaseFailed(f"the converter refused it: {(done.stdout + done.stderr).strip()[-300:]}")
        return [path.read_bytes() for path in paths]
