"""A program as plain data, which `torch.load` reads without unpickling any class."""

import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from convlab.ops.arguments import Window
from convlab.ops.compiling.fused import FusedLayer, Place
from convlab.ops.compiling.layer import Layer
from convlab.ops.compiling.program import Program
from convlab.ops.compiling.shared import Shared
from convlab.ops.compiling.steps import STEPS
from convlab.ops.compiling.structure import NotPlain
from convlab.ops.epilogue import Epilogue
from convlab.ops.torch_private import is_operator

# Besides our own steps, a graph calls these on sizes.
_MODULES = {"operator": operator, "math": math, "torch": torch}
_FUNCTIONS = {
    **{f"convlab.{step.__name__}": step for step in STEPS},
    **{
        f"{prefix}.{name}": function
        for prefix, module in _MODULES.items()
        for name, function in vars(module).items()
        if callable(function)
        and not name.startswith("_")
        and (module is not torch or name.startswith("sym_"))
    },
    "round": round,
}
_NAMES = {function: name for name, function in _FUNCTIONS.items()}


def encode(program: Program) -> dict[str, Any]:
    nodes = []
    for node in program.graph.nodes:
        arguments, keywords = _encode_argument(node.args), _encode_argument(list(node.kwargs.values()))
        nodes.append((node.op, node.name, _encode_target(node), arguments, list(node.kwargs), keywords))
    constants = {name: constant.detach().clone() for name, constant in program.constants.items()}
    return {"nodes": nodes, "constants": constants}


def decode(data: dict[str, Any], shared: Shared) -> Program:
    graph, nodes = Graph(), dict[str, Node]()
    for kind, name, target, arguments, keys, keywords in data["nodes"]:
        function = _decode_target(target, shared) if kind == "call_function" else target
        keywords = dict(zip(keys, _decode_argument(keywords, nodes), strict=True))
        nodes[name] = graph.create_node(kind, function, _decode_argument(arguments, nodes), keywords, name)
    return Program(graph, data["constants"], shared)


def _encode_target(node: Node) -> Any:
    target: Any = node.target
    if isinstance(target, FusedLayer):
        layer = target.layer
        fields = layer._asdict() | {"window": tuple(layer.window), "epilogue": tuple(layer.epilogue)}
        return {"layer": fields, "place": target.place and tuple(target.place)}
    if is_operator(target) and target.namespace in ("aten", "prims", "convlab"):
        return {"operator": str(target)}
    if node.op != "call_function":
        return target
    if target not in _NAMES:
        raise NotPlain(f"it calls {target}, which is not one of torch's own operators")
    return {"function": _NAMES[target]}


def _decode_target(data: dict[str, Any], shared: Shared) -> Any:
    if "layer" in data:
        layer = Layer(**data["layer"])
        layer = layer._replace(window=Window(*layer.window), epilogue=Epilogue(*layer.epilogue))
        return FusedLayer(layer, data["place"] and Place(*data["place"]), shared)
    return (
        operator.attrgetter(data["operator"])(torch.ops)
        if "operator" in data
        else _FUNCTIONS[data["function"]]
    )


def _encode_argument(value: Any) -> Any:
    if isinstance(value, Node):
        return {"node": value.name}
    if isinstance(value, torch.memory_format | torch.layout):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, tuple | list):
        items = [_encode_argument(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def _decode_argument(value: Any, nodes: dict[str, Node]) -> Any:
    if isinstance(value, dict):
        return nodes[value["node"]] if "node" in value else getattr(torch, value["torch"])
    if isinstance(value, tuple | list):
        return type(value)(_decode_argument(item, nodes) for item in value)
    return value
