"""The float64 answer that every convolution is checked against, in bounded memory and without torch.

Arrays have a workload's `input_shape`, `weight_shape` or `output_shape`. Each pass is one correlation.
"""

import math
from typing import Any

import numpy as np
import scipy.fft

from convlab_lab.config.workload import Sizes, Workload

MOST_TAPS_SUMMED = 27


def _every(counts: Sizes, steps: Sizes, starts: Sizes | None = None) -> tuple[Any, ...]:
    """The index of evenly spaced values along the last axes."""
    axes = zip(starts or (0,) * len(counts), counts, steps, strict=True)
    return (..., *(slice(start, start + (count - 1) * step + 1, step) for start, count, step in axes))


def _spaced(array: np.ndarray, steps: Sizes) -> np.ndarray:
    """With zeros between its values, along the last axes."""
    outer, counts = array.shape[: -len(steps)], array.shape[-len(steps) :]
    spread = np.zeros((*outer, *((count - 1) * step + 1 for count, step in zip(counts, steps, strict=True))))
    spread[_every(counts, steps)] = array
    return spread


def _correlate(
    signal: np.ndarray, weight: np.ndarray, strides: Sizes, dilations: Sizes, positions: Sizes
) -> np.ndarray:
    """[batch, group, channel, ...] by [group, filter, channel, ...] to [batch, group, filter, ...]."""
    (batch, groups, channels), filters, kernel = signal.shape[:3], weight.shape[1], weight.shape[3:]
    output = np.zeros((batch, groups, filters, *positions))
    if math.prod(kernel) <= MOST_TAPS_SUMMED:
        for tap in np.ndindex(kernel):
            starts = tuple(index * gap for index, gap in zip(tap, dilations, strict=True))
            pixels = signal[_every(positions, strides, starts)].reshape(batch, groups, channels, -1)
            taps = np.ascontiguousarray(weight[..., *tap])
            output += (taps * pixels if channels == 1 else taps @ pixels).reshape(output.shape)
        return output
    size = [scipy.fft.next_fast_len(extent, real=True) for extent in signal.shape[3:]]
    spectra = scipy.fft.rfftn(signal, size)
    for index in range(filters):
        response = scipy.fft.rfftn(_spaced(weight[:, index], dilations), size).conj()
        whole = scipy.fft.irfftn(np.einsum("bgc...,gc...->bg...", spectra, response), size)
        output[:, :, index] = whole[_every(positions, strides)]
    return output


def _split(array: np.ndarray, axis: int, groups: int) -> np.ndarray:
    """In float64, with an axis for the groups."""
    return array.astype(np.float64).reshape(*array.shape[:axis], groups, -1, *array.shape[axis + 1 :])


def _joined(array: np.ndarray, axis: int) -> np.ndarray:
    return array.reshape(*array.shape[:axis], -1, *array.shape[axis + 2 :])


def _padded(array: np.ndarray, w: Workload) -> np.ndarray:
    return np.pad(_split(array, 1, w.groups), ((0, 0),) * 3 + w.margins)


def _collect(under: np.ndarray, weight: np.ndarray, w: Workload) -> np.ndarray:
    """An ordinary convolution: one sum for each position of the kernel over `under`."""
    kernels = _split(weight, 0, w.groups)
    return _joined(_correlate(_padded(under, w), kernels, w.strides, w.dilations, w.positions), 1)


def _spread(at_positions: np.ndarray, weight: np.ndarray, w: Workload) -> np.ndarray:
    """The transpose of `_collect`: each value is added, times the kernel, to all that lies under it."""
    spaced = _spaced(_split(at_positions, 1, w.groups), w.strides)
    room = [(r - 1, size - n) for r, size, n in zip(w.reach, w.padded, spaced.shape[3:], strict=True)]
    flipped = np.flip(_split(weight, 0, w.groups).swapaxes(1, 2), tuple(range(3, spaced.ndim)))
    steps = (1,) * len(room)
    whole = _correlate(np.pad(spaced, [(0, 0)] * 3 + room), flipped, steps, w.dilations, w.padded)
    inside = tuple(size - sum(margins) for size, margins in zip(w.padded, w.margins, strict=True))
    return _joined(whole[_every(inside, steps, tuple(before for before, _ in w.margins))], 1)


def _weight_gradient(under: np.ndarray, at_positions: np.ndarray, w: Workload) -> np.ndarray:
    """A correlation that sums over the batch, in which stride and dilation change places."""
    kernels = np.moveaxis(_split(at_positions, 1, w.groups), 0, 2)
    taps = _correlate(_padded(under, w).swapaxes(0, 2), kernels, w.dilations, w.strides, w.kernel)
    return _joined(np.moveaxis(taps, 0, 2), 0)


def convolve(
    input: np.ndarray, weight: np.ndarray, bias: np.ndarray | None, workload: Workload
) -> np.ndarray:
    output = (_spread if workload.transposed else _collect)(input, weight, workload)
    return output if bias is None else output + bias.reshape(-1, *[1] * len(workload.kernel))


def gradients(
    input: np.ndarray, weight: np.ndarray, upstream: np.ndarray, workload: Workload
) -> list[np.ndarray]:
    """Of the input, the weight and any bias. `upstream` is the output's."""
    if workload.transposed:
        found = [_collect(upstream, weight, workload), _weight_gradient(upstream, input, workload)]
    else:
        found = [_spread(upstream, weight, workload), _weight_gradient(input, upstream, workload)]
    if workload.bias:
        found.append(upstream.sum((0, *range(2, upstream.ndim)), np.float64))
    return found
