"""The tiles among which the plan chooses for an FFT."""

from convlab.ops.problem import Problem

_MOST_NUMBERS = 1 << 30  # the transform counts its columns in 32 bits


def fft_tiles(p: Problem, lanes: int) -> list[tuple[int, int]]:
    """The heights and widths that csrc/tuned/kernels.h allows and that could be the cheapest."""
    depth, height, width = p.axes
    if (depth.inputs, depth.taps, depth.outputs, depth.pad, height.stride, width.stride) != (
        1,
        1,
        1,
        0,
        1,
        1,
    ):
        return []
    tiles = []
    if height.reach == 0:
        tiles += [(1, length) for length in _lengths(2 * lanes * lanes, width.reach, width.outputs)]
    if height.reach > 0 or height.outputs > 1:
        widths = _lengths(lanes, width.reach, width.outputs)
        tiles += [
            (tall, wide) for tall in _lengths(2 * lanes, height.reach, height.outputs) for wide in widths
        ]
    return [(tall, wide) for tall, wide in tiles if tall * wide <= _MOST_NUMBERS]


def _lengths(unit: int, reach: int, outputs: int) -> list[int]:
    """Transform lengths from the first that holds the kernel to the first that holds all that is useful."""
    useful = min(reach + outputs, max(16 * reach, 128, 8 * unit))
    lengths = sorted(unit * odd << shift for odd in (1, 3, 9) for shift in range(useful.bit_length() + 1))
    longest = next(length for length in lengths if length >= useful and (length // unit).bit_count() == 1)
    return [length for length in lengths if reach < length <= longest]
