"""Our layers choose their own layouts, and write into the workspace. This hides both from the rest."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from convlab.ops.compiling.fused import FusedLayer
from convlab.ops.compiling.steps import STEPS, laid_out
from convlab.ops.compiling.values import is_tensor, value_of
from convlab.ops.torch_private import UNSAFE_VIEW, is_operator

aten = torch.ops.aten

# Besides views, reductions and pointwise operators, these take any strides. The rest may rely on the traced
# ones: attention, for one, reads its last dimension as if it were dense.
_TAKE_ANY_LAYOUT = (
    *("cat", "stack", "clone", "copy", "_to_copy", "_unsafe_view", "index", "flip", "roll", "repeat", "glu"),
    *("mm", "bmm", "addmm", "convolution", "interpolate", "upsample", "pixel_", "_softmax", "_log_softmax"),
    *("native_layer_norm", "_native_batch_norm", "group_norm", "_prelu", "hardswish", "mean", "sum"),
    *("constant_pad", "reflection_pad", "replication_pad", "max_pool", "avg_pool", "_adaptive_avg_pool"),
    *("sym_size", "sym_numel"),
)
_READ_MEMORY = ("as_strided", "view_as_complex", "sym_stride", "sym_storage_offset")


def hide_layouts(graph: Graph, workspace: Node, changed: set[Node]) -> None:
    """`changed` are the nodes whose layout may differ from the traced one, and grows by their descendants."""
    for node in graph.nodes:
        if node.op == "call_function" and not changed.isdisjoint(node.all_input_nodes):
            changed.add(node)
    restored: set[Node] = set()
    for node in list(graph.nodes):
        for source in filter(is_tensor, node.all_input_nodes):
            if node.op == "output" or _reads_memory(node):
                base = base_of(source)
                if (base in changed or base.op == "get_attr") and is_tensor(base) and base not in restored:
                    restored.add(_restore(graph, base, workspace))
            elif source in changed and not _takes_any_layout(node):
                with graph.inserting_before(node):
                    dense = graph.call_function(laid_out, (None, source, value_of(source).order))
                node.replace_input_with(source, dense)
    for node in list(graph.nodes):
        if node.target in (aten.view.default, UNSAFE_VIEW):
            node.target = aten.reshape.default
        elif node.target is aten.clone.default and _is_needless_copy(node):
            node.replace_all_uses_with(node.all_input_nodes[0])


def base_of(node: Node) -> Node:
    """The tensor that a node is a view of, or else the node."""
    source = node.all_input_nodes[0] if node.target is operator.getitem else node
    return base_of(source.args[0]) if getattr(source.target, "is_view", False) else node  # type: ignore[arg-type]


def _restore(graph: Graph, base: Node, workspace: Node) -> Node:
    """Gives it the traced layout and memory of its own, so that all its views get the traced strides too."""
    with graph.inserting_after(base):
        if base.op == "get_attr":
            restored = graph.call_function(aten.clone.default, (base,))
        else:
            restored = graph.call_function(laid_out, (workspace, base, value_of(base).order))
    restored.meta = base.meta
    base.replace_all_uses_with(restored, lambda user: user is not restored)
    if isinstance(base.target, FusedLayer) and base.target.place is None:
        base.update_arg(0, None)  # it can as well write to new memory at once
    return restored


def _name(target: Any) -> str:
    return target.name().partition("::")[2] if is_operator(target) else ""


def _reads_memory(node: Node) -> bool:
    return _name(node.target).startswith(_READ_MEMORY) or node.target is aten.view.dtype


def _takes_any_layout(node: Node) -> bool:
    target: Any = node.target
    if not is_operator(target):
        return isinstance(target, FusedLayer) or target in STEPS
    is_elementary = target.is_view or not {torch.Tag.pointwise, torch.Tag.reduction}.isdisjoint(target.tags)
    is_known = target.namespace in ("aten", "convlab") and _name(target).startswith(_TAKE_ANY_LAYOUT)
    return is_elementary or is_known


def _is_needless_copy(node: Node) -> bool:
    """Nothing writes to an intermediate tensor, and a reshape copies by itself where it must."""
    base = base_of(node.all_input_nodes[0])
    is_intermediate = base.op == "call_function" and not base.meta.get("is_input")
    return is_intermediate and all(user.target in (aten.view.default, UNSAFE_VIEW) for user in node.users)
