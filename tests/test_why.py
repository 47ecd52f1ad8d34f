"""`convlab why`. Which remedy helps depends on the CPU, so the advice itself is tested on given numbers."""

import json
import re
import subprocess
import sys
import textwrap
from collections import UserDict
from dataclasses import replace

import pandas as pd
import pytest
import torch
from support import QUICK, ROOT, write_config

from convlab_base.errors import UserError
from convlab_lab.cli import main
from convlab_lab.diagnose.why import model as models
from convlab_lab.diagnose.why.account import Account, Row, without_overhead
from convlab_lab.diagnose.why.advice import Comparison, Trial, finalists
from convlab_lab.diagnose.why.investigation import Diagnosis, costliest, layer_changes
from convlab_lab.diagnose.why.layers import convolutions, load_layer, one_layer
from convlab_lab.diagnose.why.printing import why_json, why_text
from convlab_lab.diagnose.why.profiling import account_for
from convlab_lab.diagnose.why.remedies import KINDS, Remedy, Traits, lines_for, name_of, remedies_for
from convlab_lab.diagnose.why.survey import traits_of
from convlab_lab.measure.subject import CaseWrong, Context
from convlab_lab.stats import Interval

EXAMPLES = ROOT / "examples/slow_layers.py"
NETS = """
import time
from collections import ChainMap, OrderedDict, UserDict
from types import MappingProxyType

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Waits(nn.Module):
    def forward(self, x):
        with torch.profiler.record_function("mine::waiting"):
            time.sleep(0.002)
            return x.neg()


def sequence(**layers):
    return nn.Sequential(OrderedDict(layers))


def mixed():
    volume = sequence(conv=nn.Conv3d(2, 3, 3), up=nn.ConvTranspose3d(3, 2, 2, 2, output_padding=1))
    plane = nn.utils.parametrizations.weight_norm(nn.Conv2d(18, 4, 3))
    layers = sequence(volume=volume, flat=nn.Flatten(1, 2), plane=plane, waits=Waits(), pool=nn.MaxPool2d(2))
    return layers, torch.randn(1, 2, 6, 6, 6)


def dropping():
    conv, norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
    return sequence(conv=conv, norm=norm, drop=nn.Dropout(), pool=nn.MaxPool2d(2)), torch.randn(2, 3, 8, 8)


def closure():
    first, second = sequence(conv=nn.Conv2d(2, 2, 1)), sequence(conv=nn.Conv2d(2, 2, 1))
    return (lambda x, more: {"sum": first(x) + second(more[0]) * more[1]}), {
        "x": torch.randn(1, 2, 4, 4),
        "more": [torch.randn(1, 2, 4, 4), 3],
    }


def doubles():
    return (lambda pair, scale: (pair[0] * pair[1] * scale,)), ((torch.randn(1, 2, 3, 3).double(),) * 2, 2)


def masked(pixel_values, pixel_mask=1, more=None):
    return pixel_values * pixel_mask + (sum(more["terms"]) * more.get("scale", 1) if more else 0)


def by_keyword():
    return masked, dict(pixel_values=torch.randn(1, 2, 3, 3))


def by_position():
    return masked, torch.randn(1, 2, 3, 3)


def nested():
    return masked, (torch.randn(1, 2, 3, 3), 1, UserDict(terms=[torch.randn(1, 2, 3, 3)]))


def in_a_user_dict():
    return masked, UserDict(by_keyword()[1])


def in_a_chain_map():
    return masked, ChainMap(by_keyword()[1])


def in_a_read_only_mapping():
    return masked, MappingProxyType(by_keyword()[1])


def keyed_by_number():
    return (lambda levels: levels[0] + 1), {0: torch.randn(1, 2, 3, 3)}


def without_torch():
    return np.sort, np.random.rand(100)


def drifting():
    return (lambda x: x.add_(1)), torch.zeros(3)


def raising():
    raise KeyError("weights")


def only_a_model():
    return nn.ReLU()


def infinite():
    return torch.log, torch.zeros(3)


def classes():
    return torch.argmax, torch.rand(3)
"""
IMAGE = Traits(True, True, [{"dims": 4, "dtype": "float32"}], {}, ["float32"], [4], True, False)
BUSY = {"other_load_cores": 1.5, "steal_cores": None}
ALL_BUT_LAYOUT = [word for id in KINDS if id != "channels-last" for word in ("--skip", id)]


@pytest.fixture
def nets(tmp_path, monkeypatch):
    """Loading a model is meant for a process of its own."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    threads = torch.get_num_threads()
    (tmp_path / "why_nets.py").write_text(NETS)
    with torch.random.fork_rng(devices=[]):
        yield tmp_path / "why_nets.py"
    torch.set_num_threads(threads)


def context():
    return Context(1, 0, None, None, 2**30, True, {})


def run_why(folder, target, *options, threads=1):
    config = write_config(folder, QUICK, {"timing": {"threads": threads}})
    return main(["why", target, "--configfile", str(config), "--out", str(folder / "out"), *options])


def recipe(name):
    return tuple(Remedy(id, 1 if id == "threads" else None) for id in name.split("+"))


def trial(name, gain, spread=1.01):
    made, interval = recipe(name), Interval(gain, gain / spread, gain * spread)
    return Trial(name_of(made), 1 / gain, interval, "", made, lines_for(made, IMAGE), 0.0042)


def diagnosis(alone=(), fresh=(), **facts):
    account = Account(1, 1, [Row("stem", "conv2d", forward=1)])
    stages = {"alone": Comparison(1, list(alone)), "fresh": Comparison(1, list(fresh))}
    return Diagnosis("net.py:make", False, 2, account, **stages, **facts)


@pytest.mark.parametrize("train", [False, True])
def test_all_of_the_time_is_accounted_for_by_module_and_operator(nets, train):
    account = account_for(models.load(f"{nets}:mixed", train))
    rows = {(row.module, row.operator): row for row in account.rows}
    for key in [
        ("volume.conv", "conv3d"),
        ("volume.up", "conv_transpose3d"),
        ("plane", "conv2d"),
        ("plane.parametrizations.weight.0", "_weight_norm"),
        ("waits", "neg"),
        ("pool", "max_pool2d"),
    ]:
        assert rows[key].forward > 0
        assert (rows[key].backward > 0) == train
    assert rows["volume.conv", "conv3d"].shapes == [[1, 2, 6, 6, 6], [3, 2, 3, 3, 3]]
    assert ("waits", "") in rows
    assert {row.operator for row in account.rows if row.backward and not row.forward} <= {"AccumulateGrad"}
    for table in (account.by_operator(2), account.by_module(2)):
        assert sum(row.seconds for _, row in table) == pytest.approx(account.seconds)


def test_a_functions_modules_are_named_by_their_class_and_trained(nets):
    model = models.load(f"{nets}:closure", train=True)
    assert len(model.trained) == 4
    assert {row.name for row in account_for(model).rows if row.backward} >= {
        "Sequential.conv: conv2d",
        "Sequential 2.conv: conv2d",
        "(top level): mul",
    }


def test_time_outside_torch_is_shown_as_not_attributed(nets):
    account = account_for(models.load(f"{nets}:without_torch", train=False))
    [(name, row)] = account.by_operator(5)
    assert (name, row.seconds) == ("not attributed", pytest.approx(account.seconds))


@pytest.mark.parametrize(
    ("plain", "between", "expected"),
    [(10, 4, [6, 3, 1]), (9, 3, [6, 2.9, 0.1]), (20, 5, [12, 6, 2]), (4.5, 3, [3, 1.45, 0.05])],
)
def test_the_profilers_cost_comes_off_the_time_between_operators_first(plain, between, expected):
    rows = [Row("a", "conv2d", 1, forward=6), Row("sleeps", "", 1, forward=3), Row("", "", 9, forward=1)]
    account = without_overhead(rows, plain, 10, between)
    assert [row.seconds for row in account.rows] == pytest.approx(expected)
    assert ("shares are rough" in why_text(replace(diagnosis(), account=account))) == (plain < 9.05)


def test_every_kind_of_convolution_is_examined_alone_against_float64(nets):
    found = convolutions(models.load(f"{nets}:mixed", train=False))
    assert [facts["name"] for facts in found] == ["volume.conv", "volume.up", "plane"]
    for facts in found:
        layer, answer = load_layer(f"{nets}:mixed", False, facts["index"])
        for reference, is_right in ((answer, True), (answer * 1.01, False)):
            with (given := context()).stack:
                subject = one_layer((layer, reference), given, "channels-last")
                assert (subject.error(subject.call()) <= subject.tolerance) == is_right


@pytest.mark.parametrize(
    ("function", "tried", "untried"),
    [("decayed_weights", "flush subnormals", "float32"), ("half_pointwise", "float32", "convlab")],
)
def test_a_layer_gets_the_changes_that_could_matter(nets, function, tried, untried):
    [facts] = convolutions(models.load(f"{EXAMPLES}:{function}", train=False))
    assert {tried, "channels-last", "threads=1", "threads=4"} <= set(layer_changes(facts, 8))
    assert untried not in layer_changes(facts, 8)
    if function == "decayed_weights":
        assert facts["subnormal_weights"] == pytest.approx(14 / 16, abs=0.01)


@pytest.mark.parametrize("slowdown", [0.01, 1, 150])
def test_the_layers_examined_do_not_depend_on_the_load_while_the_step_was_timed(nets, slowdown):
    [facts] = convolutions(models.load(f"{EXAMPLES}:decayed_weights", train=False))

    def examined(layers, share):
        step = slowdown * len(layers) * facts["seconds"] / share
        rows = [Row("", "conv2d", forward=share * step), Row("", "relu", forward=(1 - share) * step)]
        return costliest(layers, Account(step, step, rows), top=4)

    assert examined([facts], 1) == [facts | {"like_it": 0}]
    assert examined([facts], 0.015) == []
    assert examined([facts, facts | {"name": "its like"}], 0.03) == [facts | {"like_it": 1}]
    assert examined([facts, facts | {"input": [1, 16, 9, 9]}], 0.03) == []


def test_the_remedies_that_apply():
    def ids(traits=IMAGE, train=False, features=("avx512_bf16",), skipped=()):
        remedies, untried = remedies_for(traits, 2, train, features, skipped)
        return {remedy.id for remedy in remedies}, set(untried)

    usual = set(KINDS) - {"contiguous", "float32"}
    assert ids() == (usual, set())
    assert ids(train=True) == ids(skipped=["compile"]) == (usual - {"compile"}, {"compile"})
    assert ids(features=()) == (usual - {"bfloat16"}, {"bfloat16"})
    assert ids(replace(IMAGE, is_module=False))[0] == usual - {"optimize"}
    assert ids(replace(IMAGE, dtypes=["float16"]))[0] == usual - {"bfloat16"} | {"float32"}


@pytest.mark.parametrize(
    ("function", "name", "train"),
    [
        ("mixed", "channels-last", True),
        ("dropping", "channels-last", True),
        ("dropping", "contiguous+bfloat16", False),
        ("closure", "channels-last", True),
        ("doubles", "channels-last+float32", True),
    ],
)
def test_a_remedys_lines_run_and_pass_the_check(nets, function, name, train):
    model, given = models.load(f"{nets}:{function}", train), context()
    is_changing = any(remedy.changes_results for remedy in recipe(name))
    subject = models.whole(model, given, lines_for(recipe(name), traits_of(model, True)), is_changing)
    step = subject.call()
    assert subject.error(step) <= subject.tolerance
    assert model.has_dropout == (function == "dropping" and train)
    assert all(module.training == train for module in model.modules)
    if function == "mixed":
        assert model.function.volume.conv.weight.is_contiguous(memory_format=torch.channels_last_3d)
    else:
        assert step.outputs[0].is_contiguous() == ("channels-last" not in name)
    assert step.outputs[0].dtype == (torch.bfloat16 if "bfloat16" in name else torch.float32)
    if is_changing:
        assert given.notes["difference"][0] > 0


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("run = lambda x: model(x) * 1.01", "outputs differ by 0.01"),
        ("run = lambda x: model(x) * float('nan')", "outputs differ by inf"),
        ("model.volume.conv.bias.register_hook(lambda gradient: gradient * 1.5)", "gradients differ by 0.5"),
        ("model.volume.conv.bias.requires_grad_(False)", "differ by inf"),
    ],
)
def test_a_remedy_with_other_results_fails_the_check(nets, line, complaint):
    subject = models.whole(models.load(f"{nets}:mixed", train=True), context(), [line])
    with pytest.raises(CaseWrong, match=complaint):
        subject.error(subject.call())


@pytest.mark.parametrize("name", ["channels-last", "bfloat16"])
@pytest.mark.parametrize("function", ["by_keyword", "by_position", "nested"])
def test_advice_passes_on_arguments_that_the_example_lacks(nets, function, name):
    model = models.load(f"{nets}:{function}", train=False)
    names = {"model": model.function}
    exec("\n".join(lines_for(recipe(name), traits_of(model, True))), names)
    x, mask = torch.randn(2, 1, 2, 3, 3)
    more = UserDict(terms=[x, mask, x], scale=3)
    for args, kwargs in [
        ((), {"pixel_values": x, "pixel_mask": mask}),
        ((x,), {"pixel_mask": mask}),
        ((x, mask, more), {}),
        ((x,), {}),
    ]:
        assert torch.equal(names["run"](*args, **kwargs), model.function(*args, **kwargs))
    assert more["terms"][0] is x


@pytest.mark.parametrize(
    "function", ["in_a_user_dict", "in_a_chain_map", "in_a_read_only_mapping", "keyed_by_number"]
)
def test_the_inputs_may_be_any_mapping(nets, function):
    model = models.load(f"{nets}:{function}", train=False)
    subject = models.whole(model, context(), lines_for(recipe("channels-last"), traits_of(model, True)))
    step = subject.call()
    assert subject.error(step) == 0
    assert step.outputs[0].is_contiguous(memory_format=torch.channels_last)


def test_the_winners_go_on_alone_and_together():
    gains = {"channels-last": 1.3, "enable": 1.2, "optimize": 1.4, "compile": 1.5, "bfloat16": 2}
    alone = [trial(name, gain) for name, gain in (gains | {"threads": 0.6}).items()]
    alone.append(trial("subnormals", 1.1, spread=1.3))
    assert list(map(name_of, finalists(alone))) == [
        "bfloat16",
        "bfloat16 + channels-last + optimize",
        "channels-last + enable",
        "channels-last + optimize",
        "compile",
        "optimize",
    ]
    assert (
        finalists([trial("enable", 1.01), Trial("compile", None, None, "crashed", recipe("compile"))]) == []
    )


def test_unclear_remedies_get_a_second_look_if_none_has_won():
    unclear = trial("enable", 1, spread=1.3)
    assert finalists([unclear, trial("optimize", 0.5)]) == [unclear.recipe]
    assert unclear.recipe not in finalists([unclear, trial("channels-last", 2)])


def test_advice_needs_fresh_samples_to_confirm_it():
    alone = [trial("enable", 2)]
    assert "Advice, confirmed at 1.50× [1.48, 1.52]: enable" in why_text(
        diagnosis(alone, [trial("enable", 1.5)])
    )
    unconfirmed = why_text(diagnosis(alone, [trial("enable", 1.2, spread=1.3)]))
    assert "No advice" in unconfirmed
    assert "A gain from enable is not ruled out." in unconfirmed
    assert "convlab.enable()" not in unconfirmed
    assert "not ruled out" not in why_text(diagnosis(alone, [trial("enable", 1)]))


def test_of_two_that_tie_the_simpler_is_advised():
    found = diagnosis(fresh=[trial("channels-last+enable", 1.51), trial("enable", 1.5)])
    assert why_json(found)["advice"]["name"] == "enable"


@pytest.mark.parametrize("changing", ["bfloat16", "float32", "subnormals"])
def test_a_remedy_that_changes_results_is_kept_out_of_the_advice(changing):
    found = diagnosis(fresh=[trial(f"{changing}+enable", 3), trial("enable", 1.5)])
    assert [advice.speed for advice in found.advice] == [1.5, 3]
    assert "If the results may change, by 0.0042:" in why_text(found)
    assert diagnosis(fresh=[trial(f"{changing}+enable", 1.5), trial("enable", 1.5)]).advice[1] is None


def test_fewer_threads_are_not_advised_on_a_busy_machine():
    alone = [trial("threads", 6.58), trial("enable", 1.3)]
    fresh = [trial("enable+threads", 7), *alone]
    assert {made.recipe for made in fresh} == set(finalists(alone))
    assert "torch.set_num_threads(1)" in why_text(diagnosis(alone, fresh, conditions={"other_load_cores": 0}))
    busy = diagnosis(alone, fresh, conditions=BUSY)
    text = why_text(busy)
    assert "Warning: Other programs used up to 1.50 cores." in text
    assert not re.search("threads=1.*confirmed|set_num_threads", text)
    assert [made["confirmed"] for made in why_json(busy)["finalists"]] == [False, False, True]


def test_a_loss_is_called_a_loss_and_long_cells_keep_their_columns_apart():
    alone = [trial("channels-last+optimize+threads", 12345.6, spread=3), trial("enable", 0.5)]
    found = diagnosis([*alone, Trial("compile", None, None, "it crashed")])
    found.account.rows[0].module = "encoder." * 12 + "stem"
    text = why_text(found)
    wide, loss, failed = (
        next(line for line in text.splitlines() if line.startswith(f"  {name}"))
        for name in ("channels-last", "enable", "compile")
    )
    assert re.split(" {2,}", loss.strip()) == [
        "enable",
        "2 s",
        str(alone[1].gain),
        "a loss: 2.00× the time",
        "0.0042",
    ]
    assert len(re.split(" {2,}", wide.strip())) == 5
    assert wide.index("faster") == loss.index("a loss")
    assert failed.endswith("  not measured: it crashed")
    assert f"  {found.account.rows[0].module}: conv2d" in text


def test_a_layers_cause_is_named():
    facts = {"name": "stem", "flops": 1, "dtype": "float16", "layout": "contiguous", "backend": "Slow2d"}
    facts |= {"subnormal_weights": 0, "subnormal_inputs": 0, "like_it": 0}
    layer = Comparison(1, [trial("float32", 10), trial("threads", 5), trial("channels-last", 1.08)])
    text = why_text(diagnosis(layers=[(facts, layer)], conditions=BUSY))
    assert re.findall("cause: (.*)", text) == ["float16 takes a slow path (Slow2d) on this CPU"]


def test_the_printed_lines_run_as_pasted(nets):
    advice = trial("channels-last+onednn-off+subnormals+threads", 2)
    printed = why_text(diagnosis(fresh=[advice])).partition("If the results may change")[2]
    pasted = textwrap.dedent("\n".join(line for line in printed.splitlines() if line.startswith("    ")))
    script = f"""
from why_nets import dropping
model, x = dropping()
before = model.eval()(x)
{pasted}
torch.testing.assert_close(run(x), before)
assert model.conv.weight.is_contiguous(memory_format=torch.channels_last)
assert torch.get_num_threads() == 1 and not torch.backends.mkldnn.enabled
assert torch.tensor(1e-30) * 1e-10 == 0
"""
    subprocess.run([sys.executable, "-c", script], cwd=nets.parent, check=True)


def test_the_command_in_training_with_json(nets, tmp_path, capfd):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/profile.png").write_text("mine")
    assert run_why(tmp_path, f"{nets}:dropping", "--train", "--json", *ALL_BUT_LAYOUT) == 0
    found = json.loads(capfd.readouterr().out)
    assert sum(row["share"] for row in found["profile"]) == pytest.approx(1)
    assert any(row["module"] == "pool" and row["backward_seconds"] for row in found["profile"])
    [remedy] = found["remedies"]
    assert remedy["name"] == "channels-last"
    assert remedy["speedup"] > 0
    assert remedy["gradient_difference"] <= found["gradient_tolerance"]
    assert "enable" in found["not_tried"]
    assert len(pd.read_csv(tmp_path / "out/profile.csv")) == len(found["profile"])
    named = [row for row in found["profile"] if row["module"] and row["operator"]]
    slowest = max(named, key=lambda row: row["share"])
    assert "{module}: {operator}".format(**slowest) in (tmp_path / "out/profile.svg").read_text()
    assert (tmp_path / "out/profile.kept-1.png").read_text() == "mine"


@pytest.mark.slow
def test_every_remedy_is_measured(tmp_path, capfd):
    assert run_why(tmp_path, f"{EXAMPLES}:decayed_weights", "--json", threads=2) == 0
    found = json.loads(capfd.readouterr().out)
    assert {remedy["name"]: remedy["reason"] for remedy in found["remedies"] if remedy["reason"]} == {}
    assert {remedy["name"] for remedy in found["remedies"]} >= {"optimize", "enable", "compile"}
    [layer] = found["layers"]
    assert {change["name"] for change in layer["changes"] if change["seconds"]} >= {
        "flush subnormals",
        "convlab",
    }
    assert found["fma_peak"] > 0


@pytest.mark.parametrize(
    ("function", "train", "message"),
    [
        ("raising", False, "KeyError: 'weights'"),
        ("missing", False, "has no attribute 'missing'"),
        ("only_a_model", False, r"must return \(model, example inputs\)"),
        ("infinite", False, "finite numbers"),
        ("classes", True, "--train needs an output that has a gradient"),
    ],
)
def test_a_bad_model_is_refused(nets, function, train, message):
    with pytest.raises(UserError, match=f"why_nets.py:{function}: .*{message}"):
        models.load(f"{nets}:{function}", train)


@pytest.mark.parametrize(
    ("suffix", "options", "message"),
    [
        (":", [], "name a function as"),
        (":mixed", ["--skip", "compiled"], '--skip "compiled": the remedies are channels-last,'),
        (":drifting", [], "two calls of the unchanged model disagree"),
    ],
)
def test_bad_input_exits_with_2(nets, tmp_path, capfd, suffix, options, message):
    assert run_why(tmp_path, f"{nets}{suffix}", *options) == 2
    said = capfd.readouterr().err
    assert message in said
    assert "Traceback" not in said
