"""A layer run by oneDNN with packed weights, as in frozen torch.compile: the plan that ours must beat."""

import math

import torch
from torch import Tensor

from convlab.ops.arguments import Task
from convlab.ops.compiling.layer import Layer
from convlab.ops.epilogue import Epilogue
from convlab.ops.tensors import in_layout
from convlab.ops.torch_private import packed_convolution


class OneDnnPlan:
    """Unlike our plans, it allocates its own result."""

    name = "oneDNN"

    def __init__(self, layer: Layer, task: Task) -> None:
        self.task, self._epilogue = task, layer.epilogue
        weight, shape, window = layer.weight, layer.input_shape, layer.window
        self._is_signal = weight.dim() == 3
        if self._is_signal:  # it becomes an image of one row
            weight, shape = weight.unsqueeze(2), (*shape[:2], 1, shape[2])
            window = window._replace(
                stride=(1, *window.stride),
                padding=(0, *window.padding),
                dilation=(1, *window.dilation),
                extra=(0, *window.extra),
            )
        # oneDNN is not given the residual, so it can only apply an activation that comes before the sum.
        activation = _activation(Epilogue() if layer.epilogue.residual == "before" else layer.epilogue)
        self._convolve = packed_convolution(shape, weight, layer.bias, window, layer.transposed, activation)

    def __call__(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        result = self._convolve(in_layout(input.unsqueeze(2) if self._is_signal else input, True))
        result = in_layout(result.squeeze(2) if self._is_signal else result, self.task.channels_last)
        if residual is not None:
            result.add_(residual)
            if self._epilogue.residual == "before" and self._epilogue.activation == "clamp":
                result.clamp_(self._epilogue.low, self._epilogue.high)
        return result.as_strided(self.task.shape, self.task.strides)


def onednn_can_run(layer: Layer) -> bool:
    if not torch.backends.mkldnn.is_available() or not torch.backends.mkldnn.enabled:
        return False
    if layer.epilogue.residual == "before" and layer.epilogue.activation not in ("none", "clamp"):
        return False
    window = layer.window
    if not layer.transposed:
        return not any(window.extra)  # its padding is the same at both ends
    return all(e < s for e, s in zip(window.extra, window.stride, strict=True))


def _activation(epilogue: Epilogue) -> tuple[str, list[float], str]:
    """oneDNN's name for it, its numbers and its algorithm."""
    if epilogue.activation == "clamp":
        is_relu = (epilogue.low, epilogue.high) == (0, math.inf)
        largest = torch.finfo(torch.float32).max
        bounds = [max(epilogue.low, -largest), min(epilogue.high, largest)]
        return ("relu", [], "") if is_relu else ("hardtanh", bounds, "")
    others: dict[str, tuple[str, list[float], str]] = {
        "leaky_relu": ("leaky_relu", [epilogue.low], ""),
        "silu": ("swish", [], ""),
        "gelu": ("gelu", [], "none"),
        "gelu_tanh": ("gelu", [], "tanh"),
    }
    return others.get(epilogue.activation, (epilogue.activation, [], ""))
