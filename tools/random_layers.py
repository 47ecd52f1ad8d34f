"""Seeded random convolutions of the kinds that people run, and a quick way to race rivals on them."""

import math
import random
import time
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from convlab.ops.arguments import FORMS, Arguments, Form

Name = TypeVar("Name", bound=Hashable)

_KINDS = ("image", "depthwise", "depthwise", "dense", "dense", "dense", "pointwise", "grouped")
_MULTIPLY_ADDS = (1e4, 4e8)
_MOST_NUMBERS = 8e6  # in the input and the output


class Layer(NamedTuple):
    input: tuple[int, ...]
    weight: tuple[int, ...]
    stride: int
    padding: int
    dilation: int
    groups: int
    transposed: bool
    channels_last: bool

    @property
    def form(self) -> Form:
        return FORMS[len(self.weight) - 2, self.transposed]

    @property
    def arguments(self) -> Arguments:
        if self.transposed:
            return self.stride, self.padding, 0, self.groups, self.dilation
        return self.stride, self.padding, self.dilation, self.groups

    def tensors(self, make: Callable[..., Tensor] = torch.randn) -> tuple[Tensor, Tensor]:
        """The input and the weight."""
        if not self.channels_last:
            return make(self.input), make(self.weight)
        input, weight = (make(n, *pixels, c).movedim(-1, 1) for n, c, *pixels in (self.input, self.weight))
        return input, weight


def random_layer(rng: random.Random) -> Layer:
    while (layer := _draw(rng)) is None:
        pass
    return layer


def _spread(rng: random.Random, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _channels(rng: random.Random, most: int) -> int:
    count, unit = _spread(rng, 4, most), rng.choice([1, 8, 16, 16, 32])
    return math.ceil(count / unit) * unit


def _draw(rng: random.Random) -> Layer | None:
    kind, dims = rng.choice(_KINDS), rng.choice([1, 2, 2, 2, 2, 2, 3])
    groups, inputs, outputs = 1, _channels(rng, 700), _channels(rng, 700)
    taps = rng.choice([2, 3, 3, 3, 3, 4, 5, 7, 11 if dims == 1 else 3])
    if kind == "image":
        groups, inputs, outputs = rng.choice(
            [(1, 1, 1), (3, 1, 1), (1, 3, 3), (1, rng.randint(1, 6), _spread(rng, 1, 64))]
        )
        taps = _spread(rng, 2, [2000, 40, 7][dims - 1])
    elif kind == "depthwise":
        groups, inputs, outputs = inputs, 1, rng.choice([1] * 7 + [2])
        taps = rng.choice([3, 3, 5, 7, _spread(rng, 3, [200, 31, 7][dims - 1])])
    elif kind == "pointwise":
        inputs, outputs, taps = _channels(rng, 2000), _channels(rng, 2000), 1
    elif kind == "grouped":
        groups, taps = rng.choice([2, 3, 4, 8, 32]), rng.choice([1, taps, taps, taps])
        inputs, outputs = (rng.choice([4, 8, 16, 32, _spread(rng, 2, 100)]) for _ in range(2))
    transposed = rng.random() < 0.12
    stride = rng.choice([1, 2, 2, 2, 4] if transposed else [1, 1, 1, 1, 1, 2, 2, rng.randint(1, 4)])
    dilation = rng.choice([1] * 6 + [2, rng.randint(1, 6)])
    reach = dilation * (taps - 1)
    padding = rng.choice([0, reach // 2, reach // 2])
    side, batch = _spread(rng, 4, [100_000, 700, 64][dims - 1]), rng.choice([1, 1, 1, 2, 4, 8, 16, 32])
    made = (
        (side - 1) * stride - 2 * padding + reach + 1
        if transposed
        else (side + 2 * padding - reach - 1) // stride + 1
    )
    work = batch * groups * inputs * outputs * (taps * (side if transposed else made)) ** dims
    numbers = batch * groups * (inputs * side**dims + outputs * made**dims)
    if made < 1 or numbers > _MOST_NUMBERS or not _MULTIPLY_ADDS[0] < work < _MULTIPLY_ADDS[1]:
        return None
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    shapes = (batch, groups * inputs, *[side] * dims), (*channels, *[taps] * dims)
    return Layer(*shapes, stride, padding, dilation, groups, transposed, dims > 1 and rng.random() < 0.5)


def race(calls: dict[Name, Callable[[], Any]], rounds: int, least_seconds: float) -> dict[Name, list[float]]:
    """The seconds of one call in each round. The rivals alternate, so that the machine's drift cancels."""
    repeats = {name: max(1, min(50, int(least_seconds / _time(call, 1)))) for name, call in calls.items()}
    samples: dict[Name, list[float]] = {name: [] for name in calls}
    for index in range(rounds):
        # In a fixed order, one rival would always inherit the same one's caches.
        for name in random.Random(index).sample(list(calls), len(calls)):
            if repeats[name] > 1:
                calls[name]()  # a rival has emptied the caches
            samples[name].append(_time(calls[name], repeats[name]))
    return samples


def _time(call: Callable[[], Any], repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats
