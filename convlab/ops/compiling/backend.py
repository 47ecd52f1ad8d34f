"""What torch.compile calls with each graph. Inductor freezes it, we take the layers, and it does the rest."""

import contextlib
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from tqdm import tqdm

from convlab.ops import torch_private
from convlab.ops.arguments import Task
from convlab.ops.compiling.concatenation import concatenation_of, writing_into
from convlab.ops.compiling.layer import strides_for
from convlab.ops.compiling.matching import (
    ACTIVATIONS,
    Match,
    layer_nodes,
    match_layer,
    redo_in_graph,
    undo_in_graph,
)
from convlab.ops.compiling.onednn import OneDnnPlan
from convlab.ops.compiling.placeholders import CONCATENATION, LAYER
from convlab.ops.compiling.tuning import LayerPlan, Tuner
from convlab.ops.compiling.workspace import Call, Workspaces

_SETTINGS = {
    "layout_optimization": False,
    "size_asserts": False,
    "alignment_asserts": False,
    "allow_buffer_reuse": False,  # the workspace does that, for tensors of any size
    # Inductor's code must be one Python function, in which the plans can be called.
    "cpp_wrapper": False,
    "graph_partition": False,
}


class Backend:
    def __init__(self) -> None:
        self.choices: list[str] = []
        self._graphs: list[Call] = []

    def release(self) -> None:
        """Frees the prepared weights and the workspaces. Torch keeps what it has compiled for ever."""
        self._graphs.clear()

    def __call__(self, graph: GraphModule, inputs: list[Any]) -> Any:
        with tqdm(desc="convlab: freezing", unit="layer", disable=None, leave=False) as progress:
            tensors = [item for item in (*inputs, *graph.parameters()) if isinstance(item, Tensor)]
            if not _is_for_our_plans(tensors):
                return _compile_with_inductor_alone(graph, inputs, tensors)
            settings = _SETTINGS | {"cpp.threads": torch.get_num_threads()}
            finish = functools.partial(self._finish, progress)
            decompositions = _decompositions(ACTIVATIONS)
            with torch_private.without_weight_packing():  # the layers must reach us as they are
                return torch_private.compile_graph(graph, inputs, decompositions, settings, finish)

    def _finish(self, progress: tqdm, frozen: GraphModule, inputs: list[Any], **keywords: Any) -> Any:
        torch_private.pin_visible_layouts(frozen)
        plans = self._take_layers(frozen, inputs, progress)
        progress.set_description("convlab: compiling the rest")
        torch_private.decompose(frozen, inputs, ACTIVATIONS)
        has_fixed_course = torch_private.has_fixed_course(frozen)
        with_names = torch_private.compile_frozen_graph(frozen, inputs, keywords)
        if has_fixed_course:
            call: Call = Workspaces(
                lambda allocator: with_names(plans | {torch_private.ALLOCATOR: allocator})
            )
        else:
            call = with_names(plans)
        self._graphs.append(call)
        return weakref.proxy(call)

    def _take_layers(self, frozen: GraphModule, inputs: list[Any], progress: tqdm) -> dict[str, Any]:
        """Replaces each layer and what it absorbs by one node, and returns the plans that these name."""
        nodes, plans = layer_nodes(frozen.graph), dict[str, LayerPlan]()
        if not nodes:
            return plans
        progress.set_description("convlab: choosing kernels")
        progress.reset(total=len(nodes))
        tuner = Tuner(sum(tensor.nbytes for tensor in (*frozen.parameters(), *frozen.buffers())))
        concatenations: set[Node] = set()
        for node in nodes:
            with torch_private.real_tensors():
                match = match_layer(node)
                plan = match and _plan_for(match, tuner, concatenations)
            if match and plan:
                name = f"convlab_layer_{len(plans)}"
                plans[name] = plan
                _replace(match, plan.task, name, allocates=isinstance(plan, OneDnnPlan))
            self.choices.append(plan.name if plan else "torch")
            progress.update()
        for node in concatenations:
            node.target, node.args = CONCATENATION, node.args[:1]
        frozen.graph.eliminate_dead_code()
        _drop_unused_constants(frozen)
        return plans


def _plan_for(match: Match, tuner: Tuner, concatenations: set[Node]) -> LayerPlan | None:
    """If the plan writes into a concatenation, that joins the set."""
    task = match.layer.task()
    plan = task and tuner.choose(match.layer, task)
    if plan is None or isinstance(plan, OneDnnPlan) or not (concatenation := concatenation_of(match)):
        return plan
    if wider := writing_into(concatenation, match, plan):
        concatenations.add(concatenation)
    return wider or plan


def _is_for_our_plans(tensors: list[Tensor]) -> bool:
    """Other dtypes and devices are better off with Inductor's own layouts and packed weights."""
    in_float32 = any(tensor.dtype == torch.float32 and tensor.is_cpu for tensor in tensors)
    return in_float32 and not torch.is_autocast_enabled("cpu")


def _compile_with_inductor_alone(graph: GraphModule, inputs: list[Any], tensors: list[Tensor]) -> Any:
    # Freezing hands a convolution's weights to oneDNN even in double precision, which oneDNN refuses.
    in_double = any(tensor.dtype in (torch.float64, torch.complex128) for tensor in tensors)
    with torch_private.without_weight_packing() if in_double else contextlib.nullcontext():
        return torch_private.compile_graph(graph, inputs, _decompositions(()), {})


def _decompositions(kept_whole: Sequence[Any]) -> dict[Any, Any]:
    table = {key: rule for key, rule in torch_private.decompositions().items() if key not in kept_whole}
    return table | {torch.ops.aten.convolution.default: _hide_if_transposed}


def _hide_if_transposed(*arguments: Any) -> Any:
    """Freezing would fold a BatchNorm into the input channels of a transposed layer, where it has as many
    of them as of output channels. It does not know the convolution by this other name."""
    transposed = arguments[6]
    return torch_private.CONVOLUTION(*arguments, False, False, True, True) if transposed else NotImplemented


def _replace(match: Match, task: Task, name: str, allocates: bool) -> None:
    graph = match.last.graph
    with graph.inserting_before(match.last):
        operands = [undo_in_graph(graph, match.input, match.input_views)]
        layouts = [*strides_for(match.layer.input_shape), *task.strides]
        if match.residual is not None:
            operands.append(undo_in_graph(graph, match.residual, match.residual_views))
            layouts += task.strides
        arguments = (operands, layouts, list(task.shape), name, allocates)
        layer = graph.call_function(LAYER, arguments)
        result = redo_in_graph(graph, layer, match.views)
    result.meta["val"] = match.last.meta["val"]  # for the layers that follow, until the shapes are renewed
    match.last.replace_all_uses_with(result)


def _drop_unused_constants(frozen: GraphModule) -> None:
    used = {node.target for node in frozen.graph.find_nodes(op="get_attr")}
    for name, _ in [*frozen.named_parameters(recurse=False), *frozen.named_buffers(recurse=False)]:
        if name not in used:
            delattr(frozen, name)
