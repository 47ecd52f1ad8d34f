"""Convolution through torch.fft: in Python, as a C++ extension, and at its best transform size."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from convlab_lab.config.workload import Workload
from convlab_lab.convolution.choosing import fastest
from convlab_lab.convolution.conv_data import ConvData
from convlab_lab.convolution.torch_conv import tensors
from convlab_lab.measure.subject import CaseSkipped, Context, Subject
from convlab_lab.measure.user_code import load_built

TOLERANCE = 1e-4
Sizes = Sequence[int]  # a window has the start and the end along each axis


def _spectrum(weight: Tensor, size: Sizes) -> Tensor:
    return torch.fft.rfftn(weight.flip(list(range(2, weight.dim()))), size)


def _filter(input: Tensor, response: Tensor, size: Sizes, window: Sizes) -> Tensor:
    channels = response.size(1)
    groups = input.size(1) // channels
    signal = torch.fft.rfftn(input, size).unflatten(1, (groups, 1, channels))
    terms = signal * response.unflatten(0, (groups, -1))
    product = terms.squeeze(3) if channels == 1 else terms.sum(3)
    return torch.fft.irfftn(product.flatten(1, 2), size)[..., *map(slice, window[::2], window[1::2])]


def _filter_in_blocks(input: Tensor, response: Tensor, size: Sizes, window: Sizes, overlap: int) -> Tensor:
    """Overlap-save along one long row, with the blocks stacked as rows."""
    length, step = window[3] - window[2], size[0] - overlap
    count, left = -(-length // step), overlap - window[2]
    padded = F.pad(input[:, :, 0], (left, count * step + overlap - left - input.size(3)))
    blocks = _filter(padded.unfold(2, size[0], step), response, size, (0, count, overlap, size[0]))
    return blocks.flatten(2)[:, :, None, :length]


def fft_conv2d(input: Tensor, weight: Tensor, size: Sizes, window: Sizes) -> Tensor:
    return _filter(input, _spectrum(weight, size), size, window)


def _least_size(workload: Workload) -> list[int]:
    """A circular convolution needs room for the padding on one side only."""
    if workload.dtype not in ("float32", "float64"):
        raise CaseSkipped(f"torch.fft has no {workload.dtype} on a CPU")
    axes = list(zip(workload.input_shape[2:], map(max, workload.margins), workload.reach, strict=True))
    if any(margin >= reach for _, margin, reach in axes):
        raise CaseSkipped("the padding is wider than the kernel")
    return [max(size + margin, reach) for size, margin, reach in axes][-workload.dimensions :]


def _every(steps: Sizes) -> tuple[Any, ...]:
    return (..., *(slice(None, None, step) for step in steps))


def _call(
    workload: Workload, given: tuple[Any, ...], core: Callable[[Tensor, Tensor, Sizes], Tensor]
) -> Callable[[], Tensor]:
    """`core` takes the input, the dilated weight and the window of the result that is wanted."""
    (input, weight, bias), reach, window = given, workload.reach, []
    for size, extent, (before, after) in zip(input.shape[2:], reach, workload.margins, strict=True):
        window += [extent - 1 - before, size + after]
    gaps, steps = _every(workload.dilations), _every(workload.strides)
    is_dilated, is_strided = max(workload.dilations) > 1, max(workload.strides) > 1
    offsets = None if bias is None else bias.view(-1, *[1] * len(reach))

    def call() -> Tensor:
        taps = weight
        if is_dilated:
            taps = weight.new_zeros(*weight.shape[:2], *reach)
            taps[gaps] = weight
        output = core(input, taps, window)
        if is_strided:
            output = output[steps]
        return output if offsets is None else output + offsets

    return call


def plain(data: ConvData, context: Context) -> Subject:
    """The C++ version if the case has a build, or else the Python one."""
    core = fft_conv2d
    if context.artifact:
        load_built(context.artifact)
        core = torch.ops.convlab_study.fft_conv2d
    size = context.notes["size"] = [next_fast_len(extent, real=True) for extent in _least_size(data.workload)]
    given = tensors(data, context, "contiguous")
    call = _call(data.workload, given, lambda input, taps, window: core(input, taps, size, window))
    return data.subject(call, TOLERANCE)


def _sizes_to_try(workload: Workload) -> list[list[int]]:
    least = _least_size(workload)
    roundings = (
        lambda n: n,
        next_fast_len,
        lambda n: next_fast_len(n, real=True),
        lambda n: 1 << (n - 1).bit_length(),
    )
    sizes = {tuple(map(rounding, least)) for rounding in roundings}
    if workload.dimensions == 1:
        blocks = (1 << (workload.reach[1] * factor - 1).bit_length() for factor in (2, 4, 8, 16, 32))
        sizes |= {(block,) for block in blocks if block < least[0]}
    return sorted(map(list, sizes))


def best(data: ConvData, context: Context, prepared: bool) -> Subject:
    """If `prepared`, the weight is transformed once, on the first call."""
    workload, given = data.workload, tensors(data, context, "contiguous")
    least, overlap = _least_size(workload), workload.reach[-1] - 1

    def make_call(size: list[int]) -> Callable[[], Tensor]:
        response = None

        def core(input: Tensor, taps: Tensor, window: Sizes) -> Tensor:
            nonlocal response
            if response is None or not prepared:
                response = _spectrum(taps, size)
            if size[-1] < least[-1]:
                return _filter_in_blocks(input, response, size, window, overlap)
            return _filter(input, response, size, window)

        return _call(workload, given, core)

    return data.subject(fastest(context, "size", _sizes_to_try(workload), make_call), TOLERANCE)
