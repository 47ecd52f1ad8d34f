"""What a frozen plan does to each result after adding the bias."""

import ctypes
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

# In the order of the enumerations in csrc/tuned/problem.h.
ACTIVATIONS = ("none", "clamp", "leaky_relu", "hardswish", "silu", "sigmoid", "gelu", "gelu_tanh")
RESIDUALS = ("none", "before", "after")


class CEpilogue(ctypes.Structure):
    _fields_ = (
        ("activation", ctypes.c_int32),
        ("residual", ctypes.c_int32),
        ("low", ctypes.c_float),
        ("high", ctypes.c_float),
    )


class Epilogue(NamedTuple):
    """An activation, and a residual that is added before or after it.

    "clamp" keeps results from `low` to `high`, which may be infinite. "leaky_relu" has the slope `low`.
    """

    activation: str = "none"
    low: float = 0.0
    high: float = 0.0
    residual: str = "none"

    def for_kernels(self) -> CEpilogue:
        for key, choices in (("activation", ACTIVATIONS), ("residual", RESIDUALS)):
            if getattr(self, key) not in choices:
                raise ValueError(f"{key}={getattr(self, key)!r} is not one of {', '.join(choices)}")
        return CEpilogue(
            ACTIVATIONS.index(self.activation), RESIDUALS.index(self.residual), self.low, self.high
        )

    def by_torch(self, result: Tensor, residual: Tensor | None) -> Tensor:
        if residual is not None and self.residual == "before":
            result = result + residual
        if self.activation == "clamp":
            result = result.clamp(self.low, self.high)
        elif self.activation == "leaky_relu":
            result = F.leaky_relu(result, self.low)
        elif self.activation == "gelu_tanh":
            result = F.gelu(result, approximate="tanh")
        elif self.activation != "none":
            result = getattr(F, self.activation)(result)
        return result + residual if residual is not None and self.residual == "after" else result
