"""Runs a layer at any size. Each size gets a plan by estimate, and the sizes share prepared weights."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, get_num_threads

from convlab.ops.arguments import Task
from convlab.ops.compiling.layer import Layer, with_result_strides
from convlab.ops.compiling.per_size import PerSize
from convlab.ops.compiling.shared import Shared
from convlab.ops.compiling.workspace import Workspace
from convlab.ops.frozen import FrozenPlan, frozen_plans
from convlab.ops.machine import machine_with
from convlab.ops.tensors import dense_strides
from convlab.ops.torch_cost import torch_bill

_TORCH_HANDICAP = 2  # torch's estimate has neither the epilogue nor the changes of layout around the layer


class Place(NamedTuple):
    """Where a layer's result belongs in a concatenation of channels."""

    concatenation: str
    first: int
    channels: int  # of the whole


class Sized(NamedTuple):
    plan: FrozenPlan | None  # torch's if there is none
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    numbers: int = 0
    whole: tuple[int, ...] = ()  # the concatenation's shape, if the plan writes into it


class FusedLayer:
    __name__ = "layer"  # in a graph's code

    def __init__(self, layer: Layer, place: Place | None, shared: Shared) -> None:
        self._weights, self._shared = shared.weights(layer.weight), shared
        self.layer, self.place = layer._replace(weight=self._weights.tensor), place
        self.choice = ""  # for the size that was planned last
        self._sizes = PerSize[Sized](shared.lock)

    def __call__(self, workspace: Workspace | None, input: Tensor, residual: Tensor | None = None) -> Tensor:
        """Without a workspace, the result has memory of its own."""
        plan, shape, strides, numbers, whole = self.sized(input)
        if plan is None:
            return self.layer.by_torch(input, residual)
        if residual is not None:
            if residual.shape != shape:
                residual = residual.reshape(shape)
            if residual.stride() != strides:
                residual = _result(workspace, shape, strides, numbers).copy_(residual)
        if whole:
            return plan(input, None, self._part_of(workspace, whole, strides, numbers))
        return plan(input, residual, _result(workspace, shape, strides, numbers))

    def sized(self, input: Tensor) -> Sized:
        return self._sizes.of(input, self._choose)

    def _part_of(self, workspace: Any, shape: tuple[int, ...], strides: Any, numbers: int) -> Tensor:
        assert self.place is not None
        whole = workspace.concatenations.get(self.place.concatenation)
        if whole is None or whole.shape != shape:
            whole = workspace.take(shape, strides, numbers)
            workspace.concatenations[self.place.concatenation] = whole
        return whole.narrow(1, self.place.first, self.layer.channels)

    def _choose(self, input: Tensor) -> Sized:
        sized = self._plan(self.layer.task(input))
        self.choice = sized.plan.name if sized.plan else "torch"
        return sized

    def _plan(self, task: Task | None) -> Sized:
        if task is None:
            return Sized(None)
        sized = self._into_concatenation(task) or self._alone(task)
        if sized.plan is None:
            return sized
        if _TORCH_HANDICAP * torch_bill(task, machine_with(get_num_threads())).seconds() < sized.plan.seconds:
            return Sized(None)
        if self._weights.prepared:
            self._shared.spare_bytes -= sized.plan.bytes_to_prepare()
        sized.plan.prepare()
        return sized

    def _alone(self, task: Task) -> Sized:
        shape, strides = task.shape, task.strides
        if self.layer.is_linear:
            shape, strides = (shape[2], shape[1]), (shape[1], 1)
        return Sized(self._cheapest(task), shape, strides, math.prod(shape))

    def _into_concatenation(self, task: Task) -> Sized | None:
        """Only for kernels that make no pass over the whole result."""
        if self.place is None:
            return None
        whole = (task.shape[0], self.place.channels, *task.shape[2:])
        strides = dense_strides(whole, channels_last=True)
        plan = self._cheapest(with_result_strides(task, strides))
        return Sized(plan, task.shape, strides, math.prod(whole), whole) if plan and plan.fuses else None

    def _cheapest(self, task: Task) -> FrozenPlan | None:
        return min(self._affordable(task), key=lambda plan: plan.seconds, default=None)

    def _affordable(self, task: Task) -> Iterator[FrozenPlan]:
        frozen = (task, self._weights, self.layer.bias, self.layer.epilogue)
        spare = self._shared.spare_bytes if self._weights.prepared else math.inf
        plans = frozen_plans(*frozen)
        yield from (plan for plan in plans if plan.bytes_to_prepare() <= spare)
        if plans and plans[0].bytes_to_prepare() > spare:
            yield from frozen_plans(*frozen, prepares=False)


def _result(workspace: Workspace | None, shape: Any, strides: Any, numbers: int) -> Tensor:
    if workspace is None:
        return torch.empty_strided(shape, strides, dtype=torch.float32, device="cpu")
    return workspace.take(shape, strides, numbers)
