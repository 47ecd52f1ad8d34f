"""The float64 reference, and every subject that is timed against it."""

import json
import math
import platform

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import QUICK, plan_for

from convlab.config.workload import Workload
from convlab.convolution import conv_data
from convlab.convolution.cases import GEMM, conv_group, library_cases
from convlab.experiments import load_config
from convlab.experiments.peers import cases as peers
from convlab.measure import checking
from convlab.measure.harness import Harness
from convlab.measure.model import modules_of
from convlab.ops.library import build_library


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(40))
def test_the_reference_agrees_with_torch_in_float64(seed):
    generator = np.random.default_rng(seed)
    count, groups, channels, filters = generator.integers(1, 3, 4).tolist()

    def draw(low, high):
        return generator.integers(low, high, count).tolist()

    options = {"stride": draw(1, 4), "padding": draw(0, 5), "dilation": draw(1, 3), "groups": groups}
    if seed % 4 == 0:
        options |= {"stride": 1, "padding": "same"}
    kernel = draw(1, 9) if count == 2 else draw(1, 40)
    shapes = {
        "input": [2, groups * channels, *(2 * k + 3 for k in kernel)],
        "weight": [groups * filters, channels, *kernel],
    }
    data = conv_data.make(Workload(**shapes, **options, bias=True, dtype="float64"), seed)
    input, weight = (torch.from_numpy(getattr(data, name)).reshape(shape) for name, shape in shapes.items())
    expected = (F.conv1d, F.conv2d)[count - 1](input, weight, torch.from_numpy(data.bias), **options)
    assert checking.relative_error(expected, data.answer) < 1e-13


def test_the_check_can_fail():
    answer = np.arange(1.0, 7).reshape(2, 3)
    assert checking.relative_error(answer + 0.6, answer) == pytest.approx(0.1)
    for wrong in (answer.T, None, "text", np.where(answer > 5, np.nan, answer)):
        assert checking.relative_error(wrong, answer) == math.inf
    assert checking.tolerance("bfloat16", 10**6) < 0.1


def test_every_peer_computes_the_same_convolution():
    build_library()
    config = load_config([], {"timing": QUICK["timing"]}, local=False)
    setting = plan_for(config).setting
    workloads = [
        Workload(input=(2, 4, 20, 18), weight=(6, 2, 3, 5), padding=(1, 2), groups=2, bias=True),
        Workload(input=(1, 2, 900), weight=(2, 2, 30), padding=7, stride=2, dilation=2),
    ]
    groups = [
        conv_group(setting, "peers", "g", w, [*peers._cases(setting, w, "dense"), library_cases(w)[GEMM]])
        for w in workloads
    ]
    with Harness(
        config.timing.model_copy(update={"rounds": 1}), config.budget, 0, modules_of(groups), 2
    ) as harness:
        cases = [case for group in groups for case in harness.measure(group).cases]
    if platform.machine() != "x86_64":  # torch vouches for packed weights only there
        cases = [case for case in cases if case["variant"] != "onednn-prepared"]
    else:
        assert any(case["variant"] == "onednn-prepared" and case["error"] is not None for case in cases)
    assert [
        (case["variant"], case["reason"]) for case in cases if case["status"] in ("wrong", "failed")
    ] == []
    checked = {case["variant"] for case in cases if case["error"] is not None}
    assert checked >= {"torch-fft", "oaconvolve", "convlab-prepared", GEMM}
    assert all(json.loads(case["parameters"])["size"] for case in cases if case["variant"] == "torch-fft")
