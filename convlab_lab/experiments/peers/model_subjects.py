"""A whole model in torch, as it is and with each of our three ways in."""

from functools import partial

import torch

from convlab.ops.enable import enable
from convlab.ops.optimize import optimize
from convlab_lab.experiments.peers.model_cases import EAGER, ENABLED, INDUCTOR, OPTIMIZED
from convlab_lab.experiments.peers.model_data import ModelData, training_step
from convlab_lab.measure.subject import Context, Subject


def inference(data: ModelData, context: Context, way: str, layout: str) -> Subject:
    model, input = data.laid_out(layout)
    if way == OPTIMIZED:
        optimize(model, verbose=False)
    elif way == ENABLED:
        context.stack.enter_context(enable())
    context.stack.enter_context(torch.inference_mode())
    return data.subject(partial(model, input), foreign=way == EAGER)


def compiled(data: ModelData, context: Context, way: str) -> Subject:
    context.stack.enter_context(torch.no_grad())
    context.notes["compile_seconds"] = data.seconds[way]
    return data.subject(data.ready(way), foreign=way == INDUCTOR)


def training(data: ModelData, context: Context, way: str, layout: str) -> Subject:
    assert data.upstream is not None
    if way == ENABLED:
        context.stack.enter_context(enable())
    return data.subject(partial(training_step, *data.laid_out(layout), data.upstream), foreign=way == EAGER)
