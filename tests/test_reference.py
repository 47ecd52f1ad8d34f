"""The float64 reference, and the geometry of the workloads that it is computed for."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from convlab_lab.config.workload import Workload
from convlab_lab.convolution import conv_data, reference
from convlab_lab.measure import checking


def random_workload(seed):
    """The workload, torch's function for it and that function's options."""
    generator = np.random.default_rng(seed)
    count, transposed = 1 + seed % 3, seed % 2 == 1
    groups, channels, filters = generator.integers(1, 4, 3).tolist()

    def draw(low, high):
        return generator.integers(low, high, count).tolist()

    options = {"stride": draw(1, 4), "padding": draw(0, 3), "dilation": draw(1, 3), "groups": groups}
    if transposed:
        limits = np.maximum(options["stride"], options["dilation"])
        options["output_padding"] = draw(0, limits)
    elif seed % 4 == 0:
        options |= {"stride": 1, "padding": "same"}
    kernel = draw(1, (40, 9, 5)[count - 1])
    workload = Workload(
        input=[2, groups * channels, *(2 * k + 3 for k in kernel)],
        weight=[groups * channels, filters, *kernel] if transposed else [groups * filters, channels, *kernel],
        **options,
        bias=True,
        dtype="float64",
        transposed=transposed,
        training=True,
    )
    return workload, getattr(F, f"conv{'_transpose' * transposed}{count}d"), options


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(90))
def test_the_reference_and_its_gradients_agree_with_torch_in_float64(seed):
    workload, function, options = random_workload(seed)
    data = conv_data.make(workload, seed)
    arrays = data.input.reshape(workload.input), data.weight.reshape(workload.weight), data.bias
    leaves = [torch.from_numpy(array).requires_grad_() for array in arrays]
    output = function(*leaves, **options)
    gradients = torch.autograd.grad(output, leaves, torch.from_numpy(data.upstream).view(output.shape))
    assert data.answer.shape == workload.output_shape
    assert data.error((output, *gradients)) < 1e-13


@pytest.mark.parametrize("seed", range(12))
def test_the_unavoidable_arithmetic_is_the_products_of_real_values(seed):
    workload = random_workload(seed)[0].model_copy(update={"training": False})
    products = reference.convolve(
        np.ones(workload.input_shape), np.ones(workload.weight_shape), None, workload
    )
    assert workload.unavoidable_flops == 2 * round(products.sum()) <= workload.flops


def test_one_wrong_or_missing_gradient_fails_the_check():
    data = conv_data.make(Workload(input=(2, 2, 6, 6), weight=(2, 2, 3, 3), bias=True, training=True), 0)
    subject, right = data.subject(list), [data.answer, *data.gradients]
    assert subject.error(right) == 0
    assert subject.error(right[:-1]) > subject.tolerance
    for index in range(4):
        assert (
            subject.error([array * (1.001 if n == index else 1) for n, array in enumerate(right)])
            > subject.tolerance
        )


def test_the_check_can_fail():
    answer = np.arange(1.0, 7).reshape(2, 3)
    assert checking.relative_error(answer + 0.6, answer) == pytest.approx(0.1)
    for wrong in (answer.T, None, "text", np.where(answer > 5, np.nan, answer)):
        assert checking.relative_error(wrong, answer) == math.inf
    assert checking.tolerance("bfloat16", 10**6) < 0.1
