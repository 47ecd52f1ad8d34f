"""convlab.compile gives what eager torch gives, whatever a model does around its convolutions."""

import copy
import gc
import io
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convlab
from convlab.ops.compiling import backend, tuning
from convlab.ops.compiling.layer import strides_for
from convlab.ops.compiling.onednn import OneDnnPlan, onednn_can_run
from convlab.ops.compiling.workspace import Workspaces
from convlab.ops.epilogue import Epilogue


class Model(nn.Module):
    """Runs `function(self, …)`, with the other keywords as its layers."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)
        for module in self.modules():
            if hasattr(module, "running_var"):
                for tensor in (module.running_var, module.running_mean, module.weight, module.bias):
                    tensor.data.uniform_(0.5, 1.5)
        self.eval()

    def forward(self, *arguments, **keywords):
        return self.function(self, *arguments, **keywords)


def conv(inputs=8, outputs=8, **keywords):
    return nn.Conv2d(inputs, outputs, 3, padding=1, **keywords)


def plain():
    """Inductor has no C++ to compile for it, given a channels-last image."""
    return nn.Sequential(conv(), nn.ReLU(), conv()).eval()


def image(size=6):
    return torch.randn(2, 8, size, size).contiguous(memory_format=torch.channels_last)


def assert_agrees(compiled, model, *arguments, **keywords):
    """Three times, as the first call observes, the second makes the workspace and the third reuses it."""
    with torch.no_grad():
        expected = model(*copy.deepcopy(arguments), **keywords)
    for _ in range(3):
        result = compiled(*copy.deepcopy(arguments), **keywords)
        torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def layers(monkeypatch):
    """Each layer that gets a plan. Where it can, oneDNN's plan is checked against the first of ours."""
    found, choose = [], tuning.Tuner.choose

    def record(self, layer, task):
        found.append(layer)
        if onednn_can_run(layer):
            shapes = [layer.input_shape] + [task.shape] * (layer.epilogue.residual != "none")
            operands = [torch.empty_strided(shape, strides_for(shape)).normal_() for shape in shapes]
            ours = tuning.frozen_plans(task, layer.weight, layer.bias, layer.epilogue)[0](*operands)
            theirs = OneDnnPlan(layer, task)(*operands)
            torch.testing.assert_close(theirs, ours, rtol=1e-4, atol=1e-4, check_stride=True)
        return choose(self, layer, task)

    monkeypatch.setattr(tuning.Tuner, "choose", record)
    return found


def test_activations_and_residuals_are_absorbed(layers):
    inf = float("inf")
    tails = [
        (lambda y, x: y.relu_(), Epilogue("clamp", 0, inf)),
        (lambda y, x: F.relu6(y), Epilogue("clamp", 0, 6)),
        (lambda y, x: F.hardtanh(y), Epilogue("clamp", -1, 1)),
        (lambda y, x: y.clamp(max=0.5), Epilogue("clamp", -inf, 0.5)),
        (lambda y, x: F.leaky_relu(y), Epilogue("leaky_relu", 0.01)),
        (lambda y, x: F.hardswish(y), Epilogue("hardswish")),
        (lambda y, x: F.silu(y, inplace=True), Epilogue("silu")),
        (lambda y, x: y.sigmoid(), Epilogue("sigmoid")),
        (lambda y, x: F.gelu(y), Epilogue("gelu")),
        (lambda y, x: F.gelu(y, approximate="tanh"), Epilogue("gelu_tanh")),
        (lambda y, x: y.add_(x).relu_(), Epilogue("clamp", 0, inf, "before")),
        (lambda y, x: x + F.leaky_relu(y, 0.2), Epilogue("leaky_relu", 0.2, residual="after")),
        (lambda y, x: F.silu(x + 0.5 * (y - 1)), Epilogue("silu", residual="before")),
    ]
    model = Model(
        lambda m, x: [tail(layer(x), x) for layer, (tail, _) in zip(m.convs, tails, strict=True)],
        convs=nn.ModuleList(conv() for _ in tails),
    )
    assert_agrees(convlab.compile(model), model, image())
    assert [layer.epilogue for layer in layers] == [epilogue for _, epilogue in tails]


def test_what_only_resembles_an_epilogue_is_left_to_inductor(layers):
    tails = [
        lambda m, y, x: y.relu() * y,
        lambda m, y, x: y + y,
        lambda m, y, x: torch.add(y, x, alpha=2),
        lambda m, y, x: torch.add(x, y, alpha=2),
        lambda m, y, x: x - y,
        lambda m, y, x: 1 - y,
        lambda m, y, x: y + x[:, :, :1],
        lambda m, y, x: y + x.double(),
        lambda m, y, x: y * m.by_column,
        lambda m, y, x: y.transpose(1, 3) * m.by_column.view(8, 1, 1),
        lambda m, y, x: y.clamp(1, -1),
        lambda m, y, x: F.gelu(F.hardswish(y[:, :4])),
        lambda m, y, x: y.contiguous().as_strided((4, 4), (9, 2), 3) + 1,
    ]
    model = Model(
        lambda m, x: [tail(m, layer(x), x) for layer, tail in zip(m.convs, tails, strict=True)],
        convs=nn.ModuleList(conv() for _ in tails),
        by_column=nn.Parameter(torch.randn(8)),
    )
    assert_agrees(convlab.compile(model), model, image(8))
    assert [layer.epilogue for layer in layers] == [Epilogue()] * len(tails)


def test_every_kind_of_layer_takes_a_plan(layers):
    """Inductor alone folds a BatchNorm into the wrong axis of the square transposed layers."""
    with pytest.warns(FutureWarning):
        old_norm = nn.utils.weight_norm(nn.Conv1d(8, 8, 5, dilation=2))
    kinds = [
        old_norm,
        nn.utils.parametrizations.weight_norm(nn.ConvTranspose1d(8, 16, 8, 4, 2)),
        nn.Sequential(nn.ConvTranspose2d(8, 8, 3, 2, 1, output_padding=1), nn.BatchNorm2d(8), nn.ReLU()),
        nn.Sequential(nn.ConvTranspose2d(8, 8, 1, 2, groups=2), nn.BatchNorm2d(8), nn.SiLU()),
        nn.Sequential(conv(8, 16, groups=2, stride=2, bias=False), nn.BatchNorm2d(16)),
        nn.Conv2d(8, 8, 4, padding="same", groups=8),
        nn.Sequential(nn.Conv3d(8, 3, 3, padding=1), nn.BatchNorm3d(3), nn.ReLU()),
        nn.ConvTranspose3d(8, 8, 2, 2),
    ]
    model = Model(
        lambda m, xs: [kind(x) for kind, x in zip(m.kinds, xs, strict=True)], kinds=nn.ModuleList(kinds)
    )
    inputs = [torch.randn(2, 8, *[size] * dims) for size, dims in [(20, 1)] * 2 + [(6, 2)] * 4 + [(4, 3)] * 2]
    compiled = convlab.compile(model)
    assert_agrees(compiled, model, inputs)
    assert len(layers) == len(kinds) and "torch" not in compiled.choices
    assert layers[2].epilogue.activation == "clamp"
    assert all(result.is_contiguous() for result in compiled(inputs))


def test_padding_with_zeros_joins_the_layer(layers):
    paddings = [((0, 1, 2, 5), 0), ((1, 1), 0), ((1, 0), 0), ((-1, 1), 0), ((1, 1), 0.5)]
    model = Model(
        lambda m, x: [m.conv(F.pad(x, widths, value=value)) for widths, value in paddings],
        conv=conv(stride=(2, 1)),
    )
    assert_agrees(convlab.compile(model), model, image())
    assert [layer.input_shape[2:] for layer in layers] == [(6, 6), (6, 6), (6, 7), (6, 6), (6, 8)]
    assert [layer.window.padding for layer in layers] == [(3, 1), (1, 2), (1, 1), (1, 1), (1, 1)]


def test_linear_layers_absorb_through_views(layers):
    def block(m, x):
        y = m.reduce(F.gelu(m.expand(x.permute(0, 2, 3, 1))))
        return x + (m.scale * y).permute(0, 3, 1, 2)

    model = Model(
        block, expand=nn.Linear(8, 32), reduce=nn.Linear(32, 8, bias=False), scale=nn.Parameter(torch.rand(8))
    )
    assert_agrees(convlab.compile(model), model, image())
    assert [layer.epilogue for layer in layers] == [Epilogue("gelu"), Epilogue(residual="before")]


@pytest.mark.slow
def test_squeeze_and_excite_pooling_and_concatenation_with_keywords_and_a_dictionary():
    def network(m, x, *, gain):
        y = m.first(x).relu()
        y = y * m.excite(F.silu(m.squeeze(y.mean((2, 3), keepdim=True)))).sigmoid()
        both = torch.cat([y, m.shared(m.shared(y)), x], 1)
        x.mul_(gain)
        return {"pooled": F.max_pool2d(m.last(m.norm(both).relu()), 2), "others": (y, x, None)}

    model = Model(
        network,
        first=conv(3, 16),
        squeeze=nn.Conv2d(16, 4, 1),
        excite=nn.Conv2d(4, 16, 1),
        shared=nn.Sequential(conv(16, 16), nn.BatchNorm2d(16)),
        norm=nn.BatchNorm2d(35),
        last=conv(35, 8),
    )
    assert_agrees(convlab.compile(model), model, torch.randn(2, 3, 6, 6), gain=2.0)


@pytest.mark.parametrize("dims", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_layers_write_straight_into_a_concatenation(dims, monkeypatch):
    def network(m, x):
        skip = m.down(x).relu()
        inner = torch.cat([skip, m.up(m.pool(skip)), x.sin()], 1)
        outer = torch.cat([m.beside(x), inner], 1).mul_(2)
        return m.last(outer), m.pool(skip), inner

    plans, writing_into = [], backend.writing_into
    monkeypatch.setattr(tuning, "onednn_can_run", lambda layer: False)
    monkeypatch.setattr(
        backend, "writing_into", lambda *given: plans.append(writing_into(*given)) or plans[-1]
    )
    layer, transposed, pool = (getattr(nn, f"{kind}{dims}d") for kind in ("Conv", "ConvTranspose", "MaxPool"))
    model = Model(
        network,
        down=layer(16, 32, 3, padding=1),
        pool=pool(2),
        up=transposed(32, 16, 2, 2),
        beside=layer(16, 16, 1),
        last=layer(80, 16, 1),
    )
    monkeypatch.setattr(tuning.Tuner, "_fastest", lambda self, plans, layer, task: plans[0])
    assert_agrees(convlab.compile(model), model, torch.randn(2, 16, *[12] * dims))
    assert any(plan and plan.task.strides[-1] > plan.task.shape[1] for plan in plans)


def test_results_outlive_later_calls_from_any_thread():
    model, inputs = plain(), [image() for _ in range(24)]
    compiled = convlab.compile(model)
    results = [compiled(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        results += pool.map(compiled, inputs)
    torch.testing.assert_close(results, [model(x) for x in inputs] * 2)
    assert not results[0].requires_grad


def test_models_of_one_class_keep_their_own_weights_and_their_plans():
    """There are more of them than torch.compile would compile one function for."""
    models, x = [nn.Sequential(conv()).eval() for _ in range(10)], image()
    for model, compiled in [(model, convlab.compile(model)) for model in models]:
        assert_agrees(compiled, model, x)
        assert len(compiled.choices) == 1


def test_layers_with_a_graph_break_keep_their_own_weights():
    def branching(m, x):
        y = m.first(x)
        print(end="")
        return m.second(y)

    model = nn.Sequential(*(Model(branching, first=conv(), second=conv()) for _ in range(2))).eval()
    compiled = convlab.compile(model)
    assert_agrees(compiled, model, image())
    assert len(compiled.choices) == 4


def test_a_new_shape_or_thread_count_compiles_once():
    model, threads = plain(), torch.get_num_threads()
    compiled = convlab.compile(model)
    try:
        for count, size in [(1, 6), (1, 7), (2, 7), (1, 6)]:
            torch.set_num_threads(count)
            assert_agrees(compiled, model, image(size))
    finally:
        torch.set_num_threads(threads)
    assert len(compiled.choices) == 3 * 2


@pytest.mark.slow
def test_other_dtypes_and_autocast_are_left_to_inductor():
    model = plain().double()
    assert_agrees(convlab.compile(model), model, image().double())
    compiled, x = convlab.compile(model.float()), image()
    with torch.autocast("cpu"):
        torch.testing.assert_close(compiled(x), model(x), rtol=0.05, atol=0.05)
    assert not compiled.choices


def test_the_model_and_torch_stay_as_they_were():
    def state():
        settings = torch._inductor.config.get_config_copy(), torch._dynamo.config.get_config_copy()
        return settings, torch.is_grad_enabled(), torch.get_num_threads(), torch.get_rng_state().tolist()

    model, x = Model(lambda m, x: m.norm(m.conv(x)), conv=conv(), norm=nn.BatchNorm2d(8)), image()
    weights, before = copy.deepcopy(model.state_dict()), state()
    convlab.compile(model)(x)
    assert state() == before
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0, check_stride=True)
    assert model(x).requires_grad


@pytest.mark.slow
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_it_and_frozen_torch_compile_leave_each_other_their_layers():
    """In a new process, as Inductor sets up its freezing once."""
    script = """
import torch, convlab
from torch import nn
from convlab.ops.torch_private import freezing

def model():
    return nn.Sequential(nn.Conv2d(8, 8, 3), nn.Flatten(), nn.Linear(128, 8)).eval()

def layers_taken():
    compiled = convlab.compile(model())
    compiled(x)
    return len(compiled.choices)

x = torch.randn(2, 8, 6, 6)
assert layers_taken() == 2
stock = torch.compile(model())
with torch.no_grad(), freezing():
    stock(x)
    with torch.profiler.profile() as profile:
        stock(x)
assert "mkldnn::_convolution_pointwise" in {event.name for event in profile.events()}
assert layers_taken() == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)


def test_training_mode_and_other_objects_are_refused():
    model = plain()
    compiled = convlab.compile(model)
    with pytest.raises(ValueError, match=r"the model is in training mode. Call model.eval\(\)"):
        model.train()
        compiled(image())
    with pytest.raises(ValueError, match="the model is in training mode"):
        convlab.compile(model)
    model.eval()[2].train()
    with pytest.raises(ValueError, match="its layer '2' is in training mode"):
        convlab.compile(model)
    with pytest.raises(TypeError, match="not OrderedDict"):
        convlab.compile(model.state_dict())


def test_choices_are_timed_once_and_a_damaged_one_again(tmp_path, monkeypatch):
    timed, fastest = [], tuning.Tuner._fastest
    monkeypatch.setattr(tuning, "cache_dir", lambda: tmp_path)
    monkeypatch.setattr(tuning.Tuner, "_fastest", lambda *arguments: timed.append(1) or fastest(*arguments))

    def times_after_compiling():
        model = nn.Sequential(conv()).eval()
        assert_agrees(convlab.compile(model), model, image())
        return len(timed)

    assert [times_after_compiling(), times_after_compiling()] == [1, 1]
    (file,) = (tmp_path / "choices").iterdir()
    file.write_bytes(b"\xff")
    assert times_after_compiling() == 2


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_on_a_terminal_only(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    convlab.compile(plain())(image())
    assert ("convlab: choosing kernels" in stream.getvalue()) == is_terminal


def test_a_dropped_model_frees_its_plans(monkeypatch):
    plans, choose = weakref.WeakSet(), tuning.Tuner.choose
    monkeypatch.setattr(tuning.Tuner, "choose", lambda *given: plans.add(plan := choose(*given)) or plan)
    compiled = convlab.compile(plain())
    compiled(image())
    assert len(plans) == 2
    del compiled
    gc.collect()
    assert not plans


def test_a_workspace_shares_memory_only_between_tensors_that_never_meet():
    def with_allocator(allocate):
        def call(inputs):
            first, second = (allocate((100,), (1,), torch.float32) for _ in range(2))
            addresses = [first.data_ptr(), second.data_ptr()]
            del first
            third, result = (allocate((50,), (1,), torch.float32) for _ in range(2))
            return [*addresses, third.data_ptr()], result[1:]

        return call

    run = Workspaces(with_allocator)
    _, (addresses, result), (later_addresses, later_result) = (run([]) for _ in range(3))
    first, second, third = addresses
    assert third == first and abs(second - first) >= 400
    assert later_addresses == addresses and later_result.data_ptr() != result.data_ptr()


def test_what_a_model_holds_besides_its_layers_may_change():
    def streaming(m, x):
        y = m.conv(x + m.conv.past if hasattr(m.conv, "past") else x)
        m.conv.past = y
        return y.relu() if m.rectifies else y

    model = nn.Sequential(Model(streaming, conv=conv(), rectifies=False)).eval()
    twin, x = copy.deepcopy(model), image()
    compiled = convlab.compile(model)
    for rectifies in (False, False, False, True):
        model[0].rectifies = twin[0].rectifies = rectifies
        torch.testing.assert_close(compiled(x), twin(x))
