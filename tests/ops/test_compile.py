"""convlab.compile gives what eager torch gives, whatever a model does around its convolutions."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from compiled_cases import Model, assert_agrees, conv, image, layers_of, plain, programs_of, sequences_of
from torch import nn

import convlab
from convlab.ops.compiling import shared
from convlab.ops.compiling.workspace import Workspace
from convlab.ops.epilogue import Epilogue


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def agreeing_layers(model, *arguments):
    """Each layer also has a way by torch, for sizes that no kernel takes."""
    compiled = convlab.compile(model)
    assert_agrees(compiled, model, *arguments)
    for program in programs_of(compiled):
        for fused in program.layers:
            fused._sizes.update({key: sized._replace(plan=None) for key, sized in fused._sizes.items()})
    for sequence in sequences_of(compiled):
        sequence._schedules.clear()
    assert_agrees(compiled, model, *arguments)
    return layers_of(compiled)


def test_activations_and_residuals_are_absorbed():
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
    layers = agreeing_layers(model, image())
    assert [layer.epilogue for layer in layers] == [epilogue for _, epilogue in tails]


def test_what_only_resembles_an_epilogue_is_left_to_torch():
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
    layers = agreeing_layers(model, image(8))
    assert [layer.epilogue for layer in layers] == [Epilogue()] * len(tails)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_every_kind_of_layer_takes_a_plan():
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
    layers = layers_of(compiled)
    assert len(layers) == len(compiled.choices) == len(kinds)
    assert layers[2].epilogue.activation == "clamp"
    assert all(result.is_contiguous() for result in compiled(inputs))


def test_padding_with_zeros_joins_the_layer():
    paddings = [((0, 1, 2, 5), 0), ((1, 1), 0), ((1, 0), 0), ((-1, 1), 0), ((1, 1), 0.5)]
    model = Model(
        lambda m, x: [m.conv(F.pad(x, widths, value=value)) for widths, value in paddings],
        conv=conv(stride=(2, 1)),
    )
    layers = agreeing_layers(model, image())
    assert [layer.window.padding for layer in layers] == [(3, 1), (1, 2), (1, 1), (1, 1), (1, 1)]


def test_linear_layers_absorb_through_views():
    def block(m, x):
        y = m.reduce(F.gelu(m.expand(x.permute(0, 2, 3, 1))))
        return x + (m.scale * y).permute(0, 3, 1, 2)

    model = Model(
        block, expand=nn.Linear(8, 32), reduce=nn.Linear(32, 8, bias=False), scale=nn.Parameter(torch.rand(8))
    )
    layers = agreeing_layers(model, image())
    assert [layer.epilogue for layer in layers] == [Epilogue("gelu"), Epilogue(residual="before")]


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


@pytest.mark.parametrize("dims", [1, 2])
def test_layers_write_straight_into_a_concatenation(dims):
    def network(m, x):
        skip = m.down(x).relu()
        inner = torch.cat([skip, m.up(m.pool(skip)), x.sin()], 1)
        outer = torch.cat([m.beside(x), inner], 1).mul_(2)
        return m.last(outer), m.pool(skip), inner

    layer, transposed, pool = (getattr(nn, f"{kind}{dims}d") for kind in ("Conv", "ConvTranspose", "MaxPool"))
    model = Model(
        network,
        down=layer(16, 32, 3, padding=1),
        pool=pool(2),
        up=transposed(32, 16, 2, 2),
        beside=layer(16, 16, 1),
        last=layer(80, 16, 1),
    )
    compiled = convlab.compile(model)
    for batch, size in [(2, 12), (1, 20)]:
        assert_agrees(compiled, model, torch.randn(batch, 16, *[size] * dims))
    sizes = [sized for layer in programs_of(compiled)[0].layers for sized in layer._sizes.values()]
    assert any(sized.whole for sized in sizes)


def test_operators_that_depend_on_the_layout_get_the_one_that_they_were_traced_with():
    tails = [
        lambda y: y.view(len(y), -1),
        lambda y: y.flatten(2).transpose(1, 2)[:, 1:],
        lambda y: y.chunk(2, 1),
        lambda y: F.scaled_dot_product_attention(y, y, y),
        lambda y: F.group_norm(y[:, 2:], 2),
        lambda y: F.instance_norm(y),
        lambda y: torch.view_as_complex(y.view(len(y), 8, -1, 2)),
        lambda y: y.view(torch.int16).float().mul(0),
        lambda y: F.adaptive_avg_pool2d(y, 1),
        lambda y: F.interpolate(y, scale_factor=2),
        lambda y: F.interpolate(y, (y.shape[2] + 1, 5), mode="bilinear"),
        lambda y: F.pixel_shuffle(y, 2),
        lambda y: torch.fft.rfft2(y),
        lambda y: (y, y[0]),
    ]
    model = Model(lambda m, x: [tail(m.conv(x)) for tail in tails], conv=conv())
    compiled, x = convlab.compile(model), torch.randn(2, 8, 6, 6)
    found = compiled(x)
    compiled(-x)
    with torch.no_grad():
        torch.testing.assert_close(found, model(x), rtol=1e-4, atol=1e-4, check_stride=True)


@pytest.mark.parametrize("dims", [2, 3])
def test_max_pooling_is_torchs(dims):
    windows = [(2,), (3, 2, 1), (3, 2, 1, 1, True), (2, 1, 1, 3), ((1, 2, 3)[:dims], (3, 2, 1)[:dims])]
    pool = getattr(F, f"max_pool{dims}d")
    compiled = convlab.compile(lambda x: [pool(x, *window) for window in windows])
    for channels, size in [(70, 8), (3, 7)]:
        x = torch.randn(2, *[size] * dims, channels).movedim(-1, 1)
        x[x > 2.5] = torch.nan
        expected = [pool(x, *window) for window in windows]
        torch.testing.assert_close(compiled(x), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.ReLU6(), nn.Hardswish(), nn.GELU()], ids=str)
def test_a_nan_stays_one(activation):
    model = nn.Sequential(nn.Conv2d(64, 256, 1), activation).eval()
    x = torch.randn(1, 64, 28, 28)
    x[0, 3, 4, 5] = torch.nan
    assert torch.equal(convlab.compile(model)(x).isnan(), model(x).isnan())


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


def network():
    layers = [nn.Conv2d(3, 64, 5, 2, 2), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1), conv(64, 64)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 5)).eval()


def test_one_graph_takes_every_size_and_the_sizes_share_prepared_weights(monkeypatch):
    monkeypatch.setattr(shared, "_SPARE_BYTES", 0)
    monkeypatch.setattr(shared, "_SPARE_SHARE", 0)
    model = network()
    compiled = convlab.compile(model)
    for batch, height, width in [(1, 32, 32), (1, 90, 41), (17, 9, 12), (3, 4, 4), (2, 128, 128)]:
        assert_agrees(compiled, model, torch.randn(batch, 3, height, width))
    (program,) = programs_of(compiled)
    assert_agrees(compiled, model, torch.randn(1, 30, 30, 3).movedim(-1, 1))
    weights = {layer._weights for each in programs_of(compiled) for layer in each.layers}
    assert len(weights) == len(program.layers) and all(len(each.prepared) <= 1 for each in weights)


def test_sizes_that_need_other_prepared_weights_get_them():
    kinds = [
        conv(160, 160),
        nn.Conv2d(160, 32, 4, 2, 1),
        nn.ConvTranspose2d(32, 32, 4, 2),
        nn.Conv2d(32, 1, 1),
    ]
    model = nn.Sequential(*kinds, nn.Conv2d(1, 1, 31, padding=15)).eval()
    compiled, threads = convlab.compile(model), torch.get_num_threads()
    try:
        for count, shape in [(1, (7, 7)), (1, (40, 40)), (2, (2, 50)), (2, (70, 2)), (1, (70, 90))]:
            torch.set_num_threads(count)
            assert_agrees(compiled, model, torch.randn(1, 160, *shape))
    finally:
        torch.set_num_threads(threads)


def test_sizes_and_numbers_that_vary_compile_a_few_times_at_most():
    def detect(m, x, threshold):
        z = m.conv(x).flatten(2)[0].t()
        return m.head(z[z[:, 0] > threshold])

    model = Model(detect, conv=conv(), head=nn.Linear(8, 3))
    compiled = convlab.compile(model)
    for step in range(20):
        assert_agrees(compiled, model, image(), 0.1 * step - 0.5)
    assert len(programs_of(compiled)) <= 8


def test_threads_that_start_together_compile_once():
    model, x = plain(), image()
    compiled = convlab.compile(model)
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(compiled, [x] * 4)), [model(x)] * 4)
    assert len(programs_of(compiled)) == 1


def test_inference_mode_may_come_and_go():
    model = Model(lambda m, x: m.last(torch.cat([m.conv(x), x], 1)), conv=conv(), last=conv(16))
    compiled = convlab.compile(model)
    for is_on in (True, False, True):
        with torch.inference_mode(is_on):
            assert_agrees(compiled, model, image())
    assert len(compiled.choices) == 2 * len(programs_of(compiled))


def test_an_optimized_model_gets_the_same_layers():
    model = convlab.optimize(plain(), verbose=False)
    assert [layer.epilogue.activation for layer in agreeing_layers(model, image())] == ["clamp", "none"]


def test_other_dtypes_and_autocast_are_left_to_torch():
    model = plain().double()
    assert_agrees(convlab.compile(model), model, image().double())
    compiled, x = convlab.compile(model.float()), image()
    with torch.autocast("cpu"):
        torch.testing.assert_close(compiled(x), model(x), rtol=0.05, atol=0.05)
    assert not compiled.choices


def test_the_model_and_torch_stay_as_they_were():
    def state():
        settings = (
            torch._C._get_nnpack_enabled(),
            torch._dynamo.config.get_config_copy(),
        )
        return settings, torch.is_grad_enabled(), torch.get_num_threads(), torch.get_rng_state().tolist()

    model, x = Model(lambda m, x: m.norm(m.conv(x)), conv=conv(), norm=nn.BatchNorm2d(8)), image()
    weights, before = copy.deepcopy(model.state_dict()), state()
    convlab.compile(model)(x)
    assert state() == before
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0, check_stride=True)
    assert model(x).requires_grad


def test_a_dropped_model_frees_its_layers():
    compiled = convlab.compile(plain())
    compiled(image())
    layers = weakref.WeakSet(programs_of(compiled)[0].layers)
    assert len(layers) == 2
    del compiled
    for _ in range(2):  # the first frees the model, which lets go of the graphs
        gc.collect()
    assert not layers


def test_a_workspace_reuses_only_memory_that_no_tensor_refers_to_and_shrinks():
    workspace = Workspace()
    first, second = (workspace.take((100,), (1,), 100) for _ in range(2))
    view, addresses = first[5:], [first.data_ptr(), second.data_ptr()]
    del first, second
    third, fourth = (workspace.take((50,), (1,), 50) for _ in range(2))
    assert third.data_ptr() == addresses[1] and fourth.data_ptr() not in addresses
    del third, fourth
    for _ in range(200):
        workspace.take((10,), (1,), 10)
        workspace.end_run()
    assert not workspace.holds(view)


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
