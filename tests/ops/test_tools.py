"""The scripts that fit the plan's prices and check its choices."""

import importlib
import json
import random

import numpy as np
import pytest
import torch
from support import ROOT

from convlab.ops.costs import PRICES, Bill
from convlab.ops.kernels import KERNELS


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module


def test_the_fit_recovers_known_prices_despite_an_outlier(tool):
    script, prices = tool("fit_costs"), {"call": 4e-6, "arithmetic": 3e-10, "copies": 1e-9}
    counts = np.exp(np.random.default_rng(0).uniform(5, 15, (100, 2)))
    bills = [Bill("dense", 64, {"call": 1, "arithmetic": a, "copies": b}) for a, b in counts]
    timings = [script.Timing(i, bill, bill.at(prices) * (1 if i else 20)) for i, bill in enumerate(bills)]
    assert script.fit_prices("dense", timings, np.ones(100)) == pytest.approx(prices, rel=0.03)


def test_a_measured_layer_can_be_read_back(tool, tmp_path):
    script, path = tool("fit_costs"), tmp_path / "samples.jsonl"
    sample = script.measure_layer(random.Random(0), torch.get_num_threads(), lambda: None)
    path.write_text(json.dumps(sample))
    assert sorted(timing.seconds for timing in script.read_timings(path)) == sorted(
        sample["seconds"].values()
    )


def test_the_check_races_torch_and_every_algorithm_that_applies(tool):
    layer = tool("random_layers").Layer((1, 8, 20, 20), (8, 8, 3, 3), 2, 1, 1, 1, False, True)
    calls, _ = tool("check_choices").checked_calls(layer)
    assert set(calls) == {"stock", "auto", "direct", "winograd", "torch"}


def test_every_price_list_has_every_model():
    (models,) = {frozenset(prices) for prices in json.loads(PRICES.read_text()).values()}
    assert models > {kernel.name for kernel in KERNELS}
