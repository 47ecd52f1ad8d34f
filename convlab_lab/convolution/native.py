"""Kernels with the C signature of csrc/study/convlab.h. They need no torch."""

import ctypes
from ctypes import byref, c_double, c_int64, c_void_p
from functools import partial

import numpy as np

from convlab_lab.convolution import remembering
from convlab_lab.convolution.conv_data import ConvData, placed
from convlab_lab.measure.subject import CaseFailed, CaseSkipped, Context, Subject
from convlab_lab.measure.user_code import load_built


def kernel(data: ConvData, context: Context, is_users: bool = False) -> Subject:
    workload = data.workload
    if workload.dtype != "float32":
        raise CaseSkipped("the C signature supports only float32")
    library = load_built(context.artifact)
    if not hasattr(library, "convlab_conv2d"):
        raise CaseFailed('defines no convlab_conv2d. Include "convlab.h", or name a driver')
    margins = workload.margins
    shape = (c_int64 * 17)(
        *workload.input_shape, *workload.output_shape[1:], *workload.weight_shape[2:], *workload.strides,
        margins[0][0], margins[1][0], *workload.dilations, workload.groups, context.threads,
    )  # fmt: skip
    arrays = [
        None if array is None else placed(array, context) for array in (data.input, data.weight, data.bias)
    ]
    # NaN shows an output that was never written, or that was added to without being cleared.
    output = placed(np.broadcast_to(np.float32(np.nan), workload.output_shape), context)
    pointers = [c_void_p(None if array is None else array.ctypes.data) for array in (*arrays, output)]
    inside = c_double()
    if context.probes:
        timed = load_built(context.probes).convlab_timed
        arguments = [ctypes.cast(library.convlab_conv2d, c_void_p), *pointers, shape, byref(inside)]
    else:  # a training run needs no clock
        timed, arguments = library.convlab_conv2d, [*pointers, shape]

    def call() -> np.ndarray:
        if timed(*arguments):
            raise CaseSkipped("the kernel does not handle this shape")
        return output

    context.stack.callback(arrays.clear)  # the pointers alone would not keep the arrays alive
    examine = partial(remembering.examine, data, arrays[0], lambda: call) if is_users else None
    return data.subject(call, inside=lambda: inside.value, examine=examine)
