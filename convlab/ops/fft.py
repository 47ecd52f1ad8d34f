"""Overlap-save FFT convolution: when it applies, which tile is cheapest, and how to call it."""

import ctypes
import functools
import math
from collections.abc import Iterator
from ctypes import c_int64, c_void_p

import torch
from torch import Tensor

from convlab.ops import library
from convlab.ops.problem import Problem

Tile = tuple[int, int]

_SPECTRA_BYTES = 8 << 20  # kSpectraBytes in csrc/tuned/fft.cpp
_SCRATCH_BYTES = 30 << 20  # a thread's allowance, on top of twice the operands
_PREPARED_BYTES = 64 << 20
_CACHE_BYTES = 1.25e6

# Seconds on one 2 GHz core. A point is two vectors of a tile.
_CALL = 15e-6
_LEVEL = 2.2e-9  # for each point and each halving of a transform
_POINT = 1.5e-9  # to move and transpose a point, once a transform
_TRANSFORM = 360e-9  # for each transform, whatever its size
_ROW = 7e-9  # for each row of a tile, once a transform
_MOVE = 0.09e-9  # for each byte of the input and the output
_MOVE_ONE = 3.5e-9  # for each number instead, when a row has gaps in memory
_PRODUCT = 1e-9  # to multiply a point by a kernel's
_SPILL = 11e-9  # more for a point of a transform, when little of the working set stays in the cache

_to_c = functools.lru_cache(maxsize=1024)(Problem.to_c)


def supports(p: Problem) -> bool:
    unit_stride = (p.stride_h == 1 or p.out_h == 1) and (p.stride_w == 1 or p.out_w == 1)
    return unit_stride and p.dtype in (torch.float32, torch.float64) and _best_tile(p, False) is not None


def cost(p: Problem, prepared: bool) -> float:
    """The estimated seconds on one thread."""
    prepared = prepared and _best_tile(p, True) is not None
    tile = _best_tile(p, prepared)
    return math.inf if tile is None else _tile_cost(p, tile, prepared)


def prepare(p: Problem, weight: Tensor) -> Tensor | None:
    """The kernels' spectra, or None if they would take too much memory."""
    if (tile := _best_tile(p, True)) is None:
        return None
    spectra = weight.new_empty(p.out_channels, p.group_inputs, *tile)
    transform = library.function("convlab_fft_prepare", c_void_p, *[c_int64] * 3, c_void_p, c_void_p)
    library.check(transform(_to_c(p), p.dtype.itemsize, *tile, weight.data_ptr(), spectra.data_ptr()))
    return spectra


def run(
    p: Problem, input: Tensor, weight: Tensor, bias: Tensor | None, output: Tensor, prepared: Tensor | None
) -> bool:
    """Fills `output`. Returns False if a NaN or an infinity has spread beyond the windows that hold it."""
    tile = _best_tile(p, prepared is not None)
    assert tile is not None, "supports() comes first"
    finite = ctypes.c_bool()
    status = library.function("convlab_fft", c_void_p, *[c_int64] * 3, *[c_void_p] * 6)(
        _to_c(p),
        p.dtype.itemsize,
        *tile,
        input.data_ptr(),
        weight.data_ptr(),
        None if bias is None else bias.data_ptr(),
        output.data_ptr(),
        None if prepared is None else prepared.data_ptr(),
        ctypes.byref(finite),
    )
    library.check(status)
    return finite.value


@functools.lru_cache(maxsize=1024)
def _best_tile(p: Problem, prepared: bool) -> Tile | None:
    fitting = (tile for tile in _tiles(p) if _fits_in_memory(p, tile, prepared))
    return min(fitting, key=lambda tile: _tile_cost(p, tile, prepared), default=None)


def _reach(p: Problem) -> Tile:
    """How many rows and columns of a tile yield no output."""
    return (p.kernel_h - 1) * p.dilation_h, (p.kernel_w - 1) * p.dilation_w


def _tiles(p: Problem) -> Iterator[Tile]:
    """The shapes that csrc/tuned/fft.h allows and that could be the cheapest."""
    lanes = library.vector_bytes() // p.dtype.itemsize
    reach_h, reach_w = _reach(p)
    if reach_h == 0:
        yield from ((1, width) for width in _lengths(2 * lanes * lanes, reach_w, p.out_w))
    if reach_h > 0 or p.out_h > 1:
        widths = _lengths(lanes, reach_w, p.out_w)
        yield from ((height, width) for height in _lengths(2 * lanes, reach_h, p.out_h) for width in widths)


def _lengths(unit: int, reach: int, outputs: int) -> list[int]:
    """Transform lengths from the first that holds the kernel to the first that holds all that is useful."""
    useful = min(reach + outputs, max(16 * reach, 128, 8 * unit))
    lengths = sorted(unit * odd << shift for odd in (1, 3, 9) for shift in range(useful.bit_length() + 1))
    longest = next(length for length in lengths if length >= useful and (length // unit).bit_count() == 1)
    return [length for length in lengths if reach < length <= longest]


def _fits_in_memory(p: Problem, tile: Tile, prepared: bool) -> bool:
    tile_bytes = math.prod(tile) * p.dtype.itemsize
    kernels = p.out_channels * p.group_inputs
    if prepared and kernels * tile_bytes > _PREPARED_BYTES:
        return False
    spectra = 0 if prepared else max(_SPECTRA_BYTES, p.group_inputs * tile_bytes)
    tiles = 1 if p.group_inputs == p.group_outputs == 1 else 1 + p.group_inputs
    operands = (p.inputs + kernels * p.kernel_h * p.kernel_w + p.outputs) * p.dtype.itemsize
    # Only as many threads as there are planes or tiles take scratch, and each has operands to match.
    return spectra + tiles * tile_bytes <= _SCRATCH_BYTES + 2 * operands / (
        p.batch * p.groups * _count(p, tile)
    )


def _count(p: Problem, tile: Tile) -> int:
    """How many tiles cover one channel of the output."""
    reach_h, reach_w = _reach(p)
    return math.ceil(p.out_h / (tile[0] - reach_h)) * math.ceil(p.out_w / (tile[1] - reach_w))


def _tile_cost(p: Problem, tile: Tile, prepared: bool) -> float:
    size = math.prod(tile)
    tile_bytes = size * p.dtype.itemsize
    points = tile_bytes / (2 * library.vector_bytes())
    tiles, kernels = p.batch * _count(p, tile), p.out_channels * p.group_inputs
    # Spectra are made a chunk of output channels at a time, and the input is transformed anew for each chunk.
    chunks = 1 if prepared else math.ceil(kernels / p.groups * tile_bytes / _SPECTRA_BYTES)
    chunks = min(chunks, p.group_outputs)
    transforms = tiles * (p.in_channels * chunks + p.out_channels) + (0 if prepared else kernels)

    working_set = tile_bytes * (kernels / p.groups / chunks + p.group_inputs)
    spill = _SPILL * working_set / (working_set + _CACHE_BYTES)
    transform = points * (_LEVEL * math.log2(size) + _POINT + spill) + tile[0] * _ROW + _TRANSFORM
    products = tiles * kernels * points * (_PRODUCT + spill)
    moved = sum(
        count * (p.dtype.itemsize * _MOVE if strides[3] == 1 else _MOVE_ONE)
        for count, strides in ((p.inputs, p.input_strides), (p.outputs, p.output_strides))
    )
    return _CALL + transforms * transform + products + moved
