"""SciPy's FFT convolutions, with every channel in one broadcast call."""

import numpy as np
import scipy.fft
import scipy.signal

from convlab_lab.convolution.conv_data import ConvData, placed
from convlab_lab.measure.subject import Context, Subject


def signal(data: ConvData, context: Context, function_name: str) -> Subject:
    workload = data.workload
    context.stack.enter_context(scipy.fft.set_workers(context.threads))
    convolve, groups, margins = getattr(scipy.signal, function_name), workload.groups, workload.margins
    batch, _, *size = workload.input_shape
    input = placed(data.input, context).reshape(batch, groups, 1, -1, *size)
    axes = tuple(range(input.ndim - workload.dimensions, input.ndim))
    flipped = np.flip(data.weight.reshape(1, groups, -1, *data.weight.shape[1:]), axes).copy()
    steps, shape = [slice(None, None, stride) for stride in workload.strides], workload.output_shape
    is_padded = any(map(any, margins))
    bias = None if data.bias is None else data.bias.reshape(-1, *[1] * len(size))

    def call() -> np.ndarray:
        padded = np.pad(input, ((0, 0),) * 4 + margins) if is_padded else input
        terms = convolve(padded, flipped, mode="valid", axes=axes)[..., *steps]
        output = (terms if terms.shape[3] == 1 else terms.sum(axis=3)).reshape(shape)
        return output if bias is None else output + bias

    return data.subject(call, least_tolerance=1e-4)
