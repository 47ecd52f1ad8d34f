"""Which plan a call gets. Where the point is speed, these test the choice and never a time."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conv_cases import channels_last
from torch import nn
from torch.testing import assert_close

import convlab
from convlab.ops.arguments import FORMS
from convlab.ops.plan import SHARED_PLANS, Plans, chosen_algorithm


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("shape", "weight_shape", "options", "expected"),
    [
        ((1, 1, 600, 600), (1, 1, 3, 3), {}, "direct"),
        ((1, 1, 600, 600), (1, 1, 99, 99), {}, "fft"),
        ((1, 80, 30, 30), (80, 1, 5, 5), {"groups": 80}, "direct"),
        ((4, 96, 40, 40), (96, 96, 3, 3), {}, "winograd"),
        ((1, 1, 100000), (1, 1, 5000), {}, "fft"),
        ((1, 200, 2000), (200, 200, 7), {}, "winograd"),
        ((1, 48, 20, 40, 40), (48, 48, 3, 3, 3), {}, "winograd"),
        ((1, 1, 60, 60, 60), (1, 1, 3, 3, 3), {}, "direct"),
        ((2, 96, 40, 40), (96, 96, 4, 4), {"stride": 2, "transposed": True}, "winograd"),
        ((16, 512, 32), (512, 1, 6), {"stride": 3, "groups": 512, "transposed": True}, "direct"),
        ((8, 64, 30, 30), (64, 1, 9, 9), {"groups": 64, "gradient": "weight"}, "direct"),
        ((1, 1, 400, 400), (1, 1, 99, 99), {"gradient": "weight"}, "fft"),
        ((8, 160, 100, 100), (16, 40, 1, 1), {"groups": 4, "dilation": 2}, "direct"),
        ((2, 320, 6, 6), (8, 80, 7, 7), {"groups": 4, "dilation": 2, "padding": 6}, "direct"),
    ],
)
def test_the_choice_where_it_is_clear(shape, weight_shape, options, expected):
    assert chosen_algorithm(torch.empty(shape), torch.empty(weight_shape), **options) == expected


def test_a_tall_kernel_over_one_pixel_goes_to_torch_as_it_is():
    layer = nn.Conv2d(64, 1, (125, 1), stride=2, padding=63)
    input = torch.randn(2, 64).as_strided((2, 64, 1, 1), (64, 1, 64, 64))
    assert chosen_algorithm(input, layer.weight, 2, 63, prepared=True) == chosen_algorithm(
        input, layer.weight, 2, 63
    )
    with torch.no_grad(), torch.profiler.profile() as profile:
        result = convlab.optimize(layer)(input)
    assert not [event.name for event in profile.events() if event.name.startswith("mkldnn::")]
    assert_close(
        result.double(),
        F.conv2d(input.double(), layer.weight.double(), layer.bias.double(), 2, 63),
        atol=1e-5,
        rtol=0,
    )


def test_a_change_of_threads_plans_again():
    call = (FORMS[2, False], torch.empty(1, 1, 300, 300), torch.empty(1, 1, 5, 5), (1, 0, 1, 1), "auto")
    alone = SHARED_PLANS.find(*call)
    assert SHARED_PLANS.find(*call) is alone
    torch.set_num_threads(3)
    assert SHARED_PLANS.find(*call).steps[0].seconds < alone.steps[0].seconds


@pytest.mark.parametrize(
    ("shape", "weight_shape", "keeps"),
    [((1, 256, 14, 14), (256, 256, 3, 3), True), ((1, 96, 30, 30), (96, 1, 3, 3), False)],
)
def test_weights_are_kept_only_where_that_pays(shape, weight_shape, keeps):
    input, weight = channels_last(torch.empty(shape)), torch.empty(weight_shape)
    plan = Plans(1, True).find(FORMS[2, False], input, weight, (1, 1, 1, shape[1] // weight_shape[1]), "auto")
    assert [step.keeps for step in plan.steps] == [keeps]


@pytest.mark.parametrize("size", [2**31 - 1, 2**30, 2**21, 2**15])
@pytest.mark.parametrize("algorithm", ["direct", "fft", "winograd"])
def test_a_huge_dilation_and_padding_is_right_or_refused(algorithm, size):
    input, weight = torch.randn(1, 2, 4, 4), torch.randn(2, 2, 3, 3)
    try:
        result = convlab.conv2d(input, weight, padding=size, dilation=size, algorithm=algorithm)
    except ValueError:
        assert chosen_algorithm(input, weight, padding=size, dilation=size) == "torch"
    else:
        assert_close(result, F.conv2d(input, weight[..., 1:2, 1:2]), atol=1e-4, rtol=0)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs Linux's huge pages"
)
def test_a_large_result_asks_for_huge_pages():
    result = convlab.conv1d(torch.ones(1, 1, 9_000_000), torch.ones(1, 1, 3), algorithm="direct")
    middle = result.data_ptr() + result.nbytes // 2
    areas = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S)
    [flags] = [flags for start, end, flags in areas if int(start, 16) <= middle < int(end, 16)]
    assert "hg" in flags.split()
    assert result.eq(3).all()
