"""convlab::conv2d, the registered operator through which autograd and torch.compile see our kernels.

It takes batched 2-D tensors and symmetric padding; `call` brings every other form to that.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from convlab.ops.arguments import Window, bias_fits, looks_channels_last
from convlab.ops.eager import find_plan, refusal
from convlab.ops.gradients import gradients

# Not torch.library.custom_op: its first call imports torch._dynamo, which takes seconds.
_library = torch.library.Library("convlab", "FRAGMENT")
_library.define(
    "conv2d(Tensor input, Tensor weight, Tensor? bias, SymInt[2] stride, SymInt[2] padding, "
    "SymInt[2] dilation, SymInt groups, str algorithm) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)


def call(
    input: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int, algorithm: str
) -> Tensor:
    unbatched, signal = input.dim() < weight.dim(), weight.dim() == 3
    if unbatched:
        input = input.unsqueeze(0)
    if signal:
        input, weight = input.contiguous().unsqueeze(2), weight.unsqueeze(2)
    if window.after != window.before:
        input = F.pad(input, (0, window.after[1] - window.before[1], 0, window.after[0] - window.before[0]))
    output = torch.ops.convlab.conv2d(
        input, weight, bias, window.stride, window.before, window.dilation, groups, algorithm
    )
    if signal:
        output = output.squeeze(2)
    return output.squeeze(0) if unbatched else output


def _layout(input: Tensor, weight: Tensor) -> torch.memory_format:
    channels_last = looks_channels_last(input) or looks_channels_last(weight)
    return torch.channels_last if channels_last else torch.contiguous_format


def _compute(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    algorithm: str,
) -> Tensor:
    arguments = (tuple(stride), tuple(padding), tuple(dilation), groups)
    fits = weight.dim() == 4 and (bias is None or bias_fits(bias, weight))
    plan = find_plan(input, weight, arguments, algorithm, False) if fits else None
    output = None if plan is None else plan.run(input, weight, bias, None)
    if output is not None:
        return output
    if algorithm not in ("auto", "torch") and input.numel():
        raise refusal(input, weight, arguments, algorithm)
    # Compiled code relies on the layout that _describe promised, whichever backend torch picked.
    return F.conv2d(input, weight, bias, *arguments).contiguous(memory_format=_layout(input, weight))


def _describe(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    algorithm: str,
) -> Tensor:
    shape = F.conv2d(input, weight, bias, stride, padding, dilation, groups).shape
    return torch.empty(shape, dtype=input.dtype, device=input.device, memory_format=_layout(input, weight))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, weight, _, ctx.stride, ctx.padding, ctx.dilation, ctx.groups, _ = inputs
    ctx.save_for_backward(input, weight)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    input, weight = ctx.saved_tensors
    wanted = [*ctx.needs_input_grad, False][:3]
    found = gradients(gradient, input, weight, ctx.stride, ctx.padding, ctx.dilation, ctx.groups, wanted)
    return *found, *[None] * 5


_library.impl("conv2d", _compute, "CPU")
torch.library.register_fake("convlab::conv2d", _describe, lib=_library)
torch.library.register_autograd("convlab::conv2d", _backward, setup_context=_remember, lib=_library)
