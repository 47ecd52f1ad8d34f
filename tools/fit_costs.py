"""Fits the prices in convlab/ops/prices.json to this machine. Run it on an idle one.

    python tools/fit_costs.py measure samples.jsonl --seconds 300
    python tools/fit_costs.py fit samples.jsonl

`measure` appends the times of torch and of each kernel on random layers. `fit` rewrites the price list of
the instruction set in use, so run both in the same environment.
"""

import argparse
import json
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from random_layers import Layer, race, random_layer
from scipy.optimize import nnls
from torch import Tensor

from convlab.ops import library
from convlab.ops.arguments import Task, gradient_tasks, read_task, read_window
from convlab.ops.choice import Search, choose_steps
from convlab.ops.costs import PRICES, Bill, check_bill, kernel_bill, price_list
from convlab.ops.kernels import KERNELS
from convlab.ops.machine import Machine, machine_with
from convlab.ops.plan import Plan, fingerprint
from convlab.ops.torch_cost import torch_bill
from convlab_base.linux import fix_malloc

Sample = dict[str, Any]

_HOPELESS = 4  # a kernel expected to take this many times the best one's time is not timed
_SLOWEST_SECONDS = 0.03  # nor is torch, if it is expected to take longer than this
_BORROWED_SAMPLES = 6


def tasks_of(layer: Layer, input: Tensor, weight: Tensor) -> list[Task]:
    """The result, and the gradients of the input and the weight."""
    task = read_task(layer.form, input, weight, layer.arguments)
    assert task is not None
    return [task, *gradient_tasks(task, input, weight)]


def torch_call(
    layer: Layer, index: int, input: Tensor, weight: Tensor, upstream: Tensor
) -> Callable[[], Any]:
    if index == 0:
        return partial(layer.form.in_torch, input, weight, None, *layer.arguments)
    window = read_window(layer.form, weight.shape[2:], layer.arguments)
    assert window is not None
    options = (*window[:3], layer.transposed, window.extra, layer.groups, (index == 1, index == 2, False))
    return partial(torch.ops.aten.convolution_backward.default, upstream, input, weight, None, *options)


def kernel_plans(task: Task, machine: Machine, guarded: bool, kept_bytes: int) -> dict[str, Plan]:
    """A plan for each kernel that can do all of the task, and has a chance."""
    found = {
        k.name: choose_steps(task.problem, Search(k.name, guarded, machine), kept_bytes) for k in KERNELS
    }
    seconds = {name: sum(step.seconds for step in steps) for name, steps in found.items() if steps}
    limit = _HOPELESS * min(torch_bill(task, machine).seconds(), *seconds.values(), _SLOWEST_SECONDS)
    return {
        name: Plan(task, found[name], kept_bytes)
        for name in seconds
        if seconds[name] < limit and all(step.setup.kernel.name == name for step in found[name])
    }


def measure_layer(rng: random.Random, threads: int, probe: Callable[[], Any]) -> Sample:
    layer, index, machine = random_layer(rng), rng.choice([0, 0, 0, 1, 2]), machine_with(threads)
    # Views of one pool, because drawing numbers would take longer than the timing.
    input, weight = layer.tensors(numbers_from_pool)
    tasks = tasks_of(layer, input, weight)
    upstream = numbers_from_pool(tasks[0].shape).as_strided(tasks[0].shape, tasks[0].strides)
    known = [
        (input, weight),
        (upstream, weight),
        (upstream, input) if layer.transposed else (input, upstream),
    ][index]
    kept_bytes = weight.nbytes if index == 0 and rng.random() < 0.4 else 0
    plans = kernel_plans(tasks[index], machine, rng.random() < 0.7, kept_bytes)
    calls: dict[str, Callable[[], Any]] = {name: partial(plan.run, *known) for name, plan in plans.items()}
    if torch_bill(tasks[index], machine).seconds() < _SLOWEST_SECONDS:
        calls["torch"] = torch_call(layer, index, input, weight, upstream)
    calls |= {"probe": probe, "fingerprint": partial(fingerprint, weight.data_ptr(), weight.nbytes)}
    seconds = {name: min(times) for name, times in race(calls, rounds=2, least_seconds=4e-4).items()}
    counts = {"fingerprint": check_bill(weight.nbytes, machine).counts}
    for name, plan in plans.items():
        total: Counter[str] = Counter()
        for step in plan.steps:
            total.update(kernel_bill(step.setup, machine, step.keeps).counts)
        counts[name] = dict(total)
        if any(step.keeps for step in plan.steps):
            seconds[name] = max(seconds[name] - seconds["fingerprint"], seconds[name] / 2)
    return {"layer": layer, "index": index, "threads": threads, "seconds": seconds, "counts": counts}


@cache
def _pool() -> Tensor:
    return torch.randn(1 << 25)


def numbers_from_pool(*shape: Any) -> Tensor:
    size = torch.Size(shape[0] if len(shape) == 1 else shape)
    start = random.randrange((len(_pool()) - size.numel()) // 16) * 16
    return _pool()[start : start + size.numel()].view(size)


def measure(path: Path, seconds: float) -> None:
    library.build_every_part()
    fix_malloc()
    rng = random.Random(f"fit {path.stat().st_size if path.exists() else 0}")
    probe = partial(torch.mm, torch.randn(24, 64), torch.randn(64, 64))
    with path.open("a") as file:
        for threads in (1, 1, len(os.sched_getaffinity(0))):
            torch.set_num_threads(threads)
            end = time.monotonic() + seconds / 3
            while time.monotonic() < end:
                print(json.dumps(measure_layer(rng, threads, probe)), file=file, flush=True)


class Timing(NamedTuple):
    sample: int
    bill: Bill
    seconds: float


def read_timings(path: Path) -> Iterator[Timing]:
    for index, sample in enumerate(map(json.loads, path.read_text().splitlines())):
        machine, layer = machine_with(sample["threads"]), Layer(*sample["layer"])
        counts = sample["counts"] | {"probe": {str(machine.threads): 1}}
        bills = {name: Bill(name, machine.vector_bytes, own) for name, own in counts.items()}
        if "torch" in sample["seconds"]:
            task = tasks_of(layer, *layer.tensors(partial(torch.empty, device="meta")))[sample["index"]]
            bills["torch"] = torch_bill(task, machine)
        yield from (Timing(index, bill, sample["seconds"][name]) for name, bill in bills.items())


def fit_prices(model: str, timings: list[Timing], drift: np.ndarray) -> dict[str, float]:
    """Prices, none negative, that make the relative errors small.

    Some of torch's models are rarely met, so each borrows a little from the others of its backend.
    """
    kin = [timing for timing in timings if timing.bill.model.split(",")[0] == model.split(",")[0]]
    own = np.array([timing.bill.model == model for timing in kin])
    trust = np.where(own, 1, _BORROWED_SAMPLES / max(_BORROWED_SAMPLES, (~own).sum()))
    names = list(dict.fromkeys(name for timing in kin for name in timing.bill.counts))
    counts = np.array([[timing.bill.counts.get(name, 0) for name in names] for timing in kin], dtype=float)
    seconds = np.array([timing.seconds / drift[timing.sample] for timing in kin])
    scale, weights = counts.max(0).clip(min=1), np.sqrt(trust) / seconds
    for _ in range(12):
        prices = nnls(counts / scale * weights[:, None], seconds * weights, maxiter=10_000)[0] / scale
        estimates = (counts @ prices).clip(min=1e-7)
        # Too high and too low count alike, and an outlier counts for less.
        weights = np.sqrt(
            trust / (estimates * seconds * np.maximum(1, np.abs(np.log(estimates / seconds)) / 0.15))
        )
    return {name: float(f"{price:.3g}") for name, price in zip(names, prices, strict=True) if price}


def fit(path: Path) -> None:
    """A shared machine's speed drifts, and only ratios matter. So each sample gets a factor of its own."""
    timings = list(read_timings(path))
    samples, models = np.array([t.sample for t in timings]), np.array([t.bill.model for t in timings])
    telling = models != "fingerprint"
    drift = np.ones(samples.max() + 1)
    for _ in range(3):
        prices = {model: fit_prices(model, timings, drift) for model in map(str, np.unique(models))}
        errors = np.log([t.seconds / t.bill.at(prices[t.bill.model]) for t in timings])
        drift = np.exp(np.bincount(samples, errors * telling) / (0.5 + np.bincount(samples, telling)))
    del prices["probe"]
    for model in prices:
        misses = np.abs(errors - np.log(drift[samples]))[models == model]
        print(f"{model:56} {len(misses):5} samples, typically {np.expm1(np.median(misses)):.0%} off")
    lists = json.loads(PRICES.read_text())
    lists[price_list(machine_with(1).vector_bytes)] |= prices
    PRICES.write_text(_to_json(lists))


def _to_json(lists: dict[str, dict[str, Any]]) -> str:
    """One line for each model."""
    blocks = []
    for name, models in lists.items():
        lines = [f"    {json.dumps(model)}: {json.dumps(prices)}" for model, prices in sorted(models.items())]
        blocks.append(f"  {json.dumps(name)}: {{\n" + ",\n".join(lines) + "\n  }")
    return "{\n" + ",\n".join(blocks) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("measure", "fit"))
    parser.add_argument("samples", type=Path)
    parser.add_argument("--seconds", type=float, default=300)
    options = parser.parse_args()
    if options.action == "measure":
        measure(options.samples, options.seconds)
    else:
        fit(options.samples)


if __name__ == "__main__":
    main()
