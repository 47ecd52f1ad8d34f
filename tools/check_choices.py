"""Checks "auto" on seeded random layers that play no part in the fit. Run it on an idle machine.

It should be within 1.15× of the best forced algorithm on 95% of them, and no layer's interval should lie
wholly below 0.93× of torch's speed, after allowing 3 µs a call. Exits with 1 otherwise.
"""

import argparse
import contextlib
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from random_layers import Layer, race, random_layer
from scipy import stats

import convlab
from convlab.ops import library
from convlab.ops.plan import SHARED_PLANS
from convlab_base.linux import fix_malloc

NEAR_BEST, SHARE_NEAR_BEST, LEAST_SPEED, DETOUR_SECONDS = 1.15, 0.95, 0.93, 3e-6

_TOLERANCE = 1e-4
_HOPELESS = 2  # a forced algorithm that starts out this many times slower than "auto" leaves the race


def checked_calls(layer: Layer) -> tuple[dict[str, Callable[[], Any]], str]:
    """The rivals, each compared with float64, and the algorithm that "auto" chose."""
    input, weight = layer.tensors()
    given = (input, weight, None, *layer.arguments)
    exact = layer.form.in_torch(input.double(), weight.double(), *given[2:])
    ours = getattr(convlab, layer.form.in_torch.__name__)
    calls: dict[str, Callable[[], Any]] = {"stock": partial(layer.form.in_torch, *given)}
    for algorithm in ("auto", "direct", "fft", "winograd", "torch"):
        with contextlib.suppress(ValueError):  # it cannot do this layer
            error = (ours(*given, algorithm=algorithm) - exact).abs().max() / exact.abs().max()
            if not error <= _TOLERANCE:
                sys.exit(f"{algorithm} is off by {error:.1e} on {layer}")
            calls[algorithm] = partial(ours, *given, algorithm=algorithm)
    plan = SHARED_PLANS.find(layer.form, input, weight, layer.arguments, "auto")
    return calls, plan.algorithm if plan else "torch"


def judge(layer: Layer, rounds: int) -> tuple[bool, bool]:
    """Whether "auto" is near the best forced algorithm, and whether it keeps up with torch."""
    calls, chosen = checked_calls(layer)
    first = race(calls, rounds=1, least_seconds=0)
    rivals = {
        n: call
        for n, call in calls.items()
        if n == "stock" or first[n][0] < _HOPELESS * first["auto"][0] or n == chosen
    }
    times = {name: np.array(samples) for name, samples in race(rivals, rounds, least_seconds=1e-3).items()}
    auto, stock = times.pop("auto"), times.pop("stock")
    behind = {name: float(np.median(auto / samples)) for name, samples in times.items()}
    best = max(behind, key=behind.__getitem__)
    speeds = np.log((stock + DETOUR_SECONDS) / auto)
    highest = np.exp(speeds.mean() + stats.t.ppf(0.975, rounds - 1) * stats.sem(speeds))
    near, keeps_up = behind[best] <= NEAR_BEST, bool(highest >= LEAST_SPEED)
    if not (near and keeps_up):
        print(layer)
        print(f"    {chosen}: {behind[best]:.2f}× the time of {best}, and up to {highest:.2f}× torch's speed")
    return near, keeps_up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    library.build_library()
    fix_malloc()
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    rng = random.Random(f"check {options.seed}")
    near, keeps_up = np.array([judge(random_layer(rng), options.rounds) for _ in range(options.layers)]).T
    print(f"Within {NEAR_BEST}× of the best forced algorithm: {near.sum()} of {options.layers} layers.")
    print(f"Wholly below {LEAST_SPEED}× of torch's speed: {(~keeps_up).sum()}.")
    sys.exit(not (near.mean() >= SHARE_NEAR_BEST and keeps_up.all()))


if __name__ == "__main__":
    main()
