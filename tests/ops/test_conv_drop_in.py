"""The convolutions behave like torch's in everything around the arithmetic."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import convlab
from convlab.ops.plan import chosen_algorithm

CLOSE = {"rtol": 1e-4, "atol": 1e-3}


@pytest.fixture
def tensors():
    """An input and a weight that our kernels take."""
    torch.manual_seed(0)
    input, weight = torch.randn(2, 2, 70, 90), torch.randn(2, 2, 5, 5)
    assert chosen_algorithm(input, weight) != "torch"
    convlab.conv2d(input, weight)  # a cached plan must not let a bad call through
    return input, weight


BAD_CALLS = {
    "channels": lambda x, w: (x[:, :1], w),
    "kernel too large": lambda x, w: (x[..., :3], w),
    "rank": lambda x, w: (x[0, 0], w),
    "weight rank": lambda x, w: (x[0], w[0]),
    "mixed dtypes": lambda x, w: (x, w.double()),
    "not a tensor": lambda x, w: (x.numpy(), w),
    "bias size": lambda x, w: (x, w, torch.zeros(3)),
    "bias dtype": lambda x, w: (x, w, torch.zeros(2, dtype=torch.float64)),
    "bias type": lambda x, w: (x, w, 1.0),
    "zero stride": lambda x, w: (x, w, None, 0),
    "float stride": lambda x, w: (x, w, None, 1.0),
    "bool stride": lambda x, w: (x, w, None, True),
    "three strides": lambda x, w: (x, w, None, (1, 1, 1)),
    "negative padding": lambda x, w: (x, w, None, 1, -1),
    "padding word": lambda x, w: (x, w, None, 1, "full"),
    "strided same": lambda x, w: (x, w, None, 2, "same"),
    "zero dilation": lambda x, w: (x, w, None, 1, 0, 0),
    "zero groups": lambda x, w: (x, w, None, 1, 0, 1, 0),
    "groups": lambda x, w: (x, w, None, 1, 0, 1, 2),
}


@pytest.mark.parametrize("algorithm", ["auto", "direct"])
@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_call_raises_what_torch_raises(tensors, name, algorithm):
    call = BAD_CALLS[name](*tensors)
    with pytest.raises((RuntimeError, TypeError)) as theirs:
        F.conv2d(*call)
    with pytest.raises(theirs.type):
        convlab.conv2d(*call, algorithm=algorithm)


def test_conv1d_rejects_what_conv2d_has_planned(tensors):
    with pytest.raises(RuntimeError):
        convlab.conv1d(*tensors)


@pytest.mark.parametrize(
    "arguments",
    [{"stride": [2]}, {"stride": np.int64(2)}, {"padding": "valid"}, {"dilation": torch.Size([2, 1])}],
    ids=str,
)
def test_other_spellings_of_the_arguments(tensors, arguments):
    result = convlab.conv2d(*tensors, **arguments, algorithm="direct")
    assert_close(result, F.conv2d(*tensors, **arguments), **CLOSE)


@pytest.mark.parametrize("algorithm", ["auto", "direct", "fft", "torch"])
def test_an_empty_batch(tensors, algorithm):
    assert convlab.conv2d(tensors[0][:0], tensors[1], algorithm=algorithm).shape == (0, 2, 66, 86)


def test_a_forced_algorithm_that_cannot_do_the_call_says_so(tensors):
    input, weight = tensors
    with pytest.raises(ValueError, match="3x3"):
        convlab.conv2d(input, weight[..., :1], algorithm="winograd")
    with pytest.raises(ValueError, match="float32 or float64"):
        convlab.conv2d(input.bfloat16(), weight.bfloat16(), algorithm="direct")
    with pytest.raises(ValueError, match="not one of"):
        convlab.conv2d(input, weight, algorithm="fastest")


def test_a_dilation_too_wide_to_pack_goes_to_torch():
    input, weight = torch.randn(1, 2, 4, 4), torch.randn(2, 2, 3, 3)
    wide = {"padding": 5000, "dilation": 5000}
    assert chosen_algorithm(input, weight, **wide) == "torch"
    with pytest.raises(ValueError, match="dilated"):
        convlab.conv2d(input, weight, **wide, algorithm="direct")


@pytest.mark.parametrize("target", [torch.bfloat16, torch.complex64, torch.int64, "meta"], ids=str)
def test_other_dtypes_and_devices_go_to_torch(tensors, target):
    input, weight = (tensor.to(target) for tensor in tensors)
    assert_close(convlab.conv2d(input, weight), F.conv2d(input, weight), rtol=0, atol=0)


def test_tensors_whose_memory_is_not_their_values(tensors):
    input, weight = tensors
    negated = torch.complex(input, input).conj().imag
    assert_close(convlab.conv2d(negated, weight), F.conv2d(-input, weight), **CLOSE)
    expanded = input[:1, :1].expand_as(input)
    assert_close(convlab.conv2d(expanded, weight), F.conv2d(expanded, weight), **CLOSE)


def test_a_subclass_is_kept(tensors):
    class Tagged(torch.Tensor):
        pass

    assert type(convlab.conv2d(tensors[0].as_subclass(Tagged), tensors[1])) is Tagged


def test_autocast(tensors):
    with torch.autocast("cpu"):
        assert torch.equal(convlab.conv2d(*tensors), F.conv2d(*tensors))


def test_the_default_device_is_ignored(tensors):
    with torch.device("meta"):
        result = convlab.conv2d(*tensors)
    assert_close(result, F.conv2d(*tensors), **CLOSE)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_transforms_and_tracers_see_the_call(tensors):
    input, weight = tensors
    expected = F.conv2d(input, weight)
    assert_close(torch.vmap(convlab.conv2d, (0, None))(input[None], weight)[0], expected, **CLOSE)
    assert_close(torch.jit.trace(lambda x: convlab.conv2d(x, weight), input * 0)(input), expected, **CLOSE)
    with forward_ad.dual_level():
        dual = convlab.conv2d(forward_ad.make_dual(input, input), weight)
        assert_close(forward_ad.unpack_dual(dual).tangent, expected, **CLOSE)
    with FlopCounterMode(display=False) as counter:
        convlab.conv2d(input, weight)
    assert counter.get_total_flops() > 0


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("shape", "weight_shape", "arguments"),
    [
        ((2, 4, 9, 8), (6, 2, 3, 2), {"stride": 2, "padding": 1, "dilation": (1, 2), "groups": 2}),
        ((2, 9, 8), (1, 2, 4, 2), {"padding": "same"}),
        ((2, 2, 30), (3, 2, 4), {"padding": "same"}),
        ((2, 4, 20, 21), (6, 2, 12, 13), {"padding": (3, 0), "groups": 2}),
        ((1, 1, 20, 21), (1, 1, 12, 13), {"padding": (14, 2)}),
        ((3, 2, 300), (2, 1, 150), {"groups": 2}),
    ],
)
@pytest.mark.parametrize("with_bias", [False, True])
def test_first_and_second_gradients_match_torch(shape, weight_shape, arguments, with_bias):
    torch.manual_seed(0)
    shapes = [shape, weight_shape, weight_shape[:1]][: 2 + with_bias]
    leaves = [torch.randn(size, dtype=torch.float64, requires_grad=True) for size in shapes]
    ours, theirs = (convlab.conv2d, F.conv2d) if len(weight_shape) == 4 else (convlab.conv1d, F.conv1d)

    def gradients(output):
        first = torch.autograd.grad(output.square().sum(), leaves, create_graph=True)
        return first, torch.autograd.grad(sum(part.square().sum() for part in first), leaves)

    assert_close(
        gradients(ours(*leaves, **arguments, algorithm="direct")), gradients(theirs(*leaves, **arguments))
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(("taps", "algorithm"), [(3, "torch"), (13, "direct")])
def test_opcheck(layout, taps, algorithm):
    torch.manual_seed(0)
    input = torch.randn(2, 4, 15, 16, dtype=torch.float64).contiguous(memory_format=layout)
    leaves = [input, input.new_empty(2, 2, taps, taps).normal_(), input.new_ones(2)]
    arguments = (*(leaf.requires_grad_() for leaf in leaves), [1, 1], [1, 2], [1, 1], 2, algorithm)
    torch.library.opcheck(torch.ops.convlab.conv2d.default, arguments)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("dynamic", [False, True])
def test_compile_has_no_graph_break(tensors, dynamic):
    def model(conv2d, conv1d, input, weight):
        image = conv2d(input, weight[..., :4], None, 1, "same").relu()
        return conv1d(image.flatten(2), weight[:, :, 0], stride=2)

    input, weight = tensors[0], tensors[1].requires_grad_()
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    result, expected = (
        compiled(convlab.conv2d, convlab.conv1d, input, weight),
        model(F.conv2d, F.conv1d, input, weight),
    )
    assert_close(result, expected, **CLOSE)
    assert_close(*(torch.autograd.grad(output.mean(), weight) for output in (result, expected)), **CLOSE)


def test_calls_from_several_threads(tensors):
    input, weight = tensors
    inputs = [input[..., : 40 + i % 8] * i for i in range(64)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: convlab.conv2d(x, weight), inputs))
    assert all(torch.equal(y, convlab.conv2d(x, weight)) for x, y in zip(inputs, results, strict=True))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_data_loader_workers(tensors):
    input, weight = tensors
    loader = DataLoader(
        list(input),
        batch_size=None,
        collate_fn=lambda x: convlab.conv2d(x, weight),
        num_workers=1,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_close(torch.stack(list(loader)), F.conv2d(input, weight), **CLOSE)


def test_denormals_survive():
    tiny = torch.full((1, 1, 40, 40), 1e-40)
    assert convlab.conv2d(tiny, torch.ones(1, 1, 3, 3), algorithm="direct").min() > 0
    assert (tiny * 0.5).min() > 0


def test_eager_use_does_not_import_the_compiler():
    script = (
        "import sys, torch, convlab\n"
        "weight = torch.ones(1, 1, 3, 3, requires_grad=True)\n"
        "convlab.conv2d(torch.ones(1, 1, 9, 9), weight, algorithm='direct').sum().backward()\n"
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("shape", [(2, 2, 70, 90), (1, 2, 5, 5)])
def test_it_can_stand_in_for_torchs_function(shape, monkeypatch):
    layer, input = torch.nn.Conv2d(2, 2, 5), torch.randn(shape)
    expected = layer(input)
    monkeypatch.setattr(F, "conv2d", convlab.conv2d)
    assert_close(layer(input), expected, **CLOSE)
    assert_close(layer.bfloat16()(input.bfloat16()).float(), expected, rtol=0, atol=0.1)
