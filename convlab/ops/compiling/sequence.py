"""Runs consecutive layers by one call, as Python's work between them would slow a small model down."""

import ctypes
from ctypes import c_int64, c_void_p
from typing import Any, NamedTuple

import torch
from torch import Tensor, get_num_threads
from torch.fx import Graph, Node

from convlab.ops import library
from convlab.ops.compiling import bands
from convlab.ops.compiling.fused import FusedLayer, Sized
from convlab.ops.compiling.per_size import PerSize
from convlab.ops.compiling.shared import Shared
from convlab.ops.compiling.values import copied
from convlab.ops.compiling.workspace import Workspace
from convlab.ops.machine import machine_with

_NOTHING, _INPUT, _OUTPUT, _FIRST_BUFFER = range(4)  # places in the list of tensors that a call passes


class Link(NamedTuple):
    """A layer and the values that it reads. Value 0 is the sequence's input, and value n its nth result."""

    layer: FusedLayer
    reads: tuple[int, ...]  # its input, and perhaps a residual


class _Stage(ctypes.Structure):
    """A link, as csrc/bindings/ops_main.cpp reads it."""

    _fields_ = (
        ("program", c_void_p),
        *((name, c_int64) for name in ("input", "residual", "output", "joins_next")),
    )


class _Schedule(NamedTuple):
    stages: Any
    buffers: list[int]  # how many numbers each holds
    results: list[Sized]  # their plans are what the stages point to


class LayerSequence:
    __name__ = "layers"  # in a graph's code

    def __init__(self, links: list[Link], shared: Shared) -> None:
        self._links = links
        self._last_reader = {value: index for index, link in enumerate(links) for value in link.reads}
        self._schedules = PerSize[_Schedule | None](shared.lock)

    def __call__(self, workspace: Workspace, input: Tensor) -> Tensor:
        schedule = self._schedules.of(input, self._schedule)
        if schedule is None:
            return self._one_by_one(workspace, input)
        stages, sizes, results = schedule
        buffers = [workspace.take((numbers,), (1,), numbers) for numbers in sizes]
        output = workspace.take(results[-1].shape, results[-1].strides, results[-1].numbers)
        tensors = (c_void_p * (_FIRST_BUFFER + len(sizes)))(
            None, *map(Tensor.data_ptr, (input, output, *buffers))
        )
        run = library.function("convlab_run_stages", c_void_p, c_int64, c_void_p)
        library.check(run(stages, len(stages), tensors))
        return output

    def _one_by_one(self, workspace: Workspace, input: Tensor) -> Tensor:
        values = {0: input}
        for index, (layer, reads) in enumerate(self._links):
            values[index + 1] = layer(workspace, *(values[value] for value in reads))
            for value in {value for value in reads if self._last_reader[value] == index}:
                del values[value]  # which frees its buffer
        return values[len(self._links)]

    def _plan(self, input: Tensor) -> list[Sized] | None:
        """None if some layer needs torch at this size: to compute it, fill its gaps or copy its residual."""
        values, results = [input], []
        for layer, (source, *residuals) in self._links:
            sized = layer.sized(values[source])
            layouts = {(values[each].shape, values[each].stride()) for each in residuals}
            if sized.plan is None or sized.plan.has_gaps or layouts - {(sized.shape, sized.strides)}:
                return None
            results.append(sized)
            values.append(torch.empty_strided(sized.shape, sized.strides, dtype=torch.float32, device="meta"))
        return results

    def _schedule(self, input: Tensor) -> _Schedule | None:
        if (results := self._plan(input)) is None:
            return None
        plans = [sized.plan for sized in results if sized.plan]
        only_feeds_next = [
            self._last_reader.get(value) == value and link.reads[0] == value and value not in link.reads[1:]
            for value, link in enumerate(self._links[1:], 1)
        ]
        joins = bands.joins(plans, only_feeds_next, machine_with(get_num_threads()))
        places, buffers = self._place_values(results, joins)
        stages = (_Stage * len(plans))()
        for index, (link, plan) in enumerate(zip(self._links, plans, strict=True)):
            source, residual, *_ = *(places[value] for value in link.reads), _NOTHING
            stages[index] = _Stage(plan.prepare(), source, residual, places[index + 1], joins[index])
        return _Schedule(stages, buffers, results)

    def _place_values(self, results: list[Sized], joins: list[bool]) -> tuple[list[int], list[int]]:
        """Each value's place, and the buffers' sizes. The buffer that was read last is written next."""
        places, buffers, free, read = [_INPUT], list[int](), list[int](), list[int]()
        for index, (link, sized) in enumerate(zip(self._links[:-1], results, strict=False)):
            done = {value for value in link.reads if self._last_reader[value] == index}
            read += [places[value] for value in sorted(done) if places[value] >= _FIRST_BUFFER]
            if joins[index]:  # the first of the joined layers still reads while the last one writes
                places.append(_NOTHING)
                continue
            if not free:
                free.append(_FIRST_BUFFER + len(buffers))
                buffers.append(0)
            places.append(free.pop())
            buffers[places[-1] - _FIRST_BUFFER] = max(buffers[places[-1] - _FIRST_BUFFER], sized.numbers)
            free, read = free + read, []
        return [*places, _OUTPUT], buffers


def with_sequences(graph: Graph, shared: Shared) -> Graph:
    """A copy in which each run of layers that has one input and one result is a single node."""
    graph = copied(graph)
    nodes, start = list(graph.nodes), 0
    while start < len(nodes):
        run = _longest_run(nodes[start:])
        start += max(len(run), 1)
        if len(run) < 2:
            continue
        values = [run[0].args[1], *run]
        links = [Link(node.target, tuple(map(values.index, node.args[1:]))) for node in run]  # type: ignore[arg-type]
        with graph.inserting_before(run[0]):
            run[-1].replace_all_uses_with(graph.call_function(LayerSequence(links, shared), run[0].args[:2]))
        for node in reversed(run):
            graph.erase_node(node)
    return graph


def _longest_run(nodes: list[Node]) -> list[Node]:
    """From the first node on."""
    run: list[Node] = []
    length, readers = 0, set[Node]()
    for node in nodes:
        is_layer = isinstance(node.target, FusedLayer) and node.target.place is None
        if not is_layer or node.args[0] is None or not set(node.args[1:]) <= {nodes[0].args[1], *run}:
            break
        run.append(node)
        readers.discard(node)
        if not readers:  # no later node needs a result from before this one
            length = len(run)
        readers |= set(node.users)
    return run[:length]
