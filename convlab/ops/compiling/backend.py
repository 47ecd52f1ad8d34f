"""What Dynamo calls with each graph. A graph is traced once, and lowered anew whenever its weights change."""

import re
import threading
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.fx import GraphModule

from convlab.ops import torch_private
from convlab.ops.compiling.lowering import lower
from convlab.ops.compiling.program import Program
from convlab.ops.compiling.shared import Shared
from convlab.ops.compiling.snapshots import Snapshots, states
from convlab.ops.compiling.tracing import Traced, compiled_by
from convlab.ops.tensors import PLAIN_TENSORS

# How Dynamo reaches a module's weight. An argument is no weight, even if it is a Parameter.
_OF_A_MODULE = re.compile(r"\._(parameters|buffers)\['[^']*'\]$")
_MOST_CHANGES = 3  # on calls in a row, after which a buffer counts as the model's state and not as a weight


class Backend:
    """For one model."""

    def __init__(self) -> None:
        self.graphs: list[_Graph] = []
        self.lowerings = 0
        self.lock = threading.RLock()
        self.snapshots, self.shared = Snapshots(), Shared()

    def __call__(self, captured: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        names = torch_private.input_names(captured)
        weights = {
            index
            for index, (name, input) in enumerate(zip(names, inputs, strict=True))
            if _OF_A_MODULE.search(name) and type(input) in PLAIN_TENSORS
        }

        def make(traced: Traced, _: GraphModule) -> _Graph:
            frozen = {index for index, source in enumerate(traced.sources) if source in weights}
            self.graphs.append(_Graph(self, traced, sorted(frozen - traced.written - traced.returned)))
            return self.graphs[-1]

        return compiled_by(captured, inputs, make)

    def forget_weights(self) -> None:
        """Also frees what was made from them. Dynamo keeps the graphs themselves for ever."""
        with self.lock:
            self.snapshots, self.shared = Snapshots(), Shared()
            for graph in self.graphs:
                graph.programs = {}

    def choices(self) -> list[str]:
        programs = [program for graph in self.graphs for program, _ in graph.programs.values()]
        return [layer.choice for program in programs for layer in program.layers if layer.choice]


class _Graph:
    """After a graph break, all layers of one class share a graph, so it has a program for each."""

    def __init__(self, backend: Backend, traced: Traced, frozen: list[int]) -> None:
        self._backend, self._traced, self._frozen = backend, traced, frozen
        self.programs: dict[tuple[int, ...], tuple[Program, list[int]]] = {}  # by the weights' addresses
        self._last_seen: dict[int, tuple[int, int]] = {}
        self._changes = 0

    def __call__(self, inputs: list[Any]) -> Any:
        program = self._current(inputs)
        if program is None:
            with self._backend.lock:
                program = self._current(inputs) or self._lower(inputs)
        else:
            self._changes = 0
        return program(inputs)

    def _current(self, inputs: list[Any]) -> Program | None:
        weights = list(map(inputs.__getitem__, self._frozen))
        known = self.programs.get(tuple(map(Tensor.data_ptr, weights)))
        return known[0] if known and known[1] == states(weights) else None

    def _lower(self, inputs: list[Any]) -> Program:
        backend = self._backend
        if not backend.snapshots.are_current():
            backend.forget_weights()
            self._release_state(inputs)
        weights = [inputs[index] for index in self._frozen]
        seen = states(weights)
        copies = {index: backend.snapshots.of(inputs[index]) for index in self._frozen}
        program = lower(self._traced.graph, self._traced.attributes, copies, backend.shared)
        self.programs[tuple(map(Tensor.data_ptr, weights))] = program, seen
        backend.lowerings += 1
        return program

    def _release_state(self, inputs: list[Any]) -> None:
        """A model that replaces a buffer on every call would otherwise be lowered on every call."""
        seen = {index: (inputs[index].data_ptr(), *states([inputs[index]])) for index in self._frozen}
        changed = {index for index, state in seen.items() if self._last_seen.get(index, state) != state}
        self._last_seen = seen  # type: ignore[assignment]
        is_state = not any(isinstance(inputs[index], nn.Parameter) for index in changed)
        self._changes = self._changes + 1 if is_state else 0
        if self._changes >= _MOST_CHANGES:
            self._frozen = [index for index in self._frozen if index not in changed]
