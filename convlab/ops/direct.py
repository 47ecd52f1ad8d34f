"""Convolution by its definition: the Python side of csrc/tuned/direct.h."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_double, c_int, c_int64, c_void_p

import torch
from torch import Tensor

from convlab.ops import library
from convlab.ops.problem import Problem

_CYCLES_PER_SECOND = 2e9
_SETUP_SECONDS = 4e-6
_SCRATCH_ALLOWANCE = 32 << 20  # bytes a thread


class _Estimate(ctypes.Structure):
    _fields_ = (("cycles", c_double), ("scratch_bytes", c_double), ("items", c_int64))


def supports(p: Problem) -> bool:
    """All but a dilation or padding so wide that a block's padded input would dwarf the tensors."""
    tensor_bytes = (p.inputs + p.weights + p.outputs) * p.dtype.itemsize
    return _estimate(p).scratch_bytes <= _SCRATCH_ALLOWANCE + 2 * tensor_bytes / torch.get_num_threads()


def cost(p: Problem, prepared: bool) -> float:
    return _SETUP_SECONDS + _estimate(p).cycles / _CYCLES_PER_SECOND


def prepare(p: Problem, weight: Tensor) -> None:
    """The kernels read the weights where they lie."""


def run(
    p: Problem, input: Tensor, weight: Tensor, bias: Tensor | None, output: Tensor, prepared: Tensor | None
) -> bool:
    bias_address = None if bias is None else bias.data_ptr()
    library.check(_kernel(p)(input.data_ptr(), weight.data_ptr(), bias_address, output.data_ptr()))
    return True


def _estimate(p: Problem) -> _Estimate:
    estimate = library.function("convlab_direct_estimate", c_void_p, c_int, result=_Estimate)
    return estimate(p.to_c(), p.dtype.itemsize)


@functools.lru_cache(maxsize=1024)
def _kernel(p: Problem) -> Callable[..., int]:
    name = "convlab_direct_f32" if p.dtype == torch.float32 else "convlab_direct_f64"
    return functools.partial(library.function(name, *[c_void_p] * 5), p.to_c())
