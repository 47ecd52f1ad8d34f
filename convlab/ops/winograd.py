"""Winograd's F(4×4, 3×3) for dense 3×3 convolutions: when it applies, what it costs, and how to call it."""

import ctypes
import functools
import math
from ctypes import c_void_p

import torch
from torch import Tensor

from convlab.ops import library
from convlab.ops.problem import Problem

_POSITIONS = 36
_OUTPUTS_A_SIDE = 4
# A block of tiles takes 36 × 28 numbers of scratch for each input channel; this keeps that under 32 MB.
_MOST_INPUT_CHANNELS = 4096

_CACHE_BYTES = 1 << 20

# Seconds on one 2 GHz core.
_CALL = 10e-6
_VECTOR_MULTIPLY_ADD = 0.4e-9
_TILE_VECTOR = 160e-9  # to transform one vector of channels of one tile, in or out
_TRANSPOSE = 80e-9  # more for the same, unless channels-last
_WEIGHT_VECTOR = 250e-9  # to transform one vector of 3×3 kernels
_STREAMED_BYTE = 0.1e-9  # to read weights from beyond the cache

_to_c = functools.lru_cache(maxsize=1024)(Problem.to_c)


def supports(p: Problem) -> bool:
    steps = (p.stride_h, p.stride_w, p.dilation_h, p.dilation_w)
    dense_3x3 = (p.kernel_h, p.kernel_w, p.groups) == (3, 3, 1) and steps == (1, 1, 1, 1)
    return dense_3x3 and p.dtype == torch.float32 and p.in_channels <= _MOST_INPUT_CHANNELS


def cost(p: Problem, prepared: bool) -> float:
    """The estimated seconds on one thread."""
    return min(_cost(p, True), _cost(p, False)) if prepared else _cost(p, False)


def _cost(p: Problem, prepared: bool) -> float:
    lanes = library.vector_bytes() // 4
    tiles = p.batch * math.ceil(p.out_h / _OUTPUTS_A_SIDE) * math.ceil(p.out_w / _OUTPUTS_A_SIDE)
    in_vectors, out_vectors = math.ceil(p.in_channels / lanes), math.ceil(p.out_channels / lanes)
    weight_vectors = p.in_channels * out_vectors
    products = (tiles + tiles % 2) * _POSITIONS * weight_vectors * _VECTOR_MULTIPLY_ADD
    transforms = tiles * (in_vectors + out_vectors) * (_TILE_VECTOR + (0 if p.channels_last else _TRANSPOSE))
    if not prepared:
        return _CALL + products + transforms + weight_vectors * _WEIGHT_VECTOR

    prepared_bytes = weight_vectors * _POSITIONS * lanes * 4
    streaming = prepared_bytes * _STREAMED_BYTE * min(1, prepared_bytes / (4 * _CACHE_BYTES))
    overlapped = max(products, streaming) + min(products, streaming) / 2
    # To check that prepared weights are current takes a second call, which reads the original ones.
    return 2 * _CALL + overlapped + transforms + streaming * 9 / _POSITIONS


def prepare(p: Problem, weight: Tensor) -> Tensor | None:
    """The transformed weights, or None if transforming them on each call is quicker than keeping them."""
    if _cost(p, False) <= _cost(p, True):
        return None
    size = library.function("convlab_winograd_prepared_size", c_void_p, result=ctypes.c_int64)(_to_c(p))
    prepared = weight.new_empty(size)
    transform = library.function("convlab_winograd_prepare", c_void_p, c_void_p, c_void_p)
    library.check(transform(_to_c(p), weight.data_ptr(), prepared.data_ptr()))
    return prepared


def run(
    p: Problem, input: Tensor, weight: Tensor, bias: Tensor | None, output: Tensor, prepared: Tensor | None
) -> bool:
    """Fills `output`. Returns False if a NaN or an infinity has spread beyond the windows that hold it."""
    finite = ctypes.c_bool()
    status = library.function("convlab_winograd", *[c_void_p] * 7)(
        _to_c(p),
        input.data_ptr(),
        weight.data_ptr(),
        None if bias is None else bias.data_ptr(),
        output.data_ptr(),
        None if prepared is None else prepared.data_ptr(),
        ctypes.byref(finite),
    )
    library.check(status)
    return finite.value
