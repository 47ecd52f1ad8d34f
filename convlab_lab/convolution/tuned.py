"""convlab's own convolutions, called as a user would."""

from functools import partial
from typing import Any

import torch

from convlab.ops import conv
from convlab.ops.optimize import optimize
from convlab.ops.plan import chosen_algorithm
from convlab_lab.convolution.conv_data import ConvData
from convlab_lab.convolution.torch_conv import arguments, function_name, refuse_large_unfold
from convlab_lab.measure.subject import CaseSkipped, Context, Subject

STATED_ERROR = {"direct": 1e-5, "fft": 1e-4, "winograd": 1e-4}


def algorithm_for(given: dict[str, Any], **question: Any) -> str:
    """What "auto" runs for these arguments."""
    options = {name: value for name, value in given.items() if name != "bias"}
    return chosen_algorithm(**options, transposed="output_padding" in given, **question)


def _note_algorithm(data: ConvData, context: Context, given: dict[str, Any], algorithm: str) -> None:
    context.notes["algorithm"] = algorithm
    if algorithm == "torch":
        refuse_large_unfold(data, context, given)


def _held_to_stated_error(data: ConvData, context: Context, subject: Subject) -> Subject:
    if data.workload.dtype == "float32" and context.notes["algorithm"] != "torch":
        subject.tolerance = STATED_ERROR[context.notes["algorithm"]]
    return subject


def one_shot(data: ConvData, context: Context, algorithm: str = "auto", layout: str | None = None) -> Subject:
    given = arguments(data, context, layout)
    call = partial(getattr(conv, function_name(given)), *given.values(), algorithm=algorithm)
    if context.screening:
        _note_algorithm(data, context, given, algorithm_for(given) if algorithm == "auto" else algorithm)

    def declining() -> torch.Tensor:
        try:
            return call()
        except ValueError as reason:  # a forced algorithm that cannot do this shape
            raise CaseSkipped(str(reason)) from reason

    return _held_to_stated_error(data, context, data.subject(declining if context.screening else call, 1e-4))


def prepared(data: ConvData, context: Context, layout: str) -> Subject:
    workload, given = data.workload, arguments(data, context, layout)
    options = dict(given)
    input, weight, bias = (options.pop(name) for name in ("input", "weight", "bias"))
    kind = getattr(torch.nn, f"Conv{'Transpose' * workload.transposed}{weight.dim() - 2}d")
    with torch.inference_mode(False):
        layer = kind(workload.input_shape[1], workload.filters, weight.shape[2:], **options)
        layer.weight = torch.nn.Parameter(weight.clone())
        layer.bias = None if bias is None else torch.nn.Parameter(bias.clone())
        model = optimize(layer.eval(), verbose=False)
    if context.screening:
        _note_algorithm(data, context, given, algorithm_for(given, prepared=True))
    return _held_to_stated_error(data, context, data.subject(partial(model, input), 1e-4))
