"""convlab's own convolutions, called as a user would."""

from functools import partial

import torch

from convlab.convolution.conv_data import ConvData
from convlab.convolution.torch_conv import arguments, refuse_large_unfold
from convlab.measure.model import CaseSkipped, Context, Subject
from convlab.ops.conv import conv1d, conv2d
from convlab.ops.optimize import optimize
from convlab.ops.plan import chosen_algorithm

STATED_ERROR = {"direct": 1e-5, "fft": 1e-4, "winograd": 1e-4}


def _held_to_stated_error(data: ConvData, context: Context, subject: Subject) -> Subject:
    if data.workload.dtype == "float32" and context.notes["algorithm"] != "torch":
        subject.tolerance = STATED_ERROR[context.notes["algorithm"]]
    return subject


def one_shot(data: ConvData, context: Context, algorithm: str = "auto", layout: str | None = None) -> Subject:
    given = input, weight, _, *options = arguments(data, context, layout)
    call = partial(conv1d if data.workload.dimensions == 1 else conv2d, *given, algorithm=algorithm)
    if context.screening:
        context.notes["algorithm"] = (
            chosen_algorithm(input, weight, *options) if algorithm == "auto" else algorithm
        )
        if context.notes["algorithm"] == "torch":
            refuse_large_unfold(data, context, given)

    def declining() -> torch.Tensor:
        try:
            return call()
        except ValueError as reason:  # a forced algorithm that cannot do this shape
            raise CaseSkipped(str(reason)) from reason

    return _held_to_stated_error(data, context, data.subject(declining if context.screening else call, 1e-4))


def prepared(data: ConvData, context: Context, layout: str) -> Subject:
    input, weight, bias, *options = arguments(data, context, layout)
    with torch.inference_mode(False):
        kind = torch.nn.Conv1d if data.workload.dimensions == 1 else torch.nn.Conv2d
        stride, padding, dilation, groups = options
        layer = kind(
            weight.size(1) * groups,
            len(weight),
            weight.shape[2:],
            stride,
            padding,
            dilation,
            groups,
            bias is not None,
        )
        layer.weight = torch.nn.Parameter(weight.clone())
        layer.bias = None if bias is None else torch.nn.Parameter(bias.clone())
        model = optimize(layer.eval())
    context.notes["algorithm"] = chosen_algorithm(
        input, weight, stride, padding, dilation, groups, prepared=True
    )
    return _held_to_stated_error(data, context, data.subject(partial(model, input), 1e-4))
