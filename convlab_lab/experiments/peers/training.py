"""A training step of one layer: the forward pass, and the gradients of its input, weight and any bias."""

from collections.abc import Callable
from typing import Any

import torch
import torch.fx.experimental.symbolic_shapes
import torch.nn.functional as F
from torch import Tensor

from convlab.ops import conv
from convlab.ops.torch_private import import_dynamo
from convlab_lab.convolution.conv_data import ConvData
from convlab_lab.convolution.torch_conv import arguments, function_name, laid_out, refuse_large_unfold
from convlab_lab.convolution.tuned import algorithm_for
from convlab_lab.measure.subject import Context, Subject

# Autograd and custom operators import this and symbolic_shapes on first use, which would take each worker a
# second or more.
import_dynamo()


def _step(
    data: ConvData, context: Context, layout: str, functions: Any
) -> tuple[Callable[[], tuple[Tensor, ...]], dict[str, Any]]:
    """The call and its arguments. `functions` is the module that has conv2d and its kin."""
    assert data.upstream is not None
    given = arguments(data, context, layout)
    leaves = [given[name].requires_grad_() for name in ("input", "weight", "bias") if given[name] is not None]
    function, values = getattr(functions, function_name(given)), tuple(given.values())
    upstream = laid_out(data.upstream, data.workload, context, layout)

    def call() -> tuple[Tensor, ...]:
        output = function(*values)
        return output, *torch.autograd.grad(output, leaves, upstream.view(output.shape))

    return call, given


def by_torch(data: ConvData, context: Context, layout: str) -> Subject:
    call, given = _step(data, context, layout, F)
    if context.screening:
        context.notes["capability"] = torch.backends.cpu.get_cpu_capability()
        refuse_large_unfold(data, context, given)
    return data.subject(call, least_tolerance=1e-5, foreign=True)


def by_convlab(data: ConvData, context: Context, layout: str) -> Subject:
    call, given = _step(data, context, layout, conv)
    if context.screening:
        passes = [algorithm_for(given, gradient=tensor) for tensor in (None, "input", "weight")]
        context.notes["algorithm"] = passes[0] if len(set(passes)) == 1 else ", ".join(passes)
        if "torch" in passes:
            refuse_large_unfold(data, context, given)
    return data.subject(call, least_tolerance=1e-4)
