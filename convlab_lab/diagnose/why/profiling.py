"""In a worker: the time of a step by module and operator, from torch's profiler."""

import bisect
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.autograd.profiler import profile, record_function
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from convlab_lab.diagnose.why.account import Account, Row, without_overhead
from convlab_lab.diagnose.why.model import Model

SCOPE = "convlab module: "
BACKWARD = "autograd::engine::evaluate_function: "
LEAST_PASSES, MOST_PASSES, SECONDS = 3, 15, 2.0
Key = tuple[str, str, bool]  # the module, the operator, and whether in the backward pass


class Scopes:
    """Knows which module is running. One that the model does not hold by name is named by its class."""

    def __init__(self, model: Model) -> None:
        self._names = {m: name for name, m in model.function.named_modules()} if model.modules else {}
        self._roots: list[str] = []
        self._open: list[tuple[str, record_function]] = []

    @property
    def current(self) -> str:
        return self._open[-1][0] if self._open else ""

    def _name(self, module: nn.Module) -> str:
        if module not in self._names:
            self._roots.append(kind := type(module).__name__)
            count = self._roots.count(kind)
            named = module.named_modules(prefix=f"{kind} {count}" if count > 1 else kind)
            self._names = {child: name for name, child in named} | self._names
        return self._names[module]

    def _enter(self, module: nn.Module, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            name = self._name(module)
            self._open.append((name, record_function(SCOPE + name).__enter__()))

    def _leave(self, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            self._open.pop()[1].__exit__(None, None, None)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, always_call=True),
        ):
            yield


@dataclass
class _Pass:
    """One profiled step. An operator's time includes that of the operators that it calls."""

    seconds: dict[Key, float] = field(default_factory=lambda: defaultdict(float))
    events: dict[Key, int] = field(default_factory=lambda: defaultdict(int))
    shapes: dict[Key, list[list[int]]] = field(default_factory=dict)
    _makers: dict[int, tuple[str, str]] = field(default_factory=dict)  # of autograd's nodes, by their number
    _numbers: list[int] = field(default_factory=list)

    def add(self, event: Any, module: str = "") -> None:
        seconds = event.time_range.elapsed_us() / 1e6
        if event.name.startswith(BACKWARD):
            self._count((*self._maker_of(event), True), seconds)
        elif "::" in event.name and not event.is_user_annotation:
            key = (module, event.name.removeprefix("aten::"), False)
            self._count(key, seconds)
            self.shapes.setdefault(key, [shape for shape in event.input_shapes if shape][:2])
            self._note_maker(event, key)
        else:  # a module, the user's own annotation, an autograd.Function or compiled code
            module = event.name.removeprefix(SCOPE) if event.name.startswith(SCOPE) else module
            key = (module, "" if event.is_user_annotation else event.name, False)
            inner = sum(child.time_range.elapsed_us() for child in event.cpu_children) / 1e6
            self._count(key, max(0, seconds - inner), 1 + len(event.cpu_children))
            self._note_maker(event, key)
            for child in event.cpu_children:
                self.add(child, module)

    def _count(self, key: Key, seconds: float, events: int = 1) -> None:
        self.seconds[key] += seconds
        self.events[key] += events

    def _note_maker(self, event: Any, key: Key) -> None:
        """Each operator carries the number of the next node, so the last that carries it made that node."""
        if event.sequence_nr >= 0:
            self._makers[event.sequence_nr] = key[:2]
            bisect.insort(self._numbers, event.sequence_nr)

    def _maker_of(self, event: Any) -> tuple[str, str]:
        """An operator may make several nodes, which then have the numbers after its own."""
        place = bisect.bisect_right(self._numbers, event.sequence_nr)
        if not place:
            return "", event.name.removeprefix(BACKWARD).removeprefix("torch::autograd::")
        return self._makers[self._numbers[place - 1]]


def _seconds(model: Model) -> float:
    start = time.perf_counter()
    model.step()
    return time.perf_counter() - start


def _profiled(model: Model, scopes: Scopes | None) -> _Pass:
    marking = scopes.watching() if scopes else nullcontext()
    with marking, profile(record_shapes=bool(scopes)) as profiler, record_function(SCOPE):
        model.step()
    found = _Pass()
    found.add(next(event for event in profiler.function_events if event.name == SCOPE))
    return found


def account_for(model: Model) -> Account:
    """Plain and profiled steps alternate, so that the profiler's own cost is known."""
    scopes, plain, between, passes = Scopes(model), [], [], list[_Pass]()
    _profiled(model, scopes)  # the first is slow
    deadline = time.monotonic() + SECONDS
    while len(passes) < LEAST_PASSES or (len(passes) < MOST_PASSES and time.monotonic() < deadline):
        model.step()  # reading a profile empties the caches
        plain.append(_seconds(model))
        passes.append(_profiled(model, scopes))
        model.step()
        between.append(_profiled(model, None).seconds["", "", False])
    last, rows = passes[-1], dict[tuple[str, str], Row]()
    for key, events in last.events.items():
        module, operator, is_backward = key
        row = rows.setdefault((module, operator), Row(module, operator, events, last.shapes.get(key, [])))
        seconds = statistics.median(found.seconds[key] for found in passes)
        setattr(row, "backward" if is_backward else "forward", seconds)
    profiled = statistics.median(sum(found.seconds.values()) for found in passes)
    return without_overhead(
        list(rows.values()), statistics.median(plain), profiled, statistics.median(between)
    )
