"""Layers that run by one call, or over bands of rows, give what they give one by one."""

import random

import pytest
import torch
from compiled_cases import Model, assert_agrees, conv, sequences_of
from torch import nn

import convlab
from convlab.ops.compiling import bands, per_size


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def eager_to_join(monkeypatch):
    """Layers join whatever their size, so that the tests do not depend on this CPU's cache."""
    monkeypatch.setattr(bands, "_is_worth_joining", lambda *_: True)


def joins_of(compiled):
    schedules = (each for run in sequences_of(compiled) for each in run._schedules.values() if each)
    return sum(stage.joins_next for schedule in schedules for stage in schedule.stages)


def bottleneck(inputs, wide, outputs, **window):
    return nn.Sequential(
        *(nn.Conv2d(inputs, wide, 1), nn.BatchNorm2d(wide), nn.ReLU6()),
        *(nn.Conv2d(wide, wide, groups=wide, **window), nn.SiLU()),
        nn.Conv2d(wide, outputs, 1),
    )


WINDOWS = [
    {"kernel_size": 3, "padding": 1},
    {"kernel_size": 3, "padding": 1, "stride": 2},
    {"kernel_size": 5, "padding": (4, 0), "stride": (3, 1)},
    {"kernel_size": 3, "padding": 2, "dilation": 3},
    {"kernel_size": (1, 3), "stride": 2},
    {"kernel_size": 2, "stride": (4, 1), "padding": 1},
]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_bands_agree_with_torch_at_any_size(window, eager_to_join):
    def network(m, x):
        y = m.first(x)
        return y + m.second(y)

    model = Model(
        network, first=bottleneck(8, 168, 24, **window), second=bottleneck(24, 72, 24, **WINDOWS[0])
    )
    compiled, sizes = convlab.compile(model), random.Random(0)
    torch.set_num_threads(1 + WINDOWS.index(window) % 3)
    for batch in (2, 1, 3, 1):
        x = torch.randn(batch, 8, sizes.randint(30, 130), sizes.randint(30, 130))
        assert_agrees(compiled, model, x)
    assert joins_of(compiled)


def test_a_nan_in_a_band_spoils_only_its_own_windows(eager_to_join):
    model = bottleneck(8, 96, 16, **WINDOWS[0]).eval()
    compiled, x = convlab.compile(model), torch.randn(1, 8, 120, 120)
    x[0, 0, ::7, ::11] = torch.nan
    assert torch.equal(compiled(x).isnan(), model(x).isnan())
    assert joins_of(compiled)


def test_values_that_are_read_late_or_twice_keep_their_memory(eager_to_join):
    def network(m, x):
        early = m.convs[0](x)
        middle = m.convs[1](early).relu()
        doubled = m.convs[2](middle) + middle
        beside = m.convs[3](early)
        return (m.convs[5](m.convs[4](doubled) + beside) + early).sin()

    model = Model(network, convs=nn.ModuleList(nn.Conv2d(32, 32, 1) for _ in range(6)))
    compiled = convlab.compile(model)
    assert_agrees(compiled, model, torch.randn(2, 32, 20, 20))
    assert [len(run._links) for run in sequences_of(compiled)] == [6]


def test_a_result_that_torch_also_reads_ends_a_sequence():
    def network(m, x):
        inner = m.convs[1](m.convs[0](x))
        return m.convs[4](m.convs[3](m.convs[2](inner))) * inner.sin()

    model = Model(network, convs=nn.ModuleList(conv(16, 16) for _ in range(5)))
    compiled = convlab.compile(model)
    assert_agrees(compiled, model, torch.randn(2, 16, 9, 9))
    assert [len(run._links) for run in sequences_of(compiled)] == [2, 3]


def test_a_sequence_forgets_its_oldest_sizes(monkeypatch):
    monkeypatch.setattr(per_size, "MOST_SIZES", 3)
    model = nn.Sequential(conv(), conv(), conv()).eval()
    compiled = convlab.compile(model)
    for size in (*range(5, 11), 5):
        assert_agrees(compiled, model, torch.randn(2, 8, size, size))
    assert [len(run._schedules) for run in sequences_of(compiled)] == [3]
