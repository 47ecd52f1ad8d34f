"""ncnn on one convolution or on a whole model, in float32, with the best of its algorithms.

The input and the output stay in ncnn's packed layout, as they do between its layers.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ncnn
import numpy as np

from convlab_base import linux
from convlab_lab.convolution.choosing import fastest
from convlab_lab.convolution.conv_data import ConvData
from convlab_lab.experiments.peers.variants import WINOGRAD_TOLERANCE
from convlab_lab.measure.subject import CaseFailed, Context, Subject

_HALF_PRECISION = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage")
# The options that each way switches off. Left alone, ncnn picks by rules of thumb.
_WAYS = {
    "default": (),
    "winograd 6x6": ("winograd23_convolution", "winograd43_convolution"),
    "winograd 4x4": ("winograd23_convolution", "winograd63_convolution"),
    "winograd 2x2": ("winograd43_convolution", "winograd63_convolution"),
    "gemm": ("winograd_convolution",),
    "direct": ("winograd_convolution", "sgemm_convolution"),
}


class _Network:
    """ncnn takes one image at a time."""

    def __init__(self, model: tuple[str, bytes], batch: np.ndarray, way: str, threads: int) -> None:
        self._pools = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()  # with its own, it copies the result
        self._net = ncnn.Net()
        options = self._net.opt
        options.num_threads, options.use_vulkan_compute = threads, False
        options.blob_allocator, options.workspace_allocator = self._pools
        for name in (*_HALF_PRECISION, *_WAYS[way]):
            setattr(options, f"use_{name}", False)
        with tempfile.NamedTemporaryFile() as file:
            file.write(model[1])
            file.flush()
            if self._net.load_param_mem(model[0]) or self._net.load_model(file.name):
                raise CaseFailed("ncnn lacks one of the layers")
        images = list(np.array(batch, order="C"))  # a Mat does not keep its array alive
        self._inputs = [_repacked(ncnn.Mat(image).clone(), _lanes(len(image))) for image in images]
        self._outputs = [ncnn.Mat() for _ in batch]

    def run(self) -> "_Network":
        for input, output in zip(self._inputs, self._outputs, strict=True):
            output.release()
            with self._net.create_extractor() as extractor:
                extractor.input("in0", input)
                if status := extractor.extract("out0", output, type=1):  # as it is, packed
                    raise CaseFailed(f"ncnn gave the error code {status}")
        return self

    def output(self) -> np.ndarray:
        return np.stack([np.array(_repacked(output, 1)) for output in self._outputs])

    def __del__(self) -> None:
        """What the pools have lent must go back before they go."""
        self._outputs = []
        self._net.clear()


def _lanes(channels: int) -> int:
    features = linux.cpu_info().get("flags", "").split()
    widest = 16 if "avx512f" in features else 8 if "avx" in features else 4
    return next(lanes for lanes in (16, 8, 4, 1) if lanes <= widest and channels % lanes == 0)


def _repacked(mat: Any, lanes: int) -> Any:
    result = ncnn.Mat()
    ncnn.convert_packing(mat, result, lanes)
    return result


def _one_convolution(data: ConvData) -> tuple[str, bytes]:
    """In ncnn's own format, in which a layer's settings have numbers as keys."""
    w, weight = data.workload, data.weight
    if w.transposed:  # ncnn has each group's output channels first here too
        weight = weight.reshape(w.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    settings = {0: w.filters, 5: int(data.bias is not None), 6: weight.size}
    settings |= {7: w.groups} if w.groups > 1 else {}
    # For the width, the height and the depth: the taps, dilation, stride, both paddings and output padding.
    keys = ((1, 2, 3, 4, 15, 18), (11, 12, 13, 14, 16, 19), (21, 22, 23, 24, 17, 20))
    taps = data.weight.shape[2:]
    axes = zip(taps, w.dilations, w.strides, *zip(*w.margins, strict=True), w.extras, strict=True)
    for names, values in zip(keys, reversed(list(axes)), strict=False):
        settings |= dict(zip(names[: 6 if w.transposed else 5], values, strict=False))
    kind = "Deconvolution" if w.transposed else "Convolution"
    kind += "DepthWise" * (w.groups > 1) + "3D" * (len(taps) == 3)
    fields = " ".join(f"{key}={value}" for key, value in settings.items())
    description = f"7767517\n2 2\nInput in0 0 1 in0\n{kind} layer 1 1 in0 out0 {fields}\n"
    in_float32 = bytes(4)  # the tag before the weights
    return description, in_float32 + weight.tobytes() + (b"" if data.bias is None else data.bias.tobytes())


def _fastest(
    make: Callable[[Callable[[], Any]], Subject],
    ways: list[str],
    context: Context,
    model: tuple[str, bytes],
    batch: np.ndarray,
) -> Subject:
    subject = make(
        fastest(context, "way", ways, lambda way: _Network(model, batch, way, context.threads).run)
    )
    return replace(subject, error=lambda network: subject.error(network.output()))


def layer(data: ConvData, context: Context) -> Subject:
    def make(call: Callable[[], Any]) -> Subject:
        return data.subject(call, WINOGRAD_TOLERANCE, foreign=True)

    ways = list(_WAYS) if data.weight.shape[2:] == (3, 3) else ["default", "direct"]
    return _fastest(make, ways, context, _one_convolution(data), data.input)


def whole_model(data: Any, context: Context) -> Subject:
    """`data` is a ModelData, which is not imported so that a job of single layers does not depend on it."""
    ways = list(_WAYS) if data.input.dim() == 4 else ["default"]  # its other layers have one algorithm each
    model, batch = data.ready("ncnn"), data.input.numpy()
    return _fastest(lambda call: data.subject(call, foreign=True), ways, context, model, batch)
