"""Takes the graph that Dynamo has captured to torch's elementary operators, with no writes in between."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from convlab.ops import torch_private
from convlab.ops.compiling.layouts import base_of
from convlab.ops.compiling.values import described

# The tracer would take torch's own interpolation apart into gathers, which are several times slower.
_library = torch.library.Library("convlab", "FRAGMENT")
_library.define(
    "interpolate(Tensor input, SymInt[]? size, float[]? scale_factor, str mode, bool? align_corners, "
    "bool? recompute_scale_factor, bool antialias) -> Tensor"
)
_library.impl("interpolate", F.interpolate, "CPU")
torch.library.register_fake("convlab::interpolate", F.interpolate, lib=_library)


class Traced(NamedTuple):
    graph: Graph
    attributes: dict[str, Any]  # what its `get_attr` nodes name
    sources: list[int | None]  # for each of its inputs, the position in the captured graph's
    written: set[int]  # the inputs that it changes
    returned: set[int]  # those that it returns a view of


def compiled_by(
    captured: GraphModule,
    inputs: list[Any],
    make: Callable[[Traced, GraphModule], Callable[[list[Any]], Any]],
) -> Callable[..., Any]:
    """`make` also gets the graph with its symbolic values. What it returns gets the inputs in one list."""
    for node in captured.graph.find_nodes(op="call_function", target=F.interpolate):
        node.target = _interpolation
    captured.recompile()
    return torch_private.functional_graph(captured, inputs, lambda module: make(_read(module), module))


def _read(module: GraphModule) -> Traced:
    graph = module.graph
    positions = {node: index for index, node in enumerate(graph.find_nodes(op="placeholder"))}

    def inputs_under(nodes: list[Node]) -> set[int]:
        return {positions[base] for base in map(base_of, nodes) if base in positions}

    return Traced(
        described(graph),
        {node.target: getattr(module, node.target) for node in graph.find_nodes(op="get_attr")},
        list(map(torch_private.position_in_captured_graph, positions)),
        inputs_under([node.args[0] for node in graph.nodes if torch_private.writes_input(node.target)]),
        inputs_under(graph.output_node().all_input_nodes),
    )


def _interpolation(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: Any = "nearest",
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
    antialias: Any = False,
) -> Tensor:
    """`F.interpolate`, through the operator where that can take the call."""
    size, scale_factor = (
        each if each is None or isinstance(each, list | tuple) else [each] * (input.dim() - 2)
        for each in (size, scale_factor)
    )
    fits = all(isinstance(each, int | torch.SymInt) for each in size or ())
    fits &= all(isinstance(each, int | float) for each in scale_factor or ())
    function = torch.ops.convlab.interpolate if fits and input.device.type == "cpu" else F.interpolate
    return function(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
