"""`enable` reaches every CPU convolution, changes nothing else, and `disable` undoes it."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from conv_cases import functions, in_float64, random_call, relative_error
from torch import nn

import convlab
from convlab.ops import operators, plan

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:.*torch.jit")


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """The direction of each problem that our kernels ran. They win everywhere here, whatever the CPU."""
    directions, run = [], plan.Plan.run

    def recorded(self, *tensors):
        directions.append(self.task.problem.direction)
        return run(self, *tensors)

    monkeypatch.setattr(plan.Plan, "run", recorded)
    monkeypatch.setattr(plan, "_TORCH_MARGIN", 1e9)
    monkeypatch.setattr(operators, "SHARED_PLANS", plan.Plans(64, keeps_weights=False))
    torch.manual_seed(0)
    yield directions
    convlab.disable()


def blur(input=None):
    return F.conv2d(torch.ones(1, 2, 12, 12) if input is None else input, torch.ones(3, 2, 3, 3))


class Subclass(nn.Conv1d):
    def forward(self, input):
        return super().forward(input.flip(-1))


def with_gradients(function, tensors, options, wanted):
    leaves = [t if t is None else t.detach().requires_grad_(w) for t, w in zip(tensors, wanted, strict=True)]
    output = function(*leaves, **options)
    upstream = torch.arange(output.numel()).sin().view(output.shape).to(output.dtype)
    needing = [leaf for leaf in leaves if leaf is not None and leaf.requires_grad]
    return [output, *(torch.autograd.grad(output, needing, upstream) if needing else ())]


def layout(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


@pytest.mark.parametrize("transposed", [False, True])
def test_values_gradients_and_layouts_are_torchs(transposed, runs):
    rng = random.Random(1)
    for _ in range(60):
        tensors, options = random_call(rng, "auto", transposed)
        function, wanted = functions(tensors[1], transposed)[1], [rng.random() < 0.7 for _ in range(3)]
        call = [(tensor.shape, tensor.stride()) for tensor in tensors[:2]], options, wanted
        with convlab.enable():
            found = with_gradients(function, tensors, options, wanted)
        exact = with_gradients(function, in_float64(tensors), options, wanted)
        assert max(map(relative_error, found, exact)) < 1e-4, call
        kernel = tensors[1].shape[2:]  # oneDNN can crash when the padding exceeds it
        if options["padding"] == "same" or all(map(int.__lt__, options["padding"], kernel)):
            stock = with_gradients(function, tensors, options, wanted)
            assert list(map(layout, found)) == list(map(layout, stock)), call
    assert set(runs) == {"forward", "input gradient", "weight gradient"}


def test_it_reaches_subclasses_parametrised_layers_traced_models_and_other_threads(runs):
    normed = nn.utils.parametrizations.weight_norm(nn.ConvTranspose1d(4, 4, 1))
    traced = torch.jit.trace(nn.Conv1d(4, 4, 3), torch.ones(1, 4, 9))
    convlab.enable()
    for model in (Subclass(4, 4, 3), normed, traced):
        runs.clear()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda model=model: model(torch.ones(1, 4, 9)).sum().backward()).result()
        assert len(runs) == 2


def test_it_nests_and_disable_restores_the_dispatcher(runs):
    def table():
        return [torch._C._dispatch_dump_table(f"aten::{name}") for name in names]

    def is_on():
        runs.clear()
        assert blur().eq(18).all()
        return bool(runs)

    names = ("convolution", "_convolution", "convolution_backward")
    before = table()
    with convlab.enable():
        with pytest.raises(KeyError), convlab.enable():
            raise KeyError
        assert is_on()
        assert table() != before
    assert not is_on()
    convlab.enable()
    with convlab.enable():
        convlab.disable()
        assert not is_on()
    convlab.disable()
    assert not is_on()
    assert table() == before


def test_tracing_and_export_see_torchs_operators():
    model, input = nn.Conv2d(2, 3, 3), torch.randn(1, 2, 12, 12)

    def graphs():
        traced = torch.jit.trace(model, input)
        return [n.kind() for n in traced.graph.nodes()], torch.export.export(
            model, (input,)
        ).graph_module.code

    stock = graphs()
    with convlab.enable():
        assert graphs() == stock


def test_autocast_transforms_and_other_devices_behave_as_without_it():
    input = torch.randn(4, 1, 2, 12, 12)

    def results():
        with torch.autocast("cpu", dtype=torch.bfloat16):
            cast = blur(input[0])
        tangent = torch.func.jvp(blur, (input[0],), (input[1],))[1]
        gradient = torch.vmap(torch.func.grad(lambda x: blur(x).square().sum()))(input)
        elsewhere = F.conv2d(input[0].to("meta"), torch.ones(3, 2, 3, 3, device="meta"))
        return cast, torch.vmap(blur)(input), tangent, gradient, elsewhere

    stock = results()
    with convlab.enable():
        torch.testing.assert_close(results(), stock, rtol=1e-4, atol=1e-3)


def test_second_derivatives_are_right(runs):
    tensors = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((1, 2, 6), (2, 2, 3))
    ]
    with convlab.enable():
        assert torch.autograd.gradgradcheck(F.conv1d, tensors)
    assert runs


@pytest.mark.parametrize("bias", [torch.ones(2), torch.ones(3, dtype=torch.float64)])
def test_a_bad_call_raises_what_torch_raises(bias):
    def message(channels):
        with pytest.raises(RuntimeError) as error:
            F.conv2d(torch.ones(1, channels, 9, 9), torch.ones(3, 2, 3, 3), bias)
        return str(error.value)

    stock = message(2), message(5)
    with convlab.enable():
        assert (message(2), message(5)) == stock


@pytest.mark.parametrize("shape", [(1, 2, 12, 12), (2, 12, 12)])
@pytest.mark.parametrize("compiled", [False, True])
def test_the_algorithm_torch_stays_torchs_in_both_directions(shape, compiled, runs):
    def by_torch(input, weight):
        return convlab.conv2d(input, weight, algorithm="torch")

    function = torch.compile(by_torch, backend="aot_eager") if compiled else by_torch
    tensors = torch.randn(shape), torch.randn(3, 2, 3, 3)
    stock = with_gradients(function, tensors, {}, (True, True))
    with convlab.enable():
        torch.testing.assert_close(with_gradients(function, tensors, {}, (True, True)), stock, rtol=0, atol=0)
        assert not runs
        blur()
    assert runs


def test_it_may_be_switched_while_another_thread_is_in_a_model(runs):
    before = torch._C._dispatch_dump_table("aten::_convolution")
    with ThreadPoolExecutor(1) as pool:
        with convlab.enable():
            pool.submit(blur).result()
            registered = torch._C._dispatch_dump_table("aten::_convolution")
        stop = threading.Event()
        work = pool.submit(lambda: all(blur().eq(18).all() for _ in iter(stop.is_set, True)))
        tables = set()
        for _ in range(300):
            convlab.enable()
            convlab.disable()
            tables.add(torch._C._dispatch_dump_table("aten::_convolution"))
        stop.set()
        assert work.result() and tables == {registered}
        runs.clear()
        assert pool.submit(blur).result().eq(18).all() and not runs
    convlab.disable()
    assert torch._C._dispatch_dump_table("aten::_convolution") == before


def test_dynamo_does_not_trace_our_kernels(runs):
    def repeated(input):
        for _ in range(3):
            input = F.conv2d(input, torch.ones(2, 2, 3, 3))
            if input.sum() < 0:
                break
        return input

    def frames():
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        torch.compile(repeated, backend="eager")(torch.ones(1, 2, 12, 12))
        return torch._dynamo.utils.counters["frames"]["total"]

    stock = frames()
    with convlab.enable():
        assert frames() == stock
    assert len(runs) == 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_is_left_to_torch(runs):
    model, input = nn.Conv2d(2, 3, 3).cuda(), torch.randn(1, 2, 12, 12, device="cuda")
    stock = model(input)
    with convlab.enable():
        output = model(input)
        output.sum().backward()
    assert torch.equal(output, stock)
    assert not runs
