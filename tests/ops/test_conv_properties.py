"""Every algorithm agrees with float64 torch over seeded random shapes, arguments and layouts."""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from conv_cases import functions, in_float64, in_order, random_call, relative_error

import convlab
from convlab.ops.arguments import FORMS, gradient_tasks, read_task
from convlab.ops.kernels import KERNELS
from convlab.ops.plan import make_plan

SEED = os.environ.get("CONVLAB_TEST_SEED", "1")
TOLERANCE = {"direct": 1e-5, "fft": 1e-4, "winograd": 1e-4, "auto": 1e-4}
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(autouse=True, params=[1, 3], ids=lambda count: f"{count}-threads")
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def describe(tensors, options):
    return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors[:2]], options


@pytest.mark.parametrize("transposed", [False, True], ids=["ordinary", "transposed"])
@pytest.mark.parametrize("algorithm", TOLERANCE)
def test_values_shape_and_layout_match_torch(algorithm, transposed):
    rng = random.Random(f"{algorithm} {SEED} {torch.get_num_threads()}")
    for _ in range(150 if algorithm == "direct" else 60):
        tensors, options = random_call(rng, algorithm, transposed)
        ours, theirs = functions(tensors[1], transposed)
        call, dtype = describe(tensors, options), tensors[0].dtype

        result = ours(*tensors, **options, algorithm=algorithm)

        exact = theirs(*in_float64(tensors), **options)
        assert (result.shape, result.dtype) == (exact.shape, dtype), call
        assert relative_error(result, exact) <= (TOLERANCE[algorithm] if dtype == torch.float32 else 1e-12), (
            call
        )
        # Torch's float32 path is no reference here: oneDNN can crash when the padding exceeds the kernel.
        if dtype == torch.float64:
            assert result.is_contiguous() == exact.is_contiguous(), call


@pytest.mark.parametrize("transposed", [False, True], ids=["ordinary", "transposed"])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_each_kernels_gradients_match_torch(kernel, transposed):
    rng = random.Random(f"{kernel.name} {SEED} {torch.get_num_threads()}")
    taken = 0
    while taken < 12:
        (input, weight, _), options = random_call(rng, rng.choice([kernel.algorithm, "fft"]), transposed)
        if input.dim() < weight.dim() or options["padding"] == "same":
            continue
        leaves = [leaf.requires_grad_() for leaf in in_float64((input, weight))]
        output = functions(weight, transposed)[1](*leaves, **options)
        task = read_task(FORMS[weight.dim() - 2, transposed], input, weight, in_order(options))
        upstream = torch.empty_strided(task.shape, task.strides, dtype=input.dtype).normal_()
        known = [(upstream, weight), (upstream, input) if transposed else (input, upstream)]
        for index, part in enumerate(gradient_tasks(task, input, weight)):
            plan = make_plan(part, kernel.name)
            if plan.steps:
                taken += 1
                (exact,) = torch.autograd.grad(output, leaves[index], upstream.double(), retain_graph=True)
                error = relative_error(plan.run(*known[index]), exact)
                assert error <= TOLERANCE[kernel.algorithm], (index, describe((input, weight), options))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    ("shape", "taps", "stride"),
    [
        ((1, 1, 150, 700), 3, 1),
        ((1, 3, 90, 333), 9, 1),
        ((1, 1, 70, 600), 17, 1),
        ((1, 2, 70, 600), 5, 2),
        ((2, 40, 56, 56), 3, 1),
        ((2, 40, 56, 56), 3, 2),
        ((1, 50, 14, 14), 27, 1),
        ((3, 70, 7, 7), 13, 1),
    ],
)
def test_direct_on_maps_of_many_blocks_or_mostly_padding(shape, taps, stride, layout):
    input = torch.randn(shape).contiguous(memory_format=layout)
    weight, bias = torch.randn(shape[1], 1, taps, taps), torch.randn(shape[1])
    arguments = (stride, taps // 2, 1, shape[1])
    result = convlab.conv2d(input, weight, bias, *arguments, algorithm="direct")
    assert result.is_contiguous(memory_format=layout)
    assert (
        relative_error(result, F.conv2d(input.double(), weight.double(), bias.double(), *arguments)) <= 1e-5
    )


@pytest.mark.parametrize("taps", [15, 31, 200])
def test_direct_stays_accurate_when_every_rounding_error_has_one_sign(taps):
    input, weight = torch.full((1, 1, taps + 9, taps + 20), 0.7), torch.full((1, 1, taps, taps), 1 / taps**2)
    exact = weight.double().sum() * input.double().mean()
    assert relative_error(convlab.conv2d(input, weight, algorithm="direct"), exact) <= 1e-5


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("algorithm", ["auto", "direct"])
@pytest.mark.parametrize(
    ("shape", "weight_shape", "stride"),
    [
        ((1, 1, 60, 200), (1, 1, 3, 3), 1),
        ((1, 1, 200, 200), (1, 1, 41, 41), 1),
        ((1, 32, 14, 14), (32, 1, 7, 7), 2),
        ((1, 32, 9, 9), (32, 1, 13, 13), 1),
        ((1, 64, 28, 28), (64, 64, 3, 3), 1),
        ((1, 1, 1, 20000), (1, 1, 1, 501), 1),
    ],
)
def test_a_non_finite_input_spoils_only_the_windows_that_hold_it(
    shape, weight_shape, stride, algorithm, value
):
    arguments = (stride, (weight_shape[2] // 2, weight_shape[3] // 2), 1, shape[1] // weight_shape[1])
    input, weight, marker = torch.randn(shape), torch.randn(weight_shape), torch.zeros(shape)
    marker[0, 0, shape[2] // 2, -1] = 1
    spoiled = convlab.conv2d(marker, torch.ones(weight_shape), None, *arguments) > 0.5
    clean = convlab.conv2d(input, weight, None, *arguments, algorithm="direct")

    result = convlab.conv2d(
        input.masked_fill(marker > 0, value), weight, None, *arguments, algorithm=algorithm
    )

    assert torch.equal(~result.isfinite(), spoiled)
    assert relative_error(result[~spoiled], clean[~spoiled]) <= 1e-4


def test_float64_image_that_torch_would_unfold_into_gigabytes():
    image, kernel = torch.randn(400, 400, dtype=torch.float64), torch.randn(200, 200, dtype=torch.float64)
    result = convlab.conv2d(image[None], kernel[None, None])[0]
    for y, x in [(0, 0), (200, 200), (37, 151)]:
        assert result[y, x].item() == pytest.approx((image[y : y + 200, x : x + 200] * kernel).sum().item())
