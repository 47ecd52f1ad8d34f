"""Chooses the plan for a layer by timing the candidates, and remembers the winner's name on disk."""

import contextlib
import hashlib
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from convlab.ops import library
from convlab.ops.arguments import Task
from convlab.ops.compiling.layer import Layer, strides_for
from convlab.ops.compiling.onednn import OneDnnPlan, onednn_can_run
from convlab.ops.frozen import FrozenPlan, frozen_plans
from convlab.ops.machine import machine_with
from convlab_base.paths import cache_dir

LayerPlan = FrozenPlan | OneDnnPlan

_ROUNDS = 7
_HOPELESS = 1.5  # a candidate that is this much behind after two rounds is dropped
_MARGIN = 0.98  # by which a candidate must beat those that are listed before it


class Tuner:
    """For the layers of one graph."""

    def __init__(self, weight_bytes: int) -> None:
        """Between two runs of a layer, the other weights of its model pass through the caches."""
        self._machine = machine_with(torch.get_num_threads())
        self._sweep_bytes = min(1 << weight_bytes.bit_length(), 2 * self._machine.l3_bytes)
        self._sweep: Tensor | None = None
        self._library = library.build_library().name  # it stands for the CPU, the kernels and torch

    def choose(self, layer: Layer, task: Task) -> LayerPlan | None:
        plans: list[LayerPlan] = [*frozen_plans(task, layer.weight, layer.bias, layer.epilogue)]
        if onednn_can_run(layer):
            plans.append(OneDnnPlan(layer, task))
        if len(plans) < 2:
            return next(iter(plans), None)
        by_name = {plan.name: plan for plan in plans}
        facts = (self._library, self._machine, self._sweep_bytes, task, layer.epilogue, list(by_name))
        file = cache_dir() / "choices" / hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
        with contextlib.suppress(OSError, KeyError, UnicodeError):
            return by_name[file.read_text()]
        fastest = self._fastest(plans, layer, task)
        with contextlib.suppress(OSError):  # without the cache, the next process only has to time it again
            _write_at_once(file, fastest.name)
        return fastest

    def _fastest(self, plans: list[LayerPlan], layer: Layer, task: Task) -> LayerPlan:
        if self._sweep is None:
            self._sweep = torch.ones(self._sweep_bytes // 4, dtype=torch.float32)
        generator = torch.Generator().manual_seed(0)  # the user's random numbers stay as they were

        def noise(shape: tuple[int, ...]) -> Tensor:
            values = torch.randn(math.prod(shape), generator=generator, dtype=torch.float32)
            return values.as_strided(shape, strides_for(shape))

        input, out = noise(layer.input_shape), noise(task.shape)
        operands = [input] if layer.epilogue.residual == "none" else [input, noise(task.shape)]
        seconds = dict.fromkeys(plans, math.inf)
        for round_ in range(_ROUNDS):
            for plan in seconds:
                self._sweep.sum()
                for tensor in (out, *operands):
                    tensor.neg_()  # as if the layer before had just written it
                keywords = {} if isinstance(plan, OneDnnPlan) else {"out": out}
                seconds[plan] = min(seconds[plan], _time(plan, operands, keywords))
            if round_:
                best = min(seconds.values())
                seconds = {plan: taken for plan, taken in seconds.items() if taken < _HOPELESS * best}
            if len(seconds) == 1:
                break
        return next(plan for plan, taken in seconds.items() if _MARGIN * taken <= min(seconds.values()))


def _time(plan: Callable[..., Tensor], operands: list[Tensor], keywords: dict[str, Tensor]) -> float:
    # A thread's own clock stops while other programs have its core.
    clock = time.thread_time if torch.get_num_threads() == 1 else time.perf_counter
    start = clock()
    plan(*operands, **keywords)
    return clock() - start


def _write_at_once(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.getpid()}")
    draft.write_text(text)
    draft.replace(file)
