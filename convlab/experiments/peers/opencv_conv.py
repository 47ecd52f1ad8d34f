"""OpenCV's filter2D, one call for each pair of planes."""

import cv2
import numpy as np

from convlab.convolution.conv_data import ConvData, placed
from convlab.measure.model import CaseSkipped, Context, Subject


def filter2d(data: ConvData, context: Context) -> Subject:
    workload = data.workload
    batch, filters, rows, columns = workload.output_shape
    _, _, height, width = workload.input_shape
    if workload.strides + workload.dilations != (1,) * 4 or rows > height or columns > width:
        raise CaseSkipped("filter2D has no stride or dilation, and its output is no larger than its input")
    if workload.dtype not in ("float32", "float64"):
        raise CaseSkipped("filter2D has no 16-bit floats")
    cv2.setNumThreads(context.threads)
    input, weight, channels = placed(data.input, context), data.weight, workload.weight_shape[1]
    anchor = (workload.margins[1][0], workload.margins[0][0])
    offsets = [0.0] * filters if data.bias is None else data.bias.tolist()
    first_plane = [index // (filters // workload.groups) * channels for index in range(filters)]

    def call() -> np.ndarray:
        output = np.empty((batch, filters, height, width), input.dtype)
        for image, planes in zip(input, output, strict=True):
            for plane, taps, first, offset in zip(planes, weight, first_plane, offsets, strict=True):
                cv2.filter2D(image[first], -1, taps[0], plane, anchor, offset, cv2.BORDER_CONSTANT)
                for c in range(1, channels):
                    plane += cv2.filter2D(image[first + c], -1, taps[c], None, anchor, 0, cv2.BORDER_CONSTANT)
        return output[:, :, :rows, :columns]

    return data.subject(call, least_tolerance=1e-4)
