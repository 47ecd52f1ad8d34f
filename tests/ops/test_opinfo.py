"""Torch's own samples and error inputs for each of its convolution functions."""

import pytest
import torch
import torch.nn.functional as F
from conv_cases import in_float64
from torch.testing import assert_close

import convlab

pytest.importorskip("expecttest", reason="torch's OpInfo samples need expecttest")
from torch.testing._internal.common_methods_invocations import op_db

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

NAMES = [name for name in convlab.__all__ if name.startswith("conv")]
INFOS = {info.name.removeprefix("nn.functional."): info for info in op_db}


def outcome(function, tensors, options):
    """The result and the gradients of all the tensors."""
    leaves = [None if tensor is None else tensor.detach().requires_grad_() for tensor in tensors]
    output = function(*leaves, **options)
    upstream = torch.arange(output.numel(), dtype=output.dtype).sin().view(output.shape)
    return output, *torch.autograd.grad(output, [leaf for leaf in leaves if leaf is not None], upstream)


@pytest.mark.parametrize("algorithm", ["auto", "direct", "fft", "winograd"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_samples(name, dtype, algorithm):
    for sample in INFOS[name].sample_inputs("cpu", dtype):
        tensors = (sample.input, *sample.args)
        try:
            found = outcome(getattr(convlab, name), tensors, {**sample.kwargs, "algorithm": algorithm})
        except ValueError:
            assert algorithm in ("fft", "winograd"), sample.summary()
            continue
        for ours, exact in zip(
            found, outcome(getattr(F, name), in_float64(tensors), sample.kwargs), strict=True
        ):
            assert_close(
                ours.double(),
                exact,
                rtol=1e-4,
                atol=1e-4 * (1 + exact.detach().abs().sum().item() / max(exact.numel(), 1)),
            )


@pytest.mark.parametrize("algorithm", ["auto", "direct"])
@pytest.mark.parametrize("name", [name for name in NAMES if INFOS[name].error_inputs_func])
def test_error_inputs(name, algorithm):
    for error in INFOS[name].error_inputs("cpu"):
        sample = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex):
            getattr(convlab, name)(sample.input, *sample.args, **sample.kwargs, algorithm=algorithm)


@pytest.mark.parametrize("name", NAMES)
def test_the_operator_on_a_sample(name):
    dims, transposed = int(name[-2]), "transpose" in name
    sample = next(iter(INFOS[name].sample_inputs("cpu", torch.float32, requires_grad=True)))
    options = ([2] * dims, [1] * dims, [1] * dims, transposed, [int(transposed)] * dims, 1, "direct")
    torch.library.opcheck(torch.ops.convlab.convolution.default, (sample.input, *sample.args, *options))
