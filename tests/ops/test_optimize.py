"""An optimised model computes what the original would, whatever is done to its weights."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from convlab import conv2d, optimize
from convlab.ops.kernels import Setup

# One layer for each kind of prepared weights, and some with none.
LAYERS = {
    "winograd": (lambda: nn.Conv2d(64, 64, 3, padding=1), (2, 64, 28, 28)),
    "fft": (lambda: nn.Conv2d(1, 1, 41, padding="same"), (1, 1, 150, 150)),
    "fft 1-D": (lambda: nn.Conv1d(2, 2, 700, groups=2), (1, 2, 9000)),
    "strided": (lambda: nn.Conv2d(32, 64, 3, stride=2, padding=1), (2, 32, 28, 28)),
    "strided, grouped": (lambda: nn.Conv2d(64, 96, (3, 2), (2, 1), (0, 2), (1, 2), 2), (2, 64, 20, 20)),
    "pointwise": (lambda: nn.Conv2d(128, 64, 1), (1, 128, 20, 20)),
    "depthwise": (lambda: nn.Conv2d(24, 24, 5, padding=2, groups=24, bias=False), (1, 24, 20, 20)),
    "reflecting": (lambda: nn.Conv2d(32, 32, 3, padding=(1, 2), padding_mode="reflect"), (1, 32, 28, 28)),
    "transposed": (lambda: nn.ConvTranspose2d(64, 48, 4, 2, 1), (1, 64, 20, 20)),
    "transposed 1-D": (lambda: nn.ConvTranspose1d(64, 32, 3, 4, output_padding=1), (1, 64, 300)),
    "transposed 3-D": (lambda: nn.ConvTranspose3d(16, 16, 2, 2), (1, 16, 8, 9, 10)),
    "volume": (lambda: nn.Conv3d(16, 16, 3, padding=1), (1, 16, 8, 12, 16)),
    "unbatched": (lambda: nn.Conv1d(4, 6, 3, dilation=2, padding=2, padding_mode="circular"), (4, 50)),
}


def step(layer, **options):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.SGD([layer.weight], lr=0.01, **options).step()


def change_last_weight(layer):
    layer.weight.detach().numpy().reshape(-1)[-1] = 5


EDITS = {
    "load_state_dict": lambda layer: layer.load_state_dict({k: -v for k, v in layer.state_dict().items()}),
    "optimiser step": step,
    "fused optimiser step": lambda layer: step(layer, fused=True),
    "through .data": lambda layer: layer.weight.data.neg_(),
    "through NumPy": change_last_weight,
    "new .data": lambda layer: setattr(layer.weight, "data", layer.weight.data.flip(0, -1)),
    "new padding": lambda layer: setattr(layer, "padding", (3, 2)),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight * 2)),
    "same memory, new strides": lambda layer: setattr(layer.weight, "data", layer.weight.data.mT),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def layer_and_input(name, channels_last=True):
    make, shape = LAYERS[name]
    input = torch.randn(shape)
    if channels_last and input.dim() == 4:
        input = input.contiguous(memory_format=torch.channels_last)
    return make(), input


def assert_near(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


@torch.inference_mode()
def assert_same_inference(optimized, plain, input):
    actual, expected = optimized(input), plain(input)
    assert_near(actual, expected)
    assert actual.is_contiguous() == expected.is_contiguous()


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_same_results_as_the_input_changes_size(name, channels_last):
    plain, input = layer_and_input(name, channels_last)
    optimized = optimize(copy.deepcopy(plain))
    for cut in (0, 0, 1, 2, 3, 4, 5, 0):
        assert_same_inference(optimized, plain, input[..., cut:].clone())


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", ["winograd", "fft", "strided", "transposed"])
def test_prepared_weights_are_never_stale(name, edit):
    plain, input = layer_and_input(name)
    optimized = optimize(copy.deepcopy(plain))
    assert_same_inference(optimized, plain, input)
    for layer in (plain, optimized):
        EDITS[edit](layer)
    assert_same_inference(optimized, plain, input)


@pytest.mark.parametrize("name", ["winograd", "fft 1-D"])
def test_weights_are_prepared_once(name, monkeypatch):
    calls, prepare = [], Setup.prepare
    monkeypatch.setattr(Setup, "prepare", lambda *given: calls.append(prepare(*given)) or calls[-1])
    layer, input = layer_and_input(name)
    optimize(layer)
    with torch.no_grad():
        for _ in range(3):
            layer(input)
    assert [type(prepared) for prepared in calls] == [torch.Tensor]


@pytest.mark.parametrize("name", LAYERS)
def test_training_between_inferences(name):
    plain, input = layer_and_input(name)
    optimized = optimize(copy.deepcopy(plain))
    for _ in range(2):
        assert_same_inference(optimized, plain, input)
        for layer in (plain, optimized):
            layer.zero_grad()
            layer(input).square().mean().backward()
            torch.optim.SGD(layer.parameters(), lr=0.01).step()
        assert_near(optimized.weight.grad, plain.weight.grad)


def test_the_model_keeps_its_parameters_keys_and_hooks():
    class Subclass(nn.Conv2d):
        pass

    model = nn.Sequential(nn.Conv2d(32, 32, 3), nn.Sequential(nn.BatchNorm2d(32), Subclass(32, 2, 1)))
    keys, parameters, calls = list(model.state_dict()), list(map(id, model.parameters())), []
    model[0].register_forward_hook(lambda *_: calls.append(1))
    assert optimize(optimize(model)) is model
    with torch.no_grad():
        model(torch.randn(1, 32, 28, 28))
    assert list(model.state_dict()) == keys
    assert list(map(id, model.parameters())) == parameters
    assert calls == [1]
    assert isinstance(model[0], nn.Conv2d)
    assert type(model[1][1]) is Subclass


def test_it_says_what_it_converted_and_what_it_left(capsys):
    normalised = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 2, 3))
    optimize(nn.Sequential(nn.Conv3d(1, 1, 1), nn.ConvTranspose2d(1, 1, 1), nn.Conv3d(1, 1, 1), normalised))
    assert "converted 2 Conv3d, 1 ConvTranspose2d, and left 1 parametrised (3)" in capsys.readouterr().err
    optimize(nn.ReLU())
    assert "no convolution layers" in capsys.readouterr().err
    optimize(nn.Conv1d(1, 1, 1), verbose=False)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("algorithm", ["direct", "fft", "winograd", "torch"])
def test_an_algorithm_serves_the_layers_that_it_can_do(algorithm):
    plain = nn.Sequential(nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 1, stride=2))
    optimized, input = optimize(copy.deepcopy(plain), algorithm=algorithm), torch.randn(1, 16, 20, 20)
    assert_same_inference(optimized, plain, input)
    with torch.no_grad():
        forced = conv2d(input, plain[0].weight, plain[0].bias, algorithm=algorithm)
    assert torch.equal(saved_and_loaded(optimized)[0](input), forced)
    with pytest.raises(ValueError, match="not one of"):
        optimize(plain, algorithm="fastest")


def test_a_transposed_layer_takes_an_output_size():
    plain, input = layer_and_input("transposed")
    assert_near(
        optimize(copy.deepcopy(plain))(input, output_size=(41, 40)), plain(input, output_size=(41, 40))
    )


def saved_and_loaded(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
@pytest.mark.parametrize("name", ["winograd", "strided"])
def test_copies_are_independent_and_carry_no_prepared_weights(name, duplicate):
    plain, input = layer_and_input(name)
    optimized = optimize(copy.deepcopy(plain))
    assert_same_inference(optimized, plain, input)
    assert len(pickle.dumps(optimized)) < 1.1 * len(pickle.dumps(plain))
    twin = duplicate(optimized)
    nn.init.zeros_(optimized.weight)
    assert type(twin) is type(optimized)
    assert_same_inference(twin, plain, input)


@pytest.mark.parametrize("name", ["winograd", "fft 1-D", "strided"])
def test_other_dtypes_autocast_and_devices(name):
    plain, input = layer_and_input(name)
    optimized = optimize(copy.deepcopy(plain))
    assert_same_inference(optimized, plain, input)
    with torch.no_grad(), torch.autocast("cpu"):
        assert optimized(input).dtype == torch.bfloat16
    with torch.no_grad(), pytest.raises(RuntimeError):
        optimized(input.double())
    assert_same_inference(optimized.double(), plain.double(), input.double())
    with torch.no_grad():
        assert optimized.to("meta")(input.double().to("meta")).is_meta


@pytest.mark.parametrize("name", ["winograd", "fft", "fft 1-D"])
@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
def test_a_bad_value_spoils_only_its_windows(name, poison):
    plain, input = layer_and_input(name)
    input[(0, 0, *[9] * (input.dim() - 2))] = poison
    with torch.no_grad():
        assert torch.equal(optimize(copy.deepcopy(plain))(input).isfinite(), plain(input).isfinite())


@pytest.mark.parametrize("name", ["winograd", "strided"])
def test_several_python_threads(name):
    plain, input = layer_and_input(name)
    optimized = optimize(copy.deepcopy(plain))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda scale: assert_same_inference(optimized, plain, input * scale), range(1, 17)))


def test_compiles_without_a_graph_break():
    plain, input = layer_and_input("winograd")
    optimized = optimize(copy.deepcopy(plain))
    assert_same_inference(optimized, plain, input)
    assert_same_inference(torch.compile(optimized, fullgraph=True, backend="aot_eager"), plain, input)


def test_only_modules_are_accepted():
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        optimize(torch.relu)
