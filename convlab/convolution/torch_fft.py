"""Convolution through torch.fft: in Python, as a C++ extension, and at its best transform size."""

import timeit
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from convlab.convolution.conv_data import ConvData
from convlab.convolution.torch_conv import tensors
from convlab.measure.model import CaseSkipped, Context, Subject
from convlab.measure.user_code import load_built

TOLERANCE = 1e-4


def fft_conv2d(input: Tensor, weight: Tensor, size: Sequence[int], window: Sequence[int]) -> Tensor:
    channels = weight.size(1)
    groups = input.size(1) // channels
    signal = torch.fft.rfftn(input, size).unflatten(1, (groups, 1, channels))
    response = torch.fft.rfftn(weight.flip(2, 3), size).unflatten(0, (groups, -1))
    terms = signal * response
    product = terms.squeeze(3) if channels == 1 else terms.sum(3)
    return torch.fft.irfftn(product.flatten(1, 2), size)[:, :, window[0] : window[1], window[2] : window[3]]


def _in_blocks(input: Tensor, weight: Tensor, size: Sequence[int], window: Sequence[int]) -> Tensor:
    """Overlap-save along one long row, with the blocks stacked as rows."""
    overlap, length = weight.size(3) - 1, window[3] - window[2]
    step = size[0] - overlap
    count, left = -(-length // step), overlap - window[2]
    padded = F.pad(input[:, :, 0], (left, count * step + overlap - left - input.size(3)))
    blocks = fft_conv2d(padded.unfold(2, size[0], step), weight, size, (0, count, overlap, size[0]))
    return blocks.flatten(2)[:, :, None, :length]


def _least_size(data: ConvData) -> list[int]:
    """A circular convolution needs room for the padding on one side only."""
    workload = data.workload
    if workload.dtype not in ("float32", "float64"):
        raise CaseSkipped(f"torch.fft has no {workload.dtype} on a CPU")
    if any(max(margins) >= reach for margins, reach in zip(workload.margins, workload.reach, strict=True)):
        raise CaseSkipped("the padding is wider than the kernel")
    sizes = [max(workload.input_shape[2 + a] + max(workload.margins[a]), workload.reach[a]) for a in (0, 1)]
    return sizes[-workload.dimensions :]


def _call(
    data: ConvData, given: tuple[Any, ...], core: Callable[..., Tensor], size: list[int]
) -> Callable[[], Tensor]:
    workload, (input, weight, bias) = data.workload, given
    window = []
    for axis in (0, 1):
        before, after = workload.margins[axis]
        window += [workload.reach[axis] - 1 - before, workload.input_shape[2 + axis] + after]
    (row_step, column_step), (row_gap, column_gap), reach = (
        workload.strides,
        workload.dilations,
        workload.reach,
    )

    def call() -> Tensor:
        taps = weight
        if row_gap * column_gap > 1:
            taps = weight.new_zeros(*weight.shape[:2], *reach)
            taps[:, :, ::row_gap, ::column_gap] = weight
        output = core(input, taps, size, window)
        if row_step * column_step > 1:
            output = output[:, :, ::row_step, ::column_step]
        return output if bias is None else output + bias[:, None, None]

    return call


def plain(data: ConvData, context: Context) -> Subject:
    """The C++ version if the case has a build, or else the Python one."""
    core = fft_conv2d
    if context.artifact:
        load_built(context.artifact)
        core = torch.ops.convlab_study.fft_conv2d
    size = context.notes["size"] = [next_fast_len(extent, real=True) for extent in _least_size(data)]
    return data.subject(_call(data, tensors(data, context, "contiguous"), core, size), TOLERANCE)


def best(data: ConvData, context: Context) -> Subject:
    least, given = _least_size(data), tensors(data, context, "contiguous")

    def call(size: Sequence[int]) -> Callable[[], Tensor]:
        return _call(data, given, _in_blocks if size[-1] < least[-1] else fft_conv2d, list(size))

    if context.screening:
        roundings = (
            lambda n: n,
            next_fast_len,
            lambda n: next_fast_len(n, real=True),
            lambda n: 1 << (n - 1).bit_length(),
        )
        sizes = {tuple(map(rounding, least)) for rounding in roundings}
        if data.workload.dimensions == 1:
            blocks = (1 << (data.workload.reach[1] * factor - 1).bit_length() for factor in (2, 4, 8, 16, 32))
            sizes |= {(block,) for block in blocks if block < least[0]}

        def seconds(size: Sequence[int]) -> float:
            first = timeit.timeit(call(size), number=1)
            return min([first, *timeit.repeat(call(size), number=1, repeat=min(5, int(0.4 / first)))])

        context.notes["size"] = list(min(sorted(sizes), key=seconds))
    return data.subject(call(context.notes["size"]), TOLERANCE)
