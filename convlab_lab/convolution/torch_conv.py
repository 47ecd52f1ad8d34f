"""Convolutions called on torch tensors: torch's own, im2col, extensions and users' drivers."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from convlab.ops.torch_private import select_conv_backend, set_onednn_enabled
from convlab_lab import units
from convlab_lab.config.workload import Workload, shape_of
from convlab_lab.convolution import remembering
from convlab_lab.convolution.conv_data import ConvData, placed
from convlab_lab.measure.subject import Call, CaseSkipped, Context, Subject
from convlab_lab.measure.user_code import driver_call, load_built


def laid_out(array: np.ndarray, workload: Workload, context: Context, layout: str | None) -> Tensor:
    channels = -1 if (layout or workload.layout) == "channels_last" else 1
    tensor = torch.from_numpy(placed(np.moveaxis(array, 1, channels), context))
    return tensor.movedim(channels, 1).to(getattr(torch, workload.dtype))


def tensors(
    data: ConvData, context: Context, layout: str | None = None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Input, weight and bias, shaped like the data. Unless the workload trains, inference mode is left on."""
    input, weight = (laid_out(array, data.workload, context, layout) for array in (data.input, data.weight))
    bias = None if data.bias is None else torch.from_numpy(data.bias).to(input.dtype)
    if not data.workload.training:
        context.stack.enter_context(torch.inference_mode())
    return input, weight, bias


def window(workload: Workload, axes: int | None = None) -> tuple[Any, Any, Any, int]:
    """Stride, leading padding, dilation and groups, by default for the workload's own number of axes."""
    count, padding = axes or workload.dimensions, tuple(before for before, _ in workload.margins)
    return workload.strides[-count:], padding[-count:], workload.dilations[-count:], workload.groups


def arguments(data: ConvData, context: Context, layout: str | None = None) -> dict[str, Any]:
    """Those of the function of torch.nn.functional that `function_name` names, in its order."""
    workload = data.workload
    input, weight, bias = tensors(data, context, layout)
    # F.conv1d copies a channels-last input, so such a one stays a single row for F.conv2d.
    if workload.dimensions == 1 and layout != "channels_last":
        input, weight = input.squeeze(2), weight.squeeze(2)
    if len(shape_of(workload.input)) < len(shape_of(workload.weight)):
        input = input.squeeze(0)
    stride, margins, dilation, groups = window(workload, weight.dim() - 2)
    padding = workload.padding if isinstance(workload.padding, str) else margins
    given = {"input": input, "weight": weight, "bias": bias, "stride": stride, "padding": padding}
    if workload.transposed:
        extras = workload.extras[-len(stride) :]
        return given | {"output_padding": extras, "groups": groups, "dilation": dilation}
    return given | {"dilation": dilation, "groups": groups}


def function_name(given: dict[str, Any]) -> str:
    return f"conv{'_transpose' * ('output_padding' in given)}{len(given['stride'])}d"


def backend(
    input: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    output_padding: Any = None,
) -> str:
    """The answer of the function that torch's convolution itself asks. Output padding makes it transposed."""
    if isinstance(padding, str):
        padding = [
            (k - 1) * d // 2 * (padding == "same") for k, d in zip(weight.shape[2:], dilation, strict=True)
        ]
    batched = input if input.dim() == weight.dim() else input[None]
    transposed, extras = output_padding is not None, output_padding or [0] * len(stride)
    choice = select_conv_backend(
        batched, weight, bias, stride, padding, dilation, transposed, extras, groups, None
    )
    return str(choice.name).replace("Mkldnn", "oneDNN")


def refuse_large_unfold(data: ConvData, context: Context, given: dict[str, Any]) -> None:
    name = context.notes["backend"] = backend(**given)
    needed = data.workload.unfold_bytes
    if name.startswith("Slow") and needed > context.memory_budget:
        raise CaseSkipped(
            f"torch's {name} path needs {needed:,} bytes ({units.size(needed)}), over the memory budget"
        )


def functional(data: ConvData, context: Context, onednn: bool = True, layout: str | None = None) -> Subject:
    set_onednn_enabled(onednn)
    given = arguments(data, context, layout)
    if context.screening:
        context.notes["capability"] = torch.backends.cpu.get_cpu_capability()
        refuse_large_unfold(data, context, given)
    call = partial(getattr(F, function_name(given)), *given.values())
    return data.subject(call, least_tolerance=1e-5, foreign=True)


def im2col(data: ConvData, context: Context) -> Subject:
    workload = data.workload
    input, weight, bias = tensors(data, context, "contiguous")
    (top, bottom), (left, right) = workload.margins
    matrix = weight.view(workload.groups, -1, workload.terms)
    batch, kernel, shape = len(input), weight.shape[2:], workload.output_shape
    dilation, stride, groups, terms = workload.dilations, workload.strides, workload.groups, workload.terms

    def call() -> Tensor:
        padded = F.pad(input, (left, right, top, bottom)) if bottom or right else input
        columns = F.unfold(padded, kernel, dilation, 0, stride).view(batch, groups, terms, -1)
        output = (matrix @ columns).view(shape)
        return output if bias is None else output.add_(bias[:, None, None])

    return data.subject(call, least_tolerance=1e-5)


def extension(data: ConvData, context: Context) -> Subject:
    """The study kernel behind csrc/bindings/study_extension.cpp."""
    workload = data.workload
    if not workload.is_plain or workload.dtype != "float32" or workload.weight_shape[2:] != (3, 3):
        raise CaseSkipped("the kernel does not handle this shape")
    module = load_built(context.artifact)
    input, weight, _ = tensors(data, context, "contiguous")
    return data.subject(partial(module.conv2d, input, weight), inside=module.inside_seconds)


def beside_torch(data: ConvData, context: Context, setup: Call) -> Subject:
    """For a build that is linked against torch's libraries, which importing this module has loaded."""
    made: Subject = setup(data, context)
    return made


def driven(data: ConvData, context: Context, driver: Path) -> Subject:
    given, library = arguments(data, context), load_built(context.artifact)

    def bind() -> Callable[[], Any]:
        return driver_call(driver, library, SimpleNamespace(**given, threads=context.threads))

    return data.subject(bind(), examine=partial(remembering.examine, data, given["input"], bind))


def in_processes(data: ConvData, context: Context, processes: int, calls: int) -> Subject:
    """Several processes convolve at once, each with its own pool, as the workers of a DataLoader do."""
    pipes = []
    for _ in range(processes - 1):
        (go_read, go_write), (done_read, done_write) = os.pipe(), os.pipe()
        if not os.fork():  # before any torch call, so that no pool exists yet
            try:
                own = functional(data, context)
                is_right = own.error(own.call()) <= own.tolerance
                while os.read(go_read, 1):
                    for _ in range(calls):
                        own.call()
                    os.write(done_write, bytes([is_right]))
            finally:
                os._exit(0)
        os.close(done_write)
        pipes.append((go_write, done_read))
    own = functional(data, context)

    def call() -> Tensor | None:
        for go, _ in pipes:
            os.write(go, b"\1")
        for _ in range(calls):
            result = own.call()
        answers = [os.read(done, 1) for _, done in pipes]
        return result if set(answers) <= {b"\1"} else None

    return data.subject(call, least_tolerance=1e-5)
