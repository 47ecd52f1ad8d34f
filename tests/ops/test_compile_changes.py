"""A compiled model stands in for its model, and follows it."""

import copy
import inspect
import pickle

import pytest
import torch
from compiled_cases import Model, assert_agrees, conv, graphs_of, image, plain, programs_of
from torch import nn

import convlab


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def classifier():
    layers = conv(), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(8 * 36, 3)
    return nn.Sequential(*layers).eval()


def step(model):
    model(image()).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    model.zero_grad()


def recalibrate(model):
    model.train()(3 * image())
    model.eval()


def prune(model):
    for parameter in model[5].parameters():
        parameter.data = parameter.data[[2]]


CHANGES = {
    "load_state_dict": lambda model: model.load_state_dict(classifier().state_dict()),
    "assigned": lambda model: model.load_state_dict(classifier().state_dict(), assign=True),
    "an optimiser": step,
    "new data": lambda model: setattr(model[0].weight, "data", torch.randn(8, 8, 3, 3)),
    "a buffer": lambda model: model[1].running_var.mul_(2),
    "running statistics": recalibrate,
    "a setting": lambda model: setattr(model[1], "eps", 1.0),
    "a like layer": lambda model: model.__setitem__(0, conv()),
    "pruned": prune,
    "another layer": lambda model: model.__setitem__(2, nn.Tanh()),
    "one more layer": lambda model: model.append(nn.Sigmoid()),
    "a hook": lambda model: model[0].register_forward_hook(lambda _, inputs, output: -output),
    "a hook on the model": lambda model: model.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0]),
}


def assert_follows(compiled, model, names):
    x = image().contiguous()
    before = compiled(x)
    for name in names:
        CHANGES[name](model)
        after = compiled(x)
        assert not torch.allclose(after, before), name
        for input in (x, x[:1]):
            assert torch.allclose(compiled(input), model(input), atol=1e-4), name
        before = after


def test_it_follows_new_weights_without_tracing_again():
    compiled = convlab.compile(model := classifier())
    assert_follows(compiled, model, list(CHANGES)[:6])
    assert len(graphs_of(compiled)) == 1


@pytest.mark.parametrize("name", list(CHANGES)[6:])
def test_it_follows_a_change_of_its_layers(name):
    assert_follows(convlab.compile(model := classifier()), model, [name])


@pytest.mark.slow
def test_a_function_follows_every_change():
    model = classifier()
    assert_follows(convlab.compile(lambda x: model(x)), model, CHANGES)


def test_it_follows_weights_that_were_made_in_inference_mode():
    with torch.inference_mode():
        model = plain()
        compiled = convlab.compile(model)
        compiled(image())
        model.load_state_dict(plain().state_dict())
        assert_agrees(compiled, model, image())


def test_a_write_that_torch_cannot_see_leaves_the_old_answer_whole():
    model = Model(lambda m, x: m.norm(m.conv(x)), conv=conv(), norm=nn.GroupNorm(2, 8))
    old, compiled = copy.deepcopy(model), convlab.compile(model)
    compiled(image())
    for parameter in model.parameters():
        parameter.data.normal_()
    for x in (image(), image(9)[:1], image().contiguous()):
        assert_agrees(compiled, old, x)


@pytest.mark.parametrize(
    "wrap", [lambda model: model, lambda model: lambda x: model(x)], ids=["module", "lambda"]
)
def test_a_layer_in_training_mode_is_refused_before_it_runs(wrap):
    model, x = classifier().train(), image()
    with pytest.raises(ValueError, match=r"in training mode. Call model.eval\(\)"):
        convlab.compile(wrap(model))(x)
    compiled = convlab.compile(wrap(model.eval()))
    compiled(x)
    for layer in (model, model[3], model[1]):
        layer.train()
        with pytest.raises(ValueError, match="in training mode"):
            compiled(x)
        model.eval()
    assert model[1].num_batches_tracked == 0
    assert_agrees(compiled, model, x)


def test_a_function_may_call_only_parts_that_are_in_eval_mode():
    model = nn.Sequential(conv(), conv())
    model[0].eval()
    assert_agrees(convlab.compile(lambda x: model[0](x)), model[0], image())
    with pytest.raises(ValueError, match="a Conv2d that it calls is in training mode"):
        convlab.compile(lambda x: model(x))(image())
    with pytest.raises(ValueError, match="its layer '1' is in training mode"):
        convlab.compile(nn.Sequential(*model).eval().apply(lambda layer: layer is model[1] and layer.train()))
    with pytest.raises(TypeError, match="not OrderedDict"):
        convlab.compile(model.state_dict())


def test_an_argument_is_never_frozen():
    model, x, weight = plain(), nn.Parameter(image()), nn.Parameter(torch.randn(8, 8, 3, 3))
    compiled = convlab.compile(lambda x, weight: torch.conv2d(model(x), weight))
    for _ in range(2):
        torch.testing.assert_close(compiled(x, weight), torch.conv2d(model(x), weight), rtol=1e-4, atol=1e-4)
        x.data.add_(1)
        weight.data.add_(1)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_buffer_may_be_the_models_state(in_place):
    def streaming(m, x):
        y = m.conv(x + m.past)
        m.past = m.past.copy_(y) if in_place else y
        return y

    model = Model(streaming, conv=conv())
    model.register_buffer("past", image())
    twin, compiled, programs = copy.deepcopy(model), convlab.compile(model), []
    for _ in range(8):
        x = image()
        with torch.no_grad():
            torch.testing.assert_close(compiled(x), twin(x))
        programs.append(programs_of(compiled))
    assert programs[-1] == programs[-2]


def test_it_has_the_models_attributes_weights_and_mode():
    model = Model(lambda m, x: m.conv(x) * m.config["gain"], conv=conv())
    model.config = {"gain": 2}
    fast = convlab.compile(model)
    assert isinstance(fast, nn.Module) and fast.config is model.config and fast.conv is model.conv
    assert not hasattr(fast, "missing") and not fast.training
    fast.config = {"gain": 3}
    assert model.config == {"gain": 3}
    parent = Model(lambda m, x: m.encoder(x) + 1, encoder=model)
    keys, x = list(parent.state_dict()), image()
    parent.encoder = fast
    assert list(parent.state_dict()) == keys == [name for name, _ in parent.named_parameters()]
    parent.load_state_dict({key: torch.randn_like(value) for key, value in parent.state_dict().items()})
    for whole in (parent, convlab.compile(parent), torch.export.export(parent, (x,)).module()):
        torch.testing.assert_close(whole(x), model(x) + 1, rtol=1e-4, atol=1e-4)
    parent.train()
    with pytest.raises(ValueError, match="the model is in training mode"):
        parent(x)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_its_own_weights(duplicate):
    model = plain()
    fast = convlab.compile(model)
    fast(image())
    twin = duplicate(fast)
    twin.load_state_dict((other := plain()).state_dict())
    assert len(twin) == 3 and twin[0] is next(twin.children()) is not model[0]
    assert_agrees(twin, other, image())
    assert_agrees(fast, model, image())


def test_it_can_take_the_place_of_forward():
    model, x = plain(), image()
    expected = model(x)
    model.forward = fast = convlab.compile(model.forward)
    torch.testing.assert_close(model(x), expected)
    assert len(graphs_of(fast)) == 1 and list(inspect.signature(model.forward).parameters) == ["input"]
