"""Frozen plans and their epilogues, against torch in float64."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from convlab.ops import frozen
from convlab.ops.arguments import FORMS, read_task
from convlab.ops.epilogue import RESIDUALS, Epilogue
from convlab.ops.tensors import in_layout

ACTIVATIONS = {
    Epilogue(): lambda x: x,
    Epilogue("clamp", 0, math.inf): F.relu,
    Epilogue("clamp", -0.5, 1): lambda x: F.hardtanh(x, -0.5, 1),
    Epilogue("leaky_relu", 0.1): lambda x: F.leaky_relu(x, 0.1),
    Epilogue("hardswish"): F.hardswish,
    Epilogue("silu"): F.silu,
    Epilogue("sigmoid"): torch.sigmoid,
    Epilogue("gelu"): F.gelu,
    Epilogue("gelu_tanh"): lambda x: F.gelu(x, approximate="tanh"),
}
# The input's shape, the weight's, and the arguments, of which a transposed convolution has five.
LAYERS = {
    "pointwise": ((2, 300, 5, 7), (72, 300, 1, 1), (1, 0, 1, 1)),
    "3x3": ((1, 32, 13, 18), (40, 32, 3, 3), (1, 1, 1, 1)),
    "small map": ((1, 150, 7, 6), (140, 150, 3, 3), (1, 1, 1, 1)),
    "stem": ((1, 3, 30, 30), (24, 3, 5, 5), (2, 2, 1, 1)),
    "depthwise": ((2, 40, 9, 17), (40, 1, 3, 3), (1, 1, 1, 40)),
    "strided depthwise": ((1, 32, 15, 20), (32, 1, 5, 5), (2, 2, 1, 32)),
    "image": ((1, 1, 40, 70), (1, 1, 5, 5), (1, 2, 1, 1)),
    "signal": ((1, 20, 90), (32, 20, 7), (1, 9, 3, 1)),
    "volume": ((2, 8, 4, 18, 17), (16, 8, 3, 3, 3), (1, 1, 1, 1)),
    "transposed": ((1, 24, 7, 9), (24, 20, 4, 4), (2, 1, 0, 1, 1)),
    "transposed depthwise": ((2, 20, 5, 7), (20, 1, 4, 6), ((2, 3), 1, 0, 20, 1)),
    "transposed with gaps": ((1, 8, 5, 5), (8, 16, 2, 2), (3, 0, 1, 1, 1)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def plans_for(input, weight, bias, arguments, epilogue):
    task = read_task(FORMS[weight.dim() - 2, len(arguments) == 5], input, weight, arguments)
    return frozen.frozen_plans(task, frozen.Weights(weight), bias, epilogue)


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize("layer", LAYERS)
def test_every_plan_takes_every_epilogue(layer, channels_last):
    shape, weight_shape, arguments = LAYERS[layer]
    input = in_layout(torch.randn(shape), channels_last)
    weight = in_layout(torch.randn(weight_shape) / math.prod(weight_shape[1:]) ** 0.5, channels_last)
    form = FORMS[len(shape) - 2, len(arguments) == 5]
    bias = torch.randn(weight_shape[1] * arguments[3] if form.transposed else weight_shape[0])
    exact = form.in_torch(input.double(), weight.double(), bias.double(), *arguments)
    task = read_task(form, input, weight, arguments)
    residual = torch.empty_strided(task.shape, task.strides).normal_()
    for epilogue, activate in ACTIVATIONS.items():
        answers = (activate(exact), activate(exact + residual), activate(exact) + residual)
        for when, expected in zip(RESIDUALS, answers, strict=True):
            plans = frozen.frozen_plans(task, frozen.Weights(weight), bias, epilogue._replace(residual=when))
            assert len({plan.name for plan in plans}) == len(plans) > 1
            for plan in plans:
                error = (plan(input, residual) - expected).abs().max()
                assert error < 1e-4, (plan.name, plan.epilogue)


@pytest.mark.parametrize("epilogue", ACTIVATIONS, ids=lambda epilogue: epilogue.activation)
def test_activations_are_accurate_to_rounding_and_keep_nan(epilogue):
    sizes = torch.logspace(-30, 38, 2000)
    values = torch.cat([torch.linspace(-20, 20, 40_001), sizes, -sizes, torch.tensor([math.nan])])
    input = values.reshape(1, 1, 1, -1)
    expected = ACTIVATIONS[epilogue](input.double())
    for plan in plans_for(input, torch.ones(1, 1, 1, 1), None, (1, 0, 1, 1), epilogue):
        assert_close(plan(input).double(), expected, rtol=3e-7, atol=1e-7, equal_nan=True)


def test_the_guard_holds_under_an_epilogue():
    input = in_layout(torch.rand(1, 32, 24, 24), True)
    input[..., :9, :] = 0
    input[0, 0, 15, 15] = 1e20
    weight, residual = torch.rand(32, 32, 3, 3), in_layout(torch.rand(1, 32, 24, 24), True)
    plans = plans_for(input, weight, None, (1, 1, 1, 1), Epilogue("leaky_relu", 0.5, residual="after"))
    expected = F.conv2d(input.double(), weight.double(), padding=1) + residual
    assert "winograd" in [plan.name for plan in plans]
    for plan in plans:
        assert_close(plan(input, residual).double(), expected, rtol=1e-3, atol=0)


def test_misuse_is_refused():
    input, weight = torch.ones(1, 4, 5, 5), torch.ones(4, 4, 1, 1)
    assert plans_for(input.double(), weight.double(), None, (1, 0, 1, 1), Epilogue()) == []
    with pytest.raises(ValueError, match="activation='relu' is not one of none, clamp"):
        plans_for(input, weight, None, (1, 0, 1, 1), Epilogue("relu"))
    with pytest.raises(ValueError, match="residual"):
        plans_for(input, weight, None, (1, 0, 1, 1), Epilogue(residual="before"))[0](input)
