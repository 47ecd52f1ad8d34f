"""What is known of each value in a traced graph, as plain numbers.

Comparing the tracer's symbolic sizes would add conditions on the inputs that a graph accepts.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from convlab.ops.torch_private import traced_size

_KEY = "convlab"


class Value(NamedTuple):
    is_plain: bool  # a float32 tensor on the CPU
    shape: tuple[int | None, ...]  # in the traced call; None if it depends on the data
    is_fixed: tuple[bool, ...]  # for each dimension, whether it has that size in every call
    order: tuple[int, ...]  # of the dimensions in memory in eager torch, the outermost first

    def fixed(self, axis: int) -> int | None:
        return self.shape[axis] if self.is_fixed[axis] else None

    def has_shape_of(self, other: "Value") -> bool:
        """In every call. A size that is always 1 is broadcast over one that only happened to be 1."""
        return self.shape == other.shape and all(
            size != 1 or mine == theirs
            for size, mine, theirs in zip(self.shape, self.is_fixed, other.is_fixed, strict=True)
        )


def described(traced: Graph) -> Graph:
    """A copy in which `value_of` works, and that holds nothing of the tracer's."""
    graph = copied(traced)
    for node in graph.nodes:
        tensor = node.meta.get("val")
        node.meta = {}
        if isinstance(tensor, Tensor) and tensor.layout == torch.strided:
            strides = [traced_size(stride)[0] for stride in tensor.stride()]
            sizes = [traced_size(size) for size in tensor.shape]
            order = range(tensor.dim())
            node.meta[_KEY] = Value(
                tensor.dtype == torch.float32 and tensor.device.type == "cpu",
                tuple(size for size, _ in sizes),
                tuple(is_fixed for _, is_fixed in sizes),
                tuple(order if None in strides else sorted(order, key=lambda axis: -(strides[axis] or 0))),
            )
    return graph


def copied(graph: Graph) -> Graph:
    copy = Graph()
    copy.output(copy.graph_copy(graph, {}))
    return copy


def is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and _KEY in node.meta


def value_of(node: Node) -> Value:
    return node.meta[_KEY]


def is_plain(node: Any) -> bool:
    return is_tensor(node) and value_of(node).is_plain
