"""Finds the convolutions and linear layers of a graph, and the operations that each can absorb."""

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from convlab.ops.arguments import Window
from convlab.ops.compiling.layer import Layer, has_whole_filter
from convlab.ops.compiling.values import is_plain, value_of
from convlab.ops.epilogue import Epilogue
from convlab.ops.torch_private import BATCH_NORM, CONVOLUTION, UNSAFE_VIEW, arguments_of

aten = torch.ops.aten
Constants = dict[Node, Any]

_PLAIN_ACTIVATIONS: dict[Any, dict[str, Any]] = {
    aten.relu.default: {"activation": "clamp", "low": 0.0, "high": math.inf},
    aten.hardswish.default: {"activation": "hardswish"},
    aten.silu.default: {"activation": "silu"},
    aten.sigmoid.default: {"activation": "sigmoid"},
}
_CLAMPS = (aten.hardtanh.default, aten.clamp.default, aten.clamp_min.default, aten.clamp_max.default)
_ACTIVATIONS = (*_PLAIN_ACTIVATIONS, *_CLAMPS, aten.leaky_relu.default, aten.gelu.default)
_ARITHMETIC = (aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor)


class Match(NamedTuple):
    """`last` equals the layer's result, reshaped and then permuted by `views`."""

    layer: Layer
    input: Node
    last: Node
    views: tuple[Node, ...] = ()
    order: tuple[int, ...] = ()  # the permutation that the views amount to
    residual: Node | None = None
    residual_order: tuple[int, ...] = ()  # the permutation under which the residual is added

    def channel_axis(self) -> int:
        """Of `last`."""
        return self.order.index(len(self.order) - 1 if self.layer.is_linear else 1)


def match_layer(node: Node, constants: Constants) -> Match | None:
    """The longest chain from this node that a single plan can do."""
    if not is_plain(node):
        return None
    match = _convolution(node, constants) or _linear(node, constants)
    if match is None or not is_plain(match.input) or not match.layer.weight.numel():
        return None
    # `ahead` may have passed views that no absorbed operation follows.
    match = ahead = match._replace(order=tuple(range(len(value_of(node).shape))))
    for user in _sole_users(node):
        if viewed := _view(ahead, user):
            ahead = viewed._replace(last=user, views=(*ahead.views, user))
        elif longer := _absorb(ahead, user, constants):
            match = ahead = longer._replace(last=user)
        else:
            break
    return match


def _convolution(node: Node, constants: Constants) -> Match | None:
    if node.target not in (aten.convolution.default, CONVOLUTION, torch.ops.convlab.convolution.default):
        return None
    input, weight, bias, *settings = arguments_of(node)
    stride, padding, dilation, transposed, extra, groups = settings[:6]
    is_forced = isinstance(settings[-1], str) and settings[-1] != "auto"
    if is_forced or not all(other is input or other in constants for other in node.all_input_nodes):
        return None
    if weight not in constants or not is_plain(weight):
        return None
    dims = constants[weight].dim() - 2
    stride, padding, dilation, extra = (
        for_each(each, dims) for each in (stride, padding, dilation, extra if transposed else [0])
    )
    window = Window(stride, padding, dilation, extra, groups)
    return _without_padding(
        Match(Layer(constants[weight], constants.get(bias), window, transposed), input, node)
    )


def for_each(sizes: list[int], dims: int) -> tuple[int, ...]:
    return tuple([*sizes] * dims if len(sizes) == 1 else sizes)


def _without_padding(match: Match) -> Match:
    """Takes over a padding with zeros before the layer, which would copy the whole input."""
    layer, window = match.layer, match.layer.window
    if match.input.target is not aten.constant_pad_nd.default or layer.transposed:
        return match
    input, widths, value = arguments_of(match.input)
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
    return match._replace(layer=layer._replace(window=window), input=input)


def _linear(node: Node, constants: Constants) -> Match | None:
    if node.target not in (aten.addmm.default, aten.mm.default) or node.kwargs:
        return None
    *biases, input, matrix = arguments_of(node)[: len(node.args)]
    if not all(each in constants for each in (matrix, *biases)):
        return None
    weight, bias = constants[matrix].t(), constants[biases[0]] if biases else None
    if bias is not None and bias.shape not in ((len(weight),), (1, len(weight))):
        return None
    window = Window((1,), (0,), (1,), (0,), 1)
    layer = Layer(weight.unsqueeze(2), None if bias is None else bias.flatten(), window, is_linear=True)
    return Match(layer, input, node)


def _sole_users(node: Node) -> Iterator[Node]:
    while len(node.users) == 1:
        (node,) = node.users
        yield node


def _view(match: Match, node: Node) -> Match | None:
    order = list(match.order)
    if node.target is aten.permute.default:
        return match._replace(order=tuple(order[axis] for axis in arguments_of(node)[1]))
    if node.target is aten.transpose.int:
        _, first, second = arguments_of(node)
        order[first], order[second] = order[second], order[first]
        return match._replace(order=tuple(order))
    if node.target is aten.clone.default:  # as dropout leaves behind
        return match
    if node.target in (aten.view.default, UNSAFE_VIEW) and match.layer.is_linear and order == sorted(order):
        value = value_of(node)
        if value.shape and value.fixed(-1) == match.layer.channels:  # the rows get their dimensions back
            return match._replace(order=tuple(range(len(value.shape))))
    return None


def _absorb(match: Match, node: Node, constants: Constants) -> Match | None:
    if node.target is BATCH_NORM:
        return _batch_norm(match, node, constants)
    if node.target is operator.getitem:  # of the BatchNorm
        return match
    if not is_plain(node) or not value_of(node).has_shape_of(value_of(match.last)):
        return None
    return _activation(match, node) or _per_channel(match, node, constants) or _residual(match, node)


def _activation(match: Match, node: Node) -> Match | None:
    epilogue = match.layer.epilogue
    if node.target not in _ACTIVATIONS or epilogue.activation != "none" or len(node.all_input_nodes) > 1:
        return None
    settings = arguments_of(node)[1:]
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


def batch_norm_line(node: Node, constants: Constants) -> tuple[Tensor, Tensor] | None:
    """Each channel's factor and term, if they are constant and only the normalised tensor is read."""
    input, weight, bias, mean, variance, _, epsilon = arguments_of(node)
    if [user.args[1:] for user in node.users] != [(0,)] or not is_plain(input):
        return None
    if not all(other is input or other in constants for other in node.all_input_nodes):
        return None
    factors = constants.get(weight, 1) / (constants[variance].double() + epsilon).sqrt()
    return factors.float(), (constants.get(bias, 0) - constants[mean] * factors).float()


def _batch_norm(match: Match, node: Node, constants: Constants) -> Match | None:
    if match.channel_axis() != 1 or (line := batch_norm_line(node, constants)) is None:
        return None
    scaled = _folded(match, aten.mul.Tensor, line[0])
    return scaled and _folded(scaled, aten.add.Tensor, line[1], is_checked=True)


def _per_channel(match: Match, node: Node, constants: Constants) -> Match | None:
    other = _other_operand(match, node)
    if other is None or (isinstance(other, Node) and other not in constants):
        return None
    constant = torch.as_tensor(constants.get(other, other), dtype=torch.float32, device="cpu")
    shape = (1,) * (len(match.order) - constant.dim()) + constant.shape
    if constant.numel() != shape[match.channel_axis()]:
        return None
    return _folded(match, node.target, constant.flatten().expand(match.layer.channels))


def _folded(match: Match, arithmetic: Any, values: Tensor, is_checked: bool = False) -> Match | None:
    """Folds a factor or a term for each channel into the weights and the bias."""
    layer = match.layer
    if layer.epilogue != Epilogue() or (not is_checked and has_whole_filter(layer)):
        return None
    bias = arithmetic(torch.zeros_like(values) if layer.bias is None else layer.bias, values)
    weight = layer.weight
    if arithmetic in (aten.mul.Tensor, aten.div.Tensor):
        grouped = weight.unflatten(0, (layer.window.groups, -1))
        channels = (1, -1) if layer.transposed else (-1, 1)
        factors = values.reshape(layer.window.groups, *channels, *[1] * (weight.dim() - 2))
        weight = arithmetic(grouped, factors).flatten(0, 1)
    if not (bias.sum() + weight.sum()).isfinite():
        return None  # a sum of infinite products would be NaN
    return match._replace(layer=layer._replace(weight=weight, bias=bias))


def _residual(match: Match, node: Node) -> Match | None:
    epilogue, other = match.layer.epilogue, _other_operand(match, node)
    if node.target is not aten.add.Tensor or epilogue.residual != "none":
        return None
    if not is_plain(other) or not value_of(other).has_shape_of(value_of(node)):
        return None
    epilogue = epilogue._replace(residual="before" if epilogue.activation == "none" else "after")
    layer = match.layer._replace(epilogue=epilogue)
    return match._replace(layer=layer, residual=other, residual_order=match.order)


def _other_operand(match: Match, node: Node) -> Any:
    """The y of x + y, x − y, x × y or x ÷ y, where x is the match's value."""
    if node.target not in _ARITHMETIC or node.kwargs.get("alpha", 1) != 1:
        return None
    first, second = node.args
    if second is match.last and node.target in (aten.add.Tensor, aten.mul.Tensor):
        first, second = second, first
    return second if first is match.last and second is not first else None
