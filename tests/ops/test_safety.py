"""Under "auto" and optimize, an error is at most 1e-3 of its own window's Σ|input × weight| + |bias|."""

import copy

import pytest
import torch
from conv_cases import channels_last, functions, in_float64
from torch import nn

import convlab
from convlab.ops.arguments import FORMS, gradient_tasks, read_task
from convlab.ops.choice import Search, choose_steps
from convlab.ops.machine import machine_with
from convlab.ops.plan import Plan, chosen_algorithm

# The algorithm, the shapes of the input and the weight, and the stride, padding and dilation.
TRANSFORMS = {
    "fft image": ("fft", (1, 1, 130, 150), (1, 1, 15, 15), 1, 7, 1),
    "fft channels": ("fft", (2, 3, 60, 50), (2, 3, 7, 9), 1, 0, 2),
    "fft signal": ("fft", (1, 2, 9000), (2, 2, 301), 1, 300, 1),
    "winograd 3x3": ("winograd", (2, 48, 21, 26), (20, 48, 3, 3), 1, 1, 1),
    "winograd many channels": ("winograd", (1, 400, 8, 47), (4, 400, 3, 3), 1, 1, 1),
    "winograd few channels": ("winograd", (1, 2, 40, 45), (16, 2, 3, 3), 1, 1, 1),
    "winograd in pieces": ("winograd", (1, 3, 50, 60), (32, 3, 7, 7), 2, 3, 1),
    "winograd 2x2": ("winograd", (1, 32, 26, 31), (32, 32, 2, 2), 1, 1, 1),
    "winograd signal": ("winograd", (1, 32, 700), (32, 32, 11), 1, 15, 3),
    "winograd volume": ("winograd", (1, 16, 6, 17, 17), (16, 16, 3, 3, 3), 1, 1, 1),
}


def patches(shape, *levels):
    """A level for each patch of a map, the same in every channel."""
    coarse = torch.tensor(levels)[
        torch.randint(len(levels), (1, 1, *[max(2, size // 23) for size in shape[2:]]))
    ]
    return nn.functional.interpolate(coarse, shape[2:]).expand(shape).contiguous()


def spikes(shape, height):
    return 1 + height * (torch.rand(shape) < 4 / torch.Size(shape).numel())


INPUTS = {
    "normal": torch.randn,
    "mask": lambda shape: patches(shape, 0.0, 0.0, 1.0),
    "sparse": lambda shape: (torch.rand(shape) < 0.002).float(),
    "relu with holes": lambda shape: torch.randn(shape).relu() * patches(shape, 0.0, 1.0),
    "fill value": lambda shape: (280 + torch.randn(shape)) * spikes(shape, 1e18),
    "spikes": lambda shape: torch.rand(shape) * spikes(shape, 1e5),
    "flat steps": lambda shape: 0.7 * patches(shape, 1.0, 1e-2, 1e-3, 1e-4, 1e-5),
    "noisy steps": lambda shape: torch.randn(shape) * patches(shape, 1.0, 1e-2, 1e-3, 1e-4, 1e-5),
    "every magnitude": lambda shape: (5 * torch.randn(shape)).exp(),
    "tiny": lambda shape: torch.rand(shape) * patches(shape, 0.0, 1e-24, 1e-29),
    "one loud channel": lambda shape: (
        torch.rand(shape) * (1 + 1e6 * torch.eye(shape[1])[0]).view(-1, *[1] * (len(shape) - 2))
    ),
}
WEIGHTS = {
    "normal": torch.randn,
    "mean": lambda shape: torch.full(shape, 1 / torch.Size(shape[1:]).numel()),
    "every magnitude": lambda shape: (5 * torch.randn(shape)).exp(),
    "pruned": lambda shape: torch.randn(shape) * (torch.rand(shape) < 0.05),
    "alternating": lambda shape: torch.ones(shape) * (-1) ** torch.arange(shape[-1]),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_within_bound(result, linear, *operands):
    """`linear` computes the result from the operands, the last of which may be a bias."""
    exact = linear(*in_float64(operands))
    bound = 1e-3 * linear(*(None if tensor is None else tensor.abs() for tensor in in_float64(operands)))
    assert ((result - exact).abs() <= bound).all()


def guarded_plan(task, algorithm, kept_bytes=0):
    """What "auto" would run, had it chosen that algorithm."""
    steps = choose_steps(
        task.problem, Search(algorithm, True, machine_with(torch.get_num_threads())), kept_bytes
    )
    return Plan(task, steps, kept_bytes)


@pytest.mark.parametrize("data", INPUTS)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_guarded_transforms_keep_the_bound(name, data):
    algorithm, shape, weight_shape, *window = TRANSFORMS[name]
    form, arguments = FORMS[len(shape) - 2, False], (*window, 1)
    for index, make_weight in enumerate(WEIGHTS.values()):
        input, weight = INPUTS[data](shape), make_weight(weight_shape)
        input = channels_last(input) if index % 2 else input
        plan = guarded_plan(read_task(form, input, weight, arguments), algorithm, weight.nbytes * (index < 3))
        assert plan.algorithm == algorithm
        assert_within_bound(
            plan.run(input, weight), lambda x, w: form.in_torch(x, w, None, *arguments), input, weight
        )
        bias = torch.randn(len(weight))
        empty = form.in_torch((input != 0).float(), torch.ones_like(weight), None, *arguments) == 0
        assert (plan.run(input, weight, bias).movedim(1, -1) == bias)[empty.movedim(1, -1)].all()


@pytest.mark.parametrize("data", ["mask", "fill value", "noisy steps"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_guarded_gradients_keep_the_bound(name, data):
    algorithm, shape, weight_shape, *window = TRANSFORMS[name]
    form, arguments = FORMS[len(shape) - 2, False], (*window, 1)
    input, weight = INPUTS["sparse"](shape), torch.rand(weight_shape)
    task = read_task(form, input, weight, arguments)
    upstream = INPUTS[data](task.shape)

    def gradient(index):
        def linear(input, weight, upstream):
            leaves = [input.requires_grad_(), weight.requires_grad_()]
            return torch.autograd.grad(form.in_torch(*leaves, None, *arguments), leaves[index], upstream)[0]

        return linear

    of_input, of_weight = (guarded_plan(part, algorithm) for part in gradient_tasks(task, input, weight))
    assert_within_bound(of_input.run(upstream, weight), gradient(0), input, weight, upstream)
    if name in ("fft image", "fft signal"):
        assert_within_bound(of_weight.run(input, upstream), gradient(1), input, weight, upstream)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_mask_stays_a_mask(dtype):
    mask, kernel = torch.zeros(1, 1, 192, 192, dtype=dtype), torch.ones(1, 1, 15, 15, dtype=dtype)
    mask[..., 90:100, 90:100] = 1
    result = convlab.conv2d(mask, kernel)
    assert ((result < 0).sum(), (result > 0).sum()) == (0, 576)
    assert (convlab.conv2d(mask, kernel, algorithm="fft") < 0).any()  # forced, it has no guard


def test_a_fill_value_spoils_only_its_windows():
    field, mean = 280 + torch.randn(1, 1, 192, 192), torch.full((1, 1, 15, 15), 1 / 225)
    field[..., 96, 96] = 1e20
    assert chosen_algorithm(field, mean) != "torch"
    torch.testing.assert_close(convlab.conv2d(field, mean), torch.conv2d(field, mean), rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(1, 1, 31), (1, 1, 200, 200)),
        (nn.Conv2d(64, 64, 3, padding=1), (2, 64, 46, 46)),
        (nn.ConvTranspose2d(64, 64, 4, 2, 1), (2, 64, 46, 46)),
    ],
    ids=str,
)
def test_optimize_keeps_the_bound_in_training_too(layer, shape):
    layer = convlab.optimize(copy.deepcopy(layer))
    layer.weight.data.abs_()
    input, transposed = INPUTS["mask"](shape).requires_grad_(), layer.transposed
    options = {"stride": layer.stride, "padding": layer.padding}
    assert chosen_algorithm(input, layer.weight, **options, prepared=True, transposed=transposed) in (
        "fft",
        "winograd",
    )
    theirs = functions(layer.weight, transposed)[1]
    for learns in (False, True):
        with torch.set_grad_enabled(learns):
            output = layer(input)
        assert_within_bound(output, lambda *given: theirs(*given, **options), input, layer.weight, layer.bias)
    output.backward(INPUTS["mask"](output.shape))
    assert min(input.grad.min(), layer.weight.grad.min()) >= 0
