"""Finds the convolutions and linear layers of a frozen graph, and the operations that each can absorb."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node

from convlab.ops.arguments import Window
from convlab.ops.compiling.layer import Layer
from convlab.ops.epilogue import Epilogue
from convlab.ops.torch_private import CONVOLUTION

aten = torch.ops.aten

_PLAIN_ACTIVATIONS: dict[Any, dict[str, Any]] = {
    aten.relu.default: {"activation": "clamp", "low": 0.0, "high": math.inf},
    aten.hardswish.default: {"activation": "hardswish"},
    aten.silu.default: {"activation": "silu"},
    aten.sigmoid.default: {"activation": "sigmoid"},
}
_CLAMPS = (aten.hardtanh.default, aten.clamp.default, aten.clamp_min.default, aten.clamp_max.default)
# Inductor would take these apart before we could recognise them.
ACTIVATIONS = (*_PLAIN_ACTIVATIONS, *_CLAMPS, aten.leaky_relu.default, aten.gelu.default)

_RESHAPES = (
    aten.reshape.default,
    aten.view.default,
    aten.unsqueeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.clone.default,
)
_ARITHMETIC = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)


class View(NamedTuple):
    """A permutation or a reshaping, with the argument that does it and the one that undoes it."""

    operator: Any
    forward: list[int]
    backward: list[int]


class Match(NamedTuple):
    """`last` equals the layer's result, seen through `views`."""

    layer: Layer
    input: Node
    last: Node
    input_views: tuple[View, ...] = ()  # undone, they give the layer's input
    views: tuple[View, ...] = ()
    residual: Node | None = None
    residual_views: tuple[View, ...] = ()  # undone, they give the residual the result's shape


def layer_nodes(graph: Graph) -> list[Node]:
    targets = (aten.convolution.default, CONVOLUTION, aten.addmm.default, aten.mm.default)
    return [node for node in graph.nodes if node.target in targets]


def match_layer(node: Node) -> Match | None:
    """The longest chain from one of `layer_nodes` that a single plan can do. Needs real tensors."""
    if not is_plain(node):
        return None
    match = _linear(node) if node.target in (aten.addmm.default, aten.mm.default) else _convolution(node)
    if match is None or not is_plain(match.input) or match.layer.task() is None:
        return None
    ahead = match  # it may have passed views that no absorbed operation follows
    for user in _sole_users(node):
        if not is_plain(user) or user.meta["val"].numel() != node.meta["val"].numel():
            break
        if view := _view(user):
            ahead = ahead._replace(last=user, views=(*ahead.views, view))
        elif longer := _activation(ahead, user) or _per_channel(ahead, user) or _residual(ahead, user):
            match = ahead = longer._replace(last=user)
        else:
            break
    return match


def undo_in_graph(graph: Graph, node: Node, views: tuple[View, ...]) -> Node:
    for view in reversed(views):
        node = graph.call_function(view.operator, (node, view.backward))
    return node


def redo_in_graph(graph: Graph, node: Node, views: tuple[View, ...]) -> Node:
    for view in views:
        node = graph.call_function(view.operator, (node, view.forward))
    return node


def _convolution(node: Node) -> Match | None:
    input, weight, bias, stride, padding, dilation, transposed, extra, groups = _arguments(node)[:9]
    if not _is_constant(weight) or not (bias is None or _is_constant(bias)):
        return None
    dims = len(shape_of(weight)) - 2
    settings = (stride, padding, dilation, extra if transposed else [0])
    stride, padding, dilation, extra = (
        tuple([*each] * dims if len(each) == 1 else each) for each in settings
    )
    window = Window(stride, padding, dilation, extra, groups)
    layer = Layer(shape_of(input), _value(weight), bias and _value(bias), window, transposed, Epilogue())
    return _without_padding(Match(layer, input, node))


def _without_padding(match: Match) -> Match:
    """Takes over a padding with zeros before the layer, which would copy the whole input."""
    layer, window = match.layer, match.layer.window
    if match.input.target is not aten.constant_pad_nd.default or layer.transposed:
        return match
    input, widths, value = _arguments(match.input)
    dims = layer.weight.dim() - 2
    if value != 0 or not is_plain(input) or len(widths) > 2 * dims:
        return match
    widths = [*widths, *[0] * (2 * dims - len(widths))]  # a pair for each dimension, from the last
    ends = list(zip(widths[-2::-2], widths[::-2], strict=True))
    if not all(type(near) is type(far) is int and 0 <= near <= far for near, far in ends):
        return match
    window = window._replace(
        padding=tuple(own + near for own, (near, _) in zip(window.padding, ends, strict=True)),
        extra=tuple(far - near for near, far in ends),
    )
    return match._replace(layer=layer._replace(input_shape=shape_of(input), window=window), input=input)


def _linear(node: Node) -> Match | None:
    """A pointwise convolution of one signal, whose samples are the rows."""
    *bias, input, weight = _arguments(node)[: len(node.args)]
    if node.kwargs or not all(map(_is_constant, (weight, *bias))):
        return None
    (rows, inputs), outputs = shape_of(input), shape_of(node)[1]
    if bias and shape_of(bias[0]) not in ((outputs,), (1, outputs)):
        return None
    layer = Layer(
        (1, inputs, rows),
        _value(weight).t().unsqueeze(2).contiguous(),
        _value(bias[0]).flatten() if bias else None,
        Window((1,), (0,), (1,), (0,), 1),
        False,
        Epilogue(),
    )

    def as_matrix(columns: int) -> tuple[View, ...]:
        return _permutation([0, 2, 1]), View(aten.reshape.default, [rows, columns], [1, rows, columns])

    return Match(layer, input, node, as_matrix(inputs), as_matrix(outputs))


def _sole_users(node: Node) -> Iterator[Node]:
    while len(node.users) == 1:
        (node,) = node.users
        yield node


def _view(node: Node) -> View | None:
    if node.target is aten.permute.default:
        return _permutation(_arguments(node)[1])
    if node.target in _RESHAPES:
        return View(aten.reshape.default, list(shape_of(node)), list(shape_of(_arguments(node)[0])))
    return None


def _permutation(order: list[int]) -> View:
    order = [axis % len(order) for axis in order]
    return View(aten.permute.default, order, [order.index(axis) for axis in range(len(order))])


def _activation(match: Match, node: Node) -> Match | None:
    epilogue = match.layer.epilogue
    if node.target not in ACTIVATIONS or epilogue.activation != "none" or len(node.all_input_nodes) > 1:
        return None
    settings = _arguments(node)[1:]
    fields: dict[str, Any]
    if node.target is aten.gelu.default:
        fields = {"activation": "gelu_tanh" if settings == ["tanh"] else "gelu"}
    elif node.target is aten.leaky_relu.default:
        fields = {"activation": "leaky_relu", "low": float(settings[0])}
    elif node.target in _CLAMPS:
        low, high = [None, *settings] if node.target is aten.clamp_max.default else [*settings, None][:2]
        low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
        if not low <= high:
            return None
        fields = {"activation": "clamp", "low": low, "high": high}
    else:
        fields = _PLAIN_ACTIVATIONS[node.target]
    return match._replace(layer=match.layer._replace(epilogue=epilogue._replace(**fields)))


def _per_channel(match: Match, node: Node) -> Match | None:
    """Folds a constant factor or term into the weights and the bias."""
    layer = match.layer
    if layer.epilogue != Epilogue() or (other := _other_operand(match, node)) is None:
        return None
    if isinstance(other, Node) and not _is_constant(other):
        return None
    constant = _value(other) if isinstance(other, Node) else torch.tensor(other, dtype=torch.float32)
    constant = constant.expand(shape_of(node))
    for view in reversed(match.views):
        constant = view.operator(constant, view.backward)
    rows = constant.movedim(1, -1)
    values = rows[(0,) * (rows.dim() - 1)]
    if not torch.equal(rows, values.expand_as(rows)):
        return None
    bias = torch.zeros_like(values) if layer.bias is None else layer.bias
    bias, weight = node.target(bias, values), layer.weight  # type: ignore[operator]
    if node.target in (aten.mul.Tensor, aten.div.Tensor):
        grouped = weight.unflatten(0, (layer.window.groups, -1))
        channels = (1, -1) if layer.transposed else (-1, 1)
        factors = values.reshape(layer.window.groups, *channels, *[1] * (weight.dim() - 2))
        weight = node.target(grouped, factors).flatten(0, 1)  # type: ignore[operator]
    if not (bias.isfinite().all() and weight.isfinite().all()):
        return None  # a sum of infinite products would be NaN
    return match._replace(layer=layer._replace(weight=weight, bias=bias))


def _residual(match: Match, node: Node) -> Match | None:
    epilogue, other = match.layer.epilogue, _other_operand(match, node)
    if node.target is not aten.add.Tensor or epilogue.residual != "none" or not isinstance(other, Node):
        return None
    if not is_plain(other) or shape_of(other) != shape_of(node):
        return None
    epilogue = epilogue._replace(residual="before" if epilogue.activation == "none" else "after")
    return match._replace(
        layer=match.layer._replace(epilogue=epilogue), residual=other, residual_views=match.views
    )


def _other_operand(match: Match, node: Node) -> Any:
    """The y of x + y, x − y, x × y or x ÷ y, where x is the match's value and keeps its shape."""
    if node.target not in _ARITHMETIC or node.kwargs.get("alpha", 1) != 1:
        return None
    first, second = node.args
    if second is match.last and node.target in (aten.add.Tensor, aten.mul.Tensor):
        first, second = second, first
    fits = first is match.last and second is not first and shape_of(node) == shape_of(match.last)
    return second if fits else None


def _arguments(node: Node) -> list[Any]:
    """All of them in order, defaults included."""
    root: Any = node.graph.owning_module
    named: Any = node.normalized_arguments(root, normalize_to_only_use_kwargs=True)
    return list(named.kwargs.values())


def is_plain(node: Node) -> bool:
    """Whether its value is a float32 tensor on the CPU, of a known size."""
    value = node.meta.get("val")
    if not isinstance(value, Tensor) or value.dtype != torch.float32 or value.device.type != "cpu":
        return False
    return value.layout == torch.strided and all(type(size) is int and size > 0 for size in value.shape)


def _is_constant(node: Node) -> bool:
    return node.op == "get_attr" and is_plain(node)


def _value(node: Node) -> Tensor:
    return getattr(node.graph.owning_module, str(node.target)).detach()


def shape_of(node: Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape)
