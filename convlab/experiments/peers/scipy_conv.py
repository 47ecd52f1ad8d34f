"""SciPy's FFT convolutions, with every channel in one broadcast call."""

import numpy as np
import scipy.fft
import scipy.signal

from convlab.convolution.conv_data import ConvData, placed
from convlab.measure.model import CaseSkipped, Context, Subject


def signal(data: ConvData, context: Context, function_name: str) -> Subject:
    workload = data.workload
    if workload.dilations != (1, 1) or workload.dtype not in ("float32", "float64"):
        raise CaseSkipped("SciPy has neither dilation nor 16-bit types")
    context.stack.enter_context(scipy.fft.set_workers(context.threads))
    convolve, groups, margins = getattr(scipy.signal, function_name), workload.groups, workload.margins
    batch, _, rows, columns = workload.input_shape
    input = placed(data.input, context).reshape(batch, groups, 1, -1, rows, columns)
    flipped = data.weight[..., ::-1, ::-1].reshape(1, groups, -1, *data.weight.shape[1:]).copy()
    axes, (row_step, column_step), shape = (
        (4, 5)[-workload.dimensions :],
        workload.strides,
        workload.output_shape,
    )
    is_padded, bias = margins != ((0, 0), (0, 0)), data.bias

    def call() -> np.ndarray:
        padded = np.pad(input, ((0, 0),) * 4 + margins) if is_padded else input
        terms = convolve(padded, flipped, mode="valid", axes=axes)[..., ::row_step, ::column_step]
        output = (terms if terms.shape[3] == 1 else terms.sum(axis=3)).reshape(shape)
        return output if bias is None else output + bias[:, None, None]

    return data.subject(call, least_tolerance=1e-4)
