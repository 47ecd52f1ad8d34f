"""Whole numbers give exact sums, wherever a direct sum is exact."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from conv_cases import channels_last, functions
from torch import nn

import convlab
from convlab.ops import plan
from convlab.ops.plan import chosen_algorithm

# The input's shape, the weight's, and whether it is transposed. Transforms are the fastest way for each.
LAYERS = [
    ((1, 1, 20_000), (1, 1, 700), False),
    ((1, 48, 500), (48, 48, 7), False),
    ((1, 1, 200, 200), (1, 1, 41, 41), False),
    ((2, 32, 24, 24), (32, 32, 3, 3), False),
    ((1, 32, 6, 16, 16), (32, 32, 3, 3, 3), False),
    ((1, 64, 300), (64, 64, 8), True),
    ((1, 64, 20, 20), (64, 64, 4, 4), True),
    ((1, 1, 150, 150), (1, 1, 41, 41), True),
    ((1, 32, 5, 16, 16), (32, 32, 3, 3, 3), True),
]


@pytest.fixture(autouse=True)
def ours_always_win(monkeypatch):
    monkeypatch.setattr(plan, "_TORCH_MARGIN", 1e9)
    monkeypatch.setattr(plan.SHARED_PLANS, "_plans", {})
    torch.manual_seed(0)


def whole_tensors(rng, shape, weight_shape):
    """As large as the sums of the layer and of both its gradients allow, or else small."""
    terms = max(math.prod(weight_shape), math.prod(shape))
    most = rng.choice([1, 3, max(1, math.isqrt(2**24 // terms))])
    least = rng.choice([-most, 1, 1])
    input, weight = (torch.randint(least, most + 1, size).float() for size in (shape, weight_shape))
    return rng.choice([input, channels_last(input)]), weight


def as_layer(weight, bias, transposed, stride):
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{weight.dim() - 2}d")
    layer = kind(weight.shape[1], weight.shape[0], weight.shape[2:], stride, 1, dtype=weight.dtype)
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer.eval()


def with_gradients(function, tensors, stride):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    output = function(*leaves, stride, 1)
    upstream = (torch.arange(output.numel()) % 5 - 2).view(output.shape).sign().to(output.dtype)
    return [output, *torch.autograd.grad(output, leaves, upstream)]


@pytest.mark.parametrize(("shape", "weight_shape", "transposed"), LAYERS)
def test_every_operator_gives_torchs_exact_result(shape, weight_shape, transposed):
    rng = random.Random(str(shape))
    for dtype in (torch.float32, torch.float32, torch.float64):
        shape = (*shape[:-1], shape[-1] + rng.randrange(4))
        input, weight = (tensor.to(dtype) for tensor in whole_tensors(rng, shape, weight_shape))
        tensors = input, weight, torch.randint(-9, 9, weight_shape[:1], dtype=dtype)
        stride = 2 if weight_shape[-1] % 2 == 0 and transposed else 1
        ours, theirs = functions(weight, transposed)
        expected = with_gradients(theirs, tensors, stride)
        layer = as_layer(*tensors[1:], transposed, stride)
        with convlab.enable():
            enabled = with_gradients(theirs, tensors, stride)
        with torch.no_grad():
            prepared = convlab.optimize(layer, verbose=False)(input)
        for found in (with_gradients(ours, tensors, stride), enabled, [prepared]):
            torch.testing.assert_close(found, expected[: len(found)], rtol=0, atol=0)


def test_the_layers_above_are_planned_for_transforms():
    chosen = {
        chosen_algorithm(torch.empty(shape), torch.empty(weight_shape), prepared=True, transposed=transposed)
        for shape, weight_shape, transposed in LAYERS
    }
    assert {"fft", "winograd"} <= chosen


@pytest.mark.parametrize(("channels", "size", "taps"), [(1, 256, 11), (1, 256, 31), (32, 40, 3)])
def test_a_mask_is_eroded_exactly_beside_fractions_and_learned_filters(channels, size, taps):
    mask = F.interpolate((torch.rand(2, 1, 8, 8) < 0.9).float(), size).repeat(1, channels, 1, 1)
    mask[0].uniform_()
    mask[1, 0, 0, 0] = 0.5
    weight = torch.randn(max(channels, 2), channels, taps, taps)
    weight[-1] = 1
    expected = F.conv2d(mask, weight, padding=taps // 2)[1, -1] == channels * taps**2
    with convlab.enable():
        found = F.conv2d(mask, weight, padding=taps // 2)[1, -1] == channels * taps**2
    assert expected.any() and torch.equal(found, expected)


@pytest.mark.parametrize("whole", ["input", "weight"])
def test_fractions_on_either_side_keep_the_transform(whole):
    """It rounds otherwise than the direct kernels do."""
    tensors = {"input": torch.rand(1, 1, 200, 200) + 1, "weight": torch.rand(1, 1, 41, 41) + 1}
    tensors[whole].round_()
    result = convlab.conv2d(**tensors)
    assert not torch.equal(result, convlab.conv2d(**tensors, algorithm="direct"))


def test_compiled_layers_give_torchs_exact_result():
    rng, layers, inputs = random.Random(0), [], []
    for shape, weight_shape, transposed in LAYERS:
        input, weight = whole_tensors(rng, shape, weight_shape)
        stride = 2 if weight_shape[-1] % 2 == 0 and transposed else 1
        layers.append(as_layer(weight, torch.randint(-9, 9, weight_shape[:1]), transposed, stride))
        inputs.append(input)

    def means(inputs):
        """A factor that went into the weights would make fractions of them."""
        return [layer(input) / 121 for layer, input in zip(layers, inputs, strict=True)]

    compiled = convlab.compile(means)
    torch.testing.assert_close(compiled(inputs), means(inputs), rtol=0, atol=0)
    assert {"fft", "winograd"} <= set(compiled.choices)
