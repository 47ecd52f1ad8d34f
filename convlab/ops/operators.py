"""The registered operators through which autograd, torch.compile and torch.export see our kernels.

They take batched tensors and symmetric padding; `call` brings every other form to that.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from convlab.ops import bypass
from convlab.ops.arguments import FORMS, Arguments, Form, Window
from convlab.ops.plan import SHARED_PLANS, Plan
from convlab.ops.tensors import empty_in_layout, gives_channels_last, in_layout, looks_channels_last
from convlab.ops.torch_private import hidden_from_dynamo, is_transformed

# What aten::convolution takes after the bias, and then the algorithm.
Options = Sequence[Any]

_OPTIONS = (
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, "
    "SymInt groups, str algorithm"
)
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
_NEEDS = {
    "direct": "float32 or float64, and a dilated kernel that is not far larger than the input",
    "fft": "float32 or float64, a signal or an image, a stride of 1, and room for its transforms",
    "winograd": "float32, one group, no stride with a dilation, and a kernel wider than its stride, like 3x3",
}

# Not torch.library.custom_op: its first call imports torch._dynamo, which takes seconds.
_library = torch.library.Library("convlab", "FRAGMENT")
_library.define(f"convolution(Tensor input, Tensor weight, Tensor? bias, {_OPTIONS}) -> Tensor", tags=_TAGS)
_library.define(
    f"convolution_gradient(int index, Tensor upstream, Tensor input, Tensor weight, {_OPTIONS}) -> Tensor",
    tags=_TAGS,
)
# Programs that were exported when this was the only operator name it.
_library.define(
    "conv2d(Tensor input, Tensor weight, Tensor? bias, SymInt[2] stride, SymInt[2] padding, "
    "SymInt[2] dilation, SymInt groups, str algorithm) -> Tensor",
    tags=_TAGS,
)


def call(
    form: Form, input: Tensor, weight: Tensor, bias: Tensor | None, window: Window, algorithm: str
) -> Tensor:
    stride, padding, dilation, extra, groups = window
    unbatched = input.dim() < weight.dim()
    if unbatched:
        input = input.unsqueeze(0)
    if not form.transposed and any(more != 0 for more in extra):
        input, extra = F.pad(input, [side for more in extra[::-1] for side in (0, more)]), (0,) * form.dims
    output = torch.ops.convlab.convolution.default(
        input, weight, bias, stride, padding, dilation, form.transposed, extra, groups, algorithm
    )
    return output.squeeze(0) if unbatched else output


def refusal(input: Tensor, weight: Tensor, arguments: Arguments, algorithm: str) -> ValueError:
    """The error for a forced algorithm that cannot do a call."""
    return ValueError(
        f"algorithm={algorithm!r} cannot convolve a {input.dtype} input {tuple(input.shape)} "
        f"on {input.device} with weights {tuple(weight.shape)} and the arguments {arguments}. "
        f"It needs plain CPU tensors outside autocast; {_NEEDS[algorithm]}. Use algorithm='auto'."
    )


def find_plan(input: Tensor, weight: Tensor, options: Options) -> Plan | None:
    stride, padding, dilation, transposed, extra, groups, algorithm = options
    form = FORMS.get((weight.dim() - 2, transposed))
    stride, padding, dilation = tuple(stride), tuple(padding), tuple(dilation)
    arguments = (
        (stride, padding, tuple(extra), groups, dilation)
        if transposed
        else (stride, padding, dilation, groups)
    )
    if form is None or input.dim() != weight.dim():
        return None
    return SHARED_PLANS.find(form, input, weight, arguments, algorithm)


@hidden_from_dynamo
def _compute(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    plan = find_plan(input, weight, options)
    if plan and plan.task.takes_bias(bias):
        if plan.steps:
            return plan.run(input, weight, bias)
        if options[-1] in _NEEDS:
            raise refusal(input, weight, options[:-1], options[-1])
    # Compiled code relies on the layout that _describe promised, whichever backend torch picked.
    output = bypass.call(torch.convolution, input, weight, bias, *options[:-1])
    return in_layout(output, gives_channels_last(input, weight))


def _describe(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return empty_in_layout(
        torch.convolution(input, weight, bias, *options[:-1]), gives_channels_last(input, weight)
    )


def _by_torch(
    upstream: Tensor, input: Tensor, weight: Tensor, options: Options, wanted: Sequence[bool]
) -> Any:
    return torch.ops.aten.convolution_backward.default(
        upstream, input, weight, None, *options[:-1], (*wanted, False)
    )


def _is_gradient_channels_last(index: int, input: Tensor, weight: Tensor) -> bool:
    return looks_channels_last(weight) if index else gives_channels_last(input, weight)


def planned_gradient(
    forward: Plan, index: int, upstream: Tensor, input: Tensor, weight: Tensor
) -> Tensor | None:
    """That of the input (0) or of the weight (1), or None if it is torch's to compute."""
    fits = (upstream.shape, upstream.dtype) == (forward.task.shape, input.dtype)
    if not (fits and (plan := forward.gradient(index, input, weight)).steps):
        return None
    upstream = in_layout(upstream, forward.task.channels_last)
    if index == 0:
        return plan.run(upstream, weight)
    return plan.run(upstream, input) if forward.task.transposed else plan.run(input, upstream)


@hidden_from_dynamo
def _compute_gradient(index: int, upstream: Tensor, input: Tensor, weight: Tensor, *options: Any) -> Tensor:
    forward = find_plan(input, weight, options)
    if forward and (found := planned_gradient(forward, index, upstream, input, weight)) is not None:
        return found
    found = bypass.call(_by_torch, upstream, input, weight, options, (index == 0, index == 1))[index]
    return in_layout(found, _is_gradient_channels_last(index, input, weight))


def _describe_gradient(index: int, upstream: Tensor, input: Tensor, weight: Tensor, *options: Any) -> Tensor:
    return empty_in_layout((input, weight)[index], _is_gradient_channels_last(index, input, weight))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, weight, _, *ctx.options = inputs
    ctx.save_for_backward(input, weight)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    input, weight = ctx.saved_tensors
    *wanted, wants_bias = [*ctx.needs_input_grad, False][:3]
    if torch.is_grad_enabled() or is_transformed():
        # Torch's gradients can be differentiated again, and batched.
        found = _by_torch(upstream, input, weight, ctx.options, wanted)
    else:
        gradient = torch.ops.convlab.convolution_gradient.default
        found = [gradient(i, upstream, input, weight, *ctx.options) if wanted[i] else None for i in range(2)]
    of_bias = upstream.sum([0, *range(2, upstream.dim())]) if wants_bias else None
    return (
        found[0] if wanted[0] else None,
        found[1] if wanted[1] else None,
        of_bias,
        *[None] * len(ctx.options),
    )


def _conv2d(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, groups, algorithm = options
    return torch.ops.convlab.convolution.default(
        input, weight, bias, stride, padding, dilation, False, (0, 0), groups, algorithm
    )


_library.impl("convolution", _compute, "CPU")
_library.impl("convolution_gradient", _compute_gradient, "CPU")
_library.impl("conv2d", _conv2d, "CompositeImplicitAutograd")
torch.library.register_fake("convlab::convolution", _describe, lib=_library)
torch.library.register_fake("convlab::convolution_gradient", _describe_gradient, lib=_library)
torch.library.register_autograd("convlab::convolution", _backward, setup_context=_remember, lib=_library)
