"""What FFT and Winograd promise at sizes beyond the property tests: accuracy and bounded memory."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.signal import fftconvolve

import convlab

TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-12}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=[1, 2, 3, 4])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def relative_error(actual, expected):
    return float((actual - expected).abs().max() / expected.abs().max())


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("size", "kernel", "padding"),
    [((500, 510), (250, 260), 0), ((300, 700), (90, 61), 13), ((200_000,), (40_000,), 999)],
)
def test_fft_tiles_so_large_that_threads_share_them(size, kernel, padding, dtype):
    input, weight = torch.rand(size, dtype=dtype), torch.randn(kernel, dtype=dtype)
    convolve = convlab.conv2d if len(size) == 2 else convlab.conv1d
    actual = convolve(input[None], weight[None, None], padding=padding, algorithm="fft")[0]
    expected = fftconvolve(np.pad(input.double().numpy(), padding), np.flip(weight.double().numpy()), "valid")
    assert relative_error(actual, torch.from_numpy(expected)) <= TOLERANCE[dtype]


@pytest.mark.usefixtures("threads")
def test_fft_with_more_spectra_than_it_keeps_at_once():
    input, weight, bias = torch.randn(1, 120, 20, 20), torch.randn(150, 60, 5, 5), torch.randn(150)
    actual = convlab.conv2d(input, weight, bias, groups=2, algorithm="fft")
    assert relative_error(actual, F.conv2d(input.double(), weight.double(), bias.double(), groups=2)) <= 1e-4


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(("channels", "side"), [(512, 7), (448, 24), (130, 40)])
def test_winograd_over_many_channels_with_an_offset_that_cancels(channels, side):
    input, weight = 1 + torch.rand(1, channels, side, side), torch.randn(channels, channels, 3, 3)
    actual = convlab.conv2d(input, weight, padding=1, algorithm="winograd")
    assert relative_error(actual, F.conv2d(input.double(), weight.double(), padding=1)) <= 1e-4


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_scratch_memory_is_bounded():
    code = """if True:
        import re, torch, convlab

        def resident(name):
            return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

        torch.set_num_threads(1)
        convlab.conv2d(torch.ones(1, 1, 9, 9), torch.ones(1, 1, 3, 3), algorithm="fft")
        for algorithm, size, kernel, dtype in [
            ("fft", (1, 1, 512, 512), (1, 1, 256, 256), torch.float64),
            ("fft", (1, 64, 100, 100), (64, 64, 41, 41), torch.float32),
            ("winograd", (1, 768, 30, 30), (768, 768, 3, 3), torch.float32),
        ]:
            input, weight = torch.ones(size, dtype=dtype), torch.ones(kernel, dtype=dtype)
            before = resident("VmRSS")
            output = convlab.conv2d(input, weight, algorithm=algorithm)
            scratch = resident("VmHWM") - before - output.nbytes
            allowed = 2 * (input.nbytes + weight.nbytes + output.nbytes) + 32e6
            assert scratch <= allowed, (algorithm, size, scratch, allowed)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
