"""The convolution functions: a call goes straight to our kernels, through the operator, or to torch.

A small convolution takes microseconds, so the common path here does as little as it can.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_compiling

from convlab.ops import bypass, operators
from convlab.ops.arguments import FORMS, Arguments, Form, read_task, read_window
from convlab.ops.plan import ALGORITHMS, PREFER, SHARED_PLANS, Plan, Plans, is_ours
from convlab.ops.tensors import DTYPES, is_altered, kernels_may_read

Sizes = int | Sequence[int]

_AUTOGRAD_SECONDS = 80e-6  # what a Python operator adds to a call and its backward pass
_CONV1D, _TRANSPOSE1D, _CONV2D, _TRANSPOSE2D, _CONV3D, _TRANSPOSE3D = FORMS.values()


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv1d`, faster on a CPU. See `conv2d` for `algorithm`."""
    return convolve(_CONV1D, input, weight, bias, (stride, padding, dilation, groups), algorithm)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv2d`, faster on a CPU.

    `algorithm` is "auto", which picks the one that should be fastest, or "direct", "fft", "winograd" or
    "torch". Forcing one that cannot do the call raises ValueError.
    """
    return convolve(_CONV2D, input, weight, bias, (stride, padding, dilation, groups), algorithm)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv3d`, faster on a CPU. See `conv2d` for `algorithm`."""
    return convolve(_CONV3D, input, weight, bias, (stride, padding, dilation, groups), algorithm)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv_transpose1d`, faster on a CPU. See `conv2d` for `algorithm`."""
    arguments = (stride, padding, output_padding, groups, dilation)
    return convolve(_TRANSPOSE1D, input, weight, bias, arguments, algorithm)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv_transpose2d`, faster on a CPU. See `conv2d` for `algorithm`."""
    arguments = (stride, padding, output_padding, groups, dilation)
    return convolve(_TRANSPOSE2D, input, weight, bias, arguments, algorithm)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv_transpose3d`, faster on a CPU. See `conv2d` for `algorithm`."""
    arguments = (stride, padding, output_padding, groups, dilation)
    return convolve(_TRANSPOSE3D, input, weight, bias, arguments, algorithm)


def convolve(
    form: Form,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    arguments: Arguments,
    algorithm: str,
    plans: Plans | None = None,
) -> Tensor:
    """Any of the six functions. A layer's own `plans` keep prepared weights, for calls without gradients."""
    if is_compiling():
        if (output := _through_operator(form, input, weight, bias, arguments, algorithm)) is not None:
            return output
    elif plan := (plans or SHARED_PLANS).find(form, input, weight, arguments, algorithm):
        if torch.is_grad_enabled() and (
            input.requires_grad or weight.requires_grad or getattr(bias, "requires_grad", False)
        ):
            if (output := _with_gradients(form, input, weight, bias, arguments, algorithm)) is not None:
                return output
        elif plan.steps and _may_run(plan, input, weight, bias):
            return plan.run(input, weight, bias)
    if algorithm == "torch" and bypass.is_needed and not is_compiling():
        return bypass.with_gradients(form.in_torch, input, weight, bias, *arguments)
    if algorithm != "auto" and algorithm != "torch":
        _refuse(form, input, weight, bias, arguments, algorithm)
    return form.in_torch(input, weight, bias, *arguments)


def _may_run(plan: Plan, input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    return kernels_may_read(input, weight, bias) and plan.task.takes_bias(bias)


def _with_gradients(
    form: Form, input: Tensor, weight: Tensor, bias: Tensor | None, arguments: Arguments, algorithm: str
) -> Tensor | None:
    """The result, or None if the three passes together would gain too little on torch's."""
    plan = SHARED_PLANS.find(form, input, weight, arguments, algorithm)
    if plan is None or not _may_run(plan, input, weight, bias):
        return None
    saving = plan.saving
    for index, tensor in enumerate((input, weight)):
        if tensor.requires_grad and saving <= _AUTOGRAD_SECONDS:
            saving += plan.gradient(index, input, weight).saving
    if saving <= _AUTOGRAD_SECONDS:
        return None
    return _through_operator(form, input, weight, bias, arguments, algorithm)


def _through_operator(
    form: Form, input: Tensor, weight: Tensor, bias: Tensor | None, arguments: Arguments, algorithm: str
) -> Tensor | None:
    """Sizes may be symbolic here, so the operator makes the plan later, when it runs."""
    keeps_from_enable = algorithm == "torch" and bypass.is_needed and not torch.compiler.is_exporting()
    if not (is_ours(algorithm) or keeps_from_enable):
        return None
    if not input.is_cpu or input.dtype not in DTYPES or is_altered(input):
        return None
    if weight.dim() != form.dims + 2 or input.dim() - form.dims not in (1, 2) or _is_for_onnx():
        return None
    window = read_window(form, weight.shape[2:], arguments)
    return None if window is None else operators.call(form, input, weight, bias, window, algorithm)


def _is_for_onnx() -> bool:
    """ONNX has only the standard convolutions."""
    return torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()


def _refuse(
    form: Form, input: Tensor, weight: Tensor, bias: Tensor | None, arguments: Arguments, algorithm: str
) -> None:
    """Raises for a forced algorithm that did not run, unless the call is empty or is for torch to reject."""
    if is_ours(algorithm) and algorithm.startswith(PREFER):
        return
    check_algorithm(algorithm)
    if not (isinstance(input, Tensor) and isinstance(weight, Tensor)) or _is_for_onnx():
        return
    task = read_task(form, input, weight, arguments)
    if task and (bias is None or (isinstance(bias, Tensor) and task.takes_bias(bias))):
        raise operators.refusal(input, weight, arguments, algorithm)


def check_algorithm(algorithm: str) -> None:
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm={algorithm!r} is not one of {', '.join(ALGORITHMS)}")
