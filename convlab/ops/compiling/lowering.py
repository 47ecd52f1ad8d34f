"""Turns a traced graph of torch's operators, and the values of its weights, into a program."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from convlab.ops.compiling.fused import FusedLayer, Place
from convlab.ops.compiling.layer import FEWEST_CHANNELS_LAST
from convlab.ops.compiling.layouts import hide_layouts
from convlab.ops.compiling.matching import Constants, Match, for_each, match_layer
from convlab.ops.compiling.program import Program
from convlab.ops.compiling.shared import Shared
from convlab.ops.compiling.steps import POINTWISE, concatenate, max_pool, pointwise
from convlab.ops.compiling.values import copied, is_plain, value_of
from convlab.ops.torch_private import arguments_of, is_operator

aten = torch.ops.aten

_CHANNELS_IN_A_LINE = 16  # parts that shared cache lines would each have to fetch the other's
_MAX_POOLS = {aten.max_pool2d_with_indices.default: 2, aten.max_pool3d_with_indices.default: 3}


def lower(traced: Graph, attributes: dict[str, Any], weights: dict[int, Tensor], shared: Shared) -> Program:
    """`attributes` are what the graph's `get_attr` nodes name, and `weights` the inputs that never change."""
    graph = copied(traced)
    constants: Constants = {
        node: attributes[node.target]
        for node in graph.find_nodes(op="get_attr")
        if isinstance(attributes[node.target], Tensor)
    }
    workspace = _take_inputs(graph, weights, constants)
    with torch.no_grad():
        _fold_constants(graph, constants)
        changed = _fuse_layers(graph, workspace, constants, shared)
    for node in list(graph.nodes):
        changed |= _replace_operator(graph, node, workspace)
    for node, value in constants.items():
        if isinstance(value, Tensor):
            with graph.inserting_before(node):
                constant = graph.get_attr(f"constant_{node.name}")
            _replace(node, constant)
            attributes = attributes | {str(constant.target): value}
    graph.eliminate_dead_code()
    hide_layouts(graph, workspace, changed)
    graph.eliminate_dead_code()
    return Program(graph, attributes, shared)


def _replace(node: Node, other: Node) -> Node:
    other.meta = node.meta
    node.replace_all_uses_with(other)
    return other


def _take_inputs(graph: Graph, weights: dict[int, Tensor], constants: Constants) -> Node:
    """Makes the graph take a workspace and one list, and returns the former's node."""
    placeholders = graph.find_nodes(op="placeholder")
    with graph.inserting_before(next(iter(graph.nodes))):
        workspace, inputs = graph.placeholder("workspace"), graph.placeholder("inputs")
        for index, node in enumerate(placeholders):
            item = _replace(node, graph.call_function(operator.getitem, (inputs, index)))
            item.meta["is_input"] = True
            if index in weights:
                constants[item] = weights[index]
    for node in placeholders:
        graph.erase_node(node)
    return workspace


def _fold_constants(graph: Graph, constants: Constants) -> None:
    for node in graph.nodes:
        target: Any = node.target
        if is_operator(target):
            is_pure = target.namespace == "aten" and not node.is_impure()
        else:
            is_pure = target is operator.getitem
        if is_pure and all(source in constants for source in node.all_input_nodes):
            arguments, keywords = map_arg((node.args, node.kwargs), constants.__getitem__)
            if isinstance(value := target(*arguments, **keywords), Tensor | tuple | list):
                constants[node] = value


def _fuse_layers(graph: Graph, workspace: Node, constants: Constants, shared: Shared) -> set[Node]:
    """Replaces each layer and what it absorbs by one node, and returns these."""
    fused = set()
    for node in list(graph.nodes):
        if node in constants or not (match := match_layer(node, constants)):
            continue
        with graph.inserting_before(match.last):
            operands = [match.input, *_residual_of(graph, match)]
            layer = FusedLayer(match.layer, _place_of(match), shared)
            result = graph.call_function(layer, (workspace, *operands))
            result.meta = node.meta
            fused.add(result)
            for view in match.views:
                if view.target is not aten.clone.default:
                    result = graph.call_function(view.target, (result, *view.args[1:]))  # type: ignore[arg-type]
                    result.meta = view.meta
        _replace(match.last, result)
        _erase_unused(graph, match.last, up_to=node)
    return fused


def _erase_unused(graph: Graph, last: Node, up_to: Node) -> None:
    """Or a later layer would see the absorbed operations among the users of its result."""
    chain = [up_to]
    while chain[-1] is not last:
        chain += chain[-1].users
    for node in reversed(chain):
        graph.erase_node(node)


def _residual_of(graph: Graph, match: Match) -> list[Node]:
    order = list(match.residual_order)
    if match.residual is None or order == sorted(order):
        return [match.residual] if match.residual else []
    inverse = [order.index(axis) for axis in range(len(order))]
    return [graph.call_function(aten.permute.default, (match.residual, inverse))]


def _widths(node: Node) -> list[int] | None:
    """The channels of each part, if the node concatenates those of batches that suit channels-last."""
    if node.target is not aten.cat.default or not is_plain(node):
        return None
    (parts, axis), rank = arguments_of(node), len(value_of(node).shape)
    if not 3 <= rank <= 5 or axis % rank != 1:
        return None
    widths = [
        is_plain(part) and len(value_of(part).shape) == rank and value_of(part).fixed(1) for part in parts
    ]
    return widths if all(widths) and sum(widths) >= FEWEST_CHANNELS_LAST else None  # type: ignore[arg-type,return-value]


def _place_of(match: Match) -> Place | None:
    if match.views or match.residual is not None or match.layer.is_linear:
        return None
    for user in match.last.users:
        if (widths := _widths(user)) and all(width % _CHANNELS_IN_A_LINE == 0 for width in widths):
            index = arguments_of(user)[0].index(match.last)
            return Place(user.name, sum(widths[:index]), sum(widths))
    return None


def _replace_operator(graph: Graph, node: Node, workspace: Node) -> set[Node]:
    """By a faster one, or one that takes any layout. Returns the new node if it has a layout of its own."""
    users = list(node.users)
    gives_first_only = [(user.target, user.args[1:]) for user in users] == [(operator.getitem, (0,))]
    with graph.inserting_before(node):
        if _widths(node) and _is_beside_a_layer(node):
            return {_replace(node, graph.call_function(concatenate, (workspace, node.args[0], node.name)))}
        if name := _pointwise_name(node):
            return {_replace(node, graph.call_function(pointwise, (workspace, name, *node.args)))}
        if node.target is aten.convolution.default and is_plain(node):  # its weights vary
            ours = graph.call_function(torch.ops.convlab.convolution.default, (*arguments_of(node), "auto"))
            return {_replace(node, ours)}
        if node.target is aten.native_group_norm.default and gives_first_only:
            input, weight, bias, *_, groups, epsilon = arguments_of(node)
            _replace(
                users[0], graph.call_function(aten.group_norm.default, (input, groups, weight, bias, epsilon))
            )
        elif node.target in _MAX_POOLS and gives_first_only and len(node.all_input_nodes) == 1:
            (input, kernel, stride, padding, dilation, ceils), dims = (
                arguments_of(node),
                _MAX_POOLS[node.target],
            )
            if is_plain(input) and len(value_of(input).shape) == dims + 2:
                window = [for_each(each, dims) for each in (kernel, stride or kernel, padding, dilation)]
                return {_replace(users[0], graph.call_function(max_pool, (workspace, input, *window, ceils)))}
    return set()


def _pointwise_name(node: Node) -> str | None:
    """If it works on a layer's result, in float32 and with no change of shape."""
    target: Any = node.target
    name = target.name().removeprefix("aten::").partition(".")[0] if is_operator(target) else None
    first: Any = node.args[0] if name in POINTWISE and not node.kwargs and is_plain(node) else None
    if not is_plain(first) or not value_of(first).has_shape_of(value_of(node)):
        return None
    return name if isinstance(first.target, FusedLayer) or first.target is pointwise else None


def _is_beside_a_layer(node: Node) -> bool:
    """Elsewhere, as among a transformer's tokens, the second dimension is not the channels."""
    neighbours = [*node.all_input_nodes, *node.users]
    return any(isinstance(other.target, FusedLayer) or other.target is concatenate for other in neighbours)
