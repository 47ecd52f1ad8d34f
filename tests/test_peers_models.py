"""The whole models of the peers experiment: their races, checks and tables."""

import math
from copy import deepcopy
from typing import get_args

import pytest
import torch
from support import QUICK, plan_for, run_of, synthetic_run

from convlab_base.errors import UserError
from convlab_lab.analysis.numbers import numbers
from convlab_lab.experiments import load_config
from convlab_lab.experiments.peers import means, model_cases, model_data, model_figures
from convlab_lab.experiments.peers.config import ModelName
from convlab_lab.experiments.peers.models import MODELS
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.timed import rows_of


def only_models(models, threads=1):
    shapes = dict.fromkeys(load_config(local=False).peers.shapes)
    section = {"shapes": shapes, "gather": None, "threads": threads, "models": models}
    return load_config([], {"peers": section, "timing": QUICK["timing"]}, local=False)


def test_the_config_names_every_model_and_refuses_another():
    assert load_config(local=False).peers.models == get_args(ModelName) == tuple(MODELS)
    with pytest.raises(UserError, match=r"peers\.models.*resnet18"):
        only_models(["resnet-18"])


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("resnet18", 11_689_512),
        ("resnet50", 25_557_032),
        ("mobilenet-v2", 3_504_872),
        ("convnext-tiny", 28_589_128),
    ],
)
def test_a_model_has_its_published_number_of_parameters(name, published):
    with torch.device("meta"):
        model = MODELS[name].args[0]()
    assert sum(parameter.numel() for parameter in model.parameters()) == published


def test_a_wrong_output_or_gradient_fails_the_check():
    data = model_data.for_training("vocoder", 0)
    subject = data.subject(
        lambda: model_data.training_step(deepcopy(data.model), data.input, data.upstream), False
    )
    output, *gradients = subject.call()
    assert subject.error([output, *gradients]) < subject.tolerance / 10
    assert subject.error([1.01 * output, *gradients]) > subject.tolerance
    assert subject.error([output, *(1.2 * gradient for gradient in gradients)]) > subject.tolerance
    assert not subject.error([output, math.nan * gradients[0], *gradients[1:]]) <= subject.tolerance


def test_the_table_and_the_mean_follow_the_fastest_peer():
    def seconds(group, variant, threads):
        ours = 4 if "vocoder" in group else 1
        return 1e-3 * {"convlab.compile": ours, "OpenVINO": 3, "convlab.enable": 10}.get(variant, 5)

    run = run_of(synthetic_run(seconds, 0.001, only_models(["unet", "vocoder"]), ["peers"]))
    [table] = model_figures.races(run)
    assert [(row[0], row[-2], round(row[-1].value, 2)) for row in table.rows] == [
        ("unet", "OpenVINO", 3),
        ("vocoder", "OpenVINO", 0.75),
    ]
    assert [standing.timed[0][1] for standing in means.main_standings(run)] == ["vocoder"]
    assert numbers(run)["peers/models/fewest-threads"]["value"] == pytest.approx(1.5, rel=0.01)
    assert numbers(run)["peers/dense/fewest-threads"]["text"] == "not measured"


@pytest.mark.slow
def test_forked_workers_run_a_model_that_was_compiled_for_two_threads():
    config = only_models(["unet-3d"], threads=2)
    group = model_cases.inference_group(plan_for(config).setting, "unet-3d", 2)
    timing = config.timing.model_copy(update={"threaded_rounds": 1})
    budget = config.budget.model_copy(update={"call_seconds": 300, "compile_seconds": 900})
    with Harness(timing, budget, 0, 2) as harness:
        rows = rows_of(harness.measure(group))[0]
    assert [
        row["reason"] for row in rows if row["status"] != "ok" and "not installed" not in row["reason"]
    ] == []
