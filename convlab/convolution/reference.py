"""The float64 answer that every convolution is checked against, in bounded memory and without torch."""

import math

import numpy as np
import scipy.fft

from convlab.config.workload import Workload

MOST_TAPS_SUMMED = 25


def dilated(weight: np.ndarray, workload: Workload) -> np.ndarray:
    spread = np.zeros((*weight.shape[:2], *workload.reach), weight.dtype)
    spread[:, :, :: workload.dilations[0], :: workload.dilations[1]] = weight
    return spread


def convolve(
    input: np.ndarray, weight: np.ndarray, bias: np.ndarray | None, workload: Workload
) -> np.ndarray:
    """Takes and returns four dimensions."""
    batch, filters, rows, columns = workload.output_shape
    groups, (row_step, column_step) = workload.groups, workload.strides
    padded = np.pad(input.astype(np.float64), ((0, 0), (0, 0), *workload.margins))
    padded = padded.reshape(batch, groups, -1, *workload.padded)
    weight = weight.astype(np.float64)
    output = np.zeros((batch, groups, filters // groups, rows, columns))
    if math.prod(weight.shape[2:]) <= MOST_TAPS_SUMMED:
        for i, j in np.ndindex(weight.shape[2:]):
            window = padded[
                ..., i * workload.dilations[0] :: row_step, j * workload.dilations[1] :: column_step
            ]
            pixels = window[..., :rows, :columns].reshape(batch, groups, -1, rows * columns)
            output += (weight[:, :, i, j].reshape(groups, filters // groups, -1) @ pixels).reshape(
                output.shape
            )
    else:
        size = [scipy.fft.next_fast_len(extent, real=True) for extent in workload.padded]
        signal = scipy.fft.rfft2(padded, size)
        for index in range(filters):
            group, member = divmod(index, filters // groups)
            response = scipy.fft.rfft2(dilated(weight[index : index + 1], workload), size).conj()
            whole = scipy.fft.irfft2((signal[:, group] * response).sum(axis=1), size)
            output[:, group, member] = whole[:, ::row_step, ::column_step][:, :rows, :columns]
    output = output.reshape(workload.output_shape)
    return output if bias is None else output + bias.astype(np.float64)[:, None, None]
