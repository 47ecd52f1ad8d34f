"""Every algorithm agrees with float64 torch over seeded random shapes, arguments and layouts."""

import random

import pytest
import torch
import torch.nn.functional as F

import convlab

TOLERANCE = {"direct": 1e-5, "fft": 1e-4, "winograd": 1e-4, "auto": 1e-4}
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(autouse=True, params=[1, 3], ids=lambda count: f"{count}-threads")
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def random_tensor(rng, shape, dtype):
    """Contiguous, channels-last, transposed, or a view whose gaps hold NaN to expose stray reads."""
    layout = rng.choice(["contiguous"] * 4 + ["channels-last"] * 3 + ["transposed", "cropped", "stepped"])
    values = torch.randn(shape, dtype=dtype)
    if layout == "channels-last":
        return values.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "transposed":
        return values.mT.contiguous().mT
    if layout == "contiguous":
        return values
    step = 2 if layout == "stepped" else 1
    whole = torch.full([step * size + 2 for size in shape], torch.nan, dtype=dtype)
    return whole[tuple(slice(1, 1 + step * size, step) for size in shape)].copy_(values)


def random_call(rng, algorithm):
    dims = 2 if algorithm == "winograd" else rng.choice([1, 2, 2, 2])
    groups = 1 if algorithm == "winograd" else rng.choice([1, 1, 2, 3, 16, 19])
    inputs, outputs = rng.choice([(1, 1), (1, 1), (1, 1), (1, 2), (3, 2), (5, 1)])
    kernel = [rng.choice([1, 2, 3, 3, 5, 7, rng.randint(1, 19)]) for _ in range(dims)]
    plain = algorithm == "winograd" or rng.random() < 0.5
    stride = [1 if plain or algorithm == "fft" else rng.choice([1, 2, 2, 3]) for _ in range(dims)]
    dilation = [1 if plain else rng.choice([1, 1, 2, 3]) for _ in range(dims)]
    if algorithm == "winograd":
        kernel, inputs, outputs = [3, 3], rng.randint(1, 40), rng.randint(1, 40)
    pads = [rng.choice([0, taps // 2, rng.randint(0, 10)]) for taps in kernel]
    padding = rng.choice([pads, tuple(pads), "same" if max(stride) == 1 else pads])
    extra = [rng.randint(0, rng.choice([3, 30])) for _ in range(dims)]
    if groups * inputs < 10 and rng.random() < 0.5:
        extra[-1] = rng.randint(30, 300 if dims == 2 else 6000)
    size = [
        max(1, spacing * (taps - 1) + 1 - 2 * pad) + more
        for taps, spacing, pad, more in zip(kernel, dilation, pads, extra, strict=True)
    ]
    dtype = torch.float32 if algorithm == "winograd" else rng.choice([torch.float32] * 2 + [torch.float64])
    input = random_tensor(rng, [rng.randint(1, 2), groups * inputs, *size], dtype)
    weight = random_tensor(rng, [groups * outputs, inputs, *kernel], dtype)
    bias = rng.choice([None, torch.randn(2 * groups * outputs, dtype=dtype)[::2]])
    return input[0] if rng.random() < 0.1 else input, weight, bias, stride, padding, dilation, groups


def relative_error(result, reference):
    return ((result - reference).abs().max() / reference.abs().max().clamp(min=1e-30)).item()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("algorithm", TOLERANCE)
def test_values_shape_and_layout_match_torch(algorithm, seed):
    rng = random.Random(f"{algorithm} {seed} {torch.get_num_threads()}")
    for _ in range(60 if algorithm == "direct" else 20):
        input, weight, bias, *arguments = random_call(rng, algorithm)
        ours, theirs = (convlab.conv2d, F.conv2d) if weight.dim() == 4 else (convlab.conv1d, F.conv1d)
        call = (input.shape, input.stride(), weight.shape, weight.stride(), input.dtype, arguments)

        result = ours(input, weight, bias, *arguments, algorithm=algorithm)

        exact = theirs(input.double(), weight.double(), None if bias is None else bias.double(), *arguments)
        assert (result.shape, result.dtype) == (exact.shape, input.dtype), call
        tolerance = TOLERANCE[algorithm] if input.dtype == torch.float32 else 1e-12
        assert relative_error(result, exact) <= tolerance, call
        # Torch's float32 path is no reference here: oneDNN can crash when the padding exceeds the kernel.
        if input.dtype == torch.float64:
            assert result.is_contiguous() == exact.is_contiguous(), call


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
