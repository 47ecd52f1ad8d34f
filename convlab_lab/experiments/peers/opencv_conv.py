"""OpenCV at its best: filter2D or matchTemplate for each pair of planes, on all the threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np

from convlab_lab.config.workload import Workload
from convlab_lab.convolution.choosing import fastest
from convlab_lab.convolution.conv_data import ConvData, placed
from convlab_lab.measure.subject import Context, Subject

# How the threads are used. Left to itself, OpenCV mostly filters a plane on one.
OWN, BY_PLANE, BY_BAND = "its own threads", "a thread a plane", "a thread a band of each plane"
MOST_BANDED_PLANES = 4  # for each thread. More than that can be shared out evenly enough as they are
Area = tuple[slice, slice]


class Band(NamedTuple):
    source: Area  # of the input
    kept: Area  # of the result for that source
    target: Area  # of the output


def _bands(workload: Workload, count: int) -> list[Band]:
    """Of rows, or of a signal's only row. The sources overlap by what the kernel reaches."""
    axis = 1 if workload.dimensions == 1 else 0
    before, reach = workload.margins[axis][0], workload.reach[axis]
    across = slice(workload.output_shape[3 - axis])

    def area(along: slice, other: slice) -> Area:
        return (other, along) if axis else (along, other)

    bands = []
    for start, stop in pairwise(
        sorted({workload.output_shape[2 + axis] * n // count for n in range(count + 1)})
    ):
        first = max(0, start - before)
        source = area(slice(first, stop + reach - 1 - before), slice(None))
        kept = area(slice(start - first, stop - first), across)
        bands.append(Band(source, kept, area(slice(start, stop), across)))
    return bands


def _summing(function: str, workload: Workload) -> Callable[..., np.ndarray]:
    """What makes one output plane of its input planes. That of filter2D has the size of the input."""
    (top, bottom), (left, right) = workload.margins

    def filter2d(plane: np.ndarray, taps: np.ndarray, out: np.ndarray | None, bias: float) -> np.ndarray:
        return cv2.filter2D(plane, -1, taps, out, (left, top), bias, cv2.BORDER_CONSTANT)

    def match(plane: np.ndarray, taps: np.ndarray, out: np.ndarray | None, bias: float) -> np.ndarray:
        if bottom or right:
            plane = cv2.copyMakeBorder(plane, top, bottom, left, right, cv2.BORDER_CONSTANT)
        out = cv2.matchTemplate(plane, taps, cv2.TM_CCORR, out)
        return np.add(out, bias, out=out) if bias else out

    correlate = filter2d if function == "filter2D" else match

    def summed(planes: np.ndarray, kernels: np.ndarray, out: np.ndarray | None, bias: float) -> np.ndarray:
        total = correlate(planes[0], kernels[0], out, bias)
        for channel in range(1, len(planes)):
            total += correlate(planes[channel], kernels[channel], None, 0)
        return total

    return summed


def planes(data: ConvData, context: Context) -> Subject:
    workload, threads = data.workload, context.threads
    batch, filters, rows, columns = workload.output_shape
    input = placed(data.input, context)
    grouped = input.reshape(batch, workload.groups, -1, *input.shape[2:])
    biases = [0.0] * filters if data.bias is None else data.bias.tolist()
    work = [
        (
            (image, index),
            grouped[image, index * workload.groups // filters],
            data.weight[index],
            biases[index],
        )
        for image, index in np.ndindex(batch, filters)
    ]
    pool, bands = context.stack.enter_context(ThreadPoolExecutor(threads)), _bands(workload, threads)

    def make_call(setting: tuple[str, str]) -> Callable[[], np.ndarray]:
        function, sharing = setting
        cv2.setNumThreads(threads if sharing == OWN else 1)
        summed, shares = (
            _summing(function, workload),
            {OWN: 1, BY_PLANE: threads, BY_BAND: len(bands)}[sharing],
        )
        size = input.shape[2:] if function == "filter2D" else (rows, columns)

        def fill(output: np.ndarray, share: int) -> None:
            if sharing == BY_BAND:
                source, kept, target = bands[share]
                for place, sources, kernels, bias in work:
                    output[place][target] = summed(sources[:, *source], kernels, None, bias)[kept]
            else:
                for place, sources, kernels, bias in work[share::shares]:
                    summed(sources, kernels, output[place], bias)

        def call() -> np.ndarray:
            output = np.empty((batch, filters, *size), input.dtype)
            others = [pool.submit(fill, output, share) for share in range(1, shares)]
            fill(output, 0)
            for other in others:
                other.result()
            return output[:, :, :rows, :columns]

        return call

    functions = ["filter2D", "matchTemplate"] if workload.dtype == "float32" else ["filter2D"]
    sharings = [OWN]
    if threads > 1 and len(work) > 1:
        sharings.append(BY_PLANE)
    if threads > 1 and len(work) < MOST_BANDED_PLANES * threads:
        sharings.append(BY_BAND)
    return data.subject(fastest(context, "setting", list(product(functions, sharings)), make_call), 1e-4)
