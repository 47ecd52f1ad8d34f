"""Gets a call to torch's own kernels, while `enable` has put ours in their place."""

import threading
from collections.abc import Callable
from typing import Any

from torch import Tensor

from convlab.ops.torch_private import current_autograd_node

_MARK = "convlab: by torch"

is_needed = False  # `enable` sets it


class _State(threading.local):
    is_on = False


_state = _State()


def is_on() -> bool:
    return _state.is_on


def is_on_for_gradients() -> bool:
    """Whether the backward pass that is running belongs to a call of `with_gradients`."""
    node: Any = current_autograd_node()
    return node is not None and _MARK in node.metadata


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    was_on, _state.is_on = _state.is_on, True
    try:
        return function(*arguments)
    finally:
        _state.is_on = was_on


def with_gradients(convolution: Callable[..., Tensor], *arguments: Any) -> Tensor:
    output = call(convolution, *arguments)
    node: Any = output.grad_fn
    if node is not None and node.name().startswith("Squeeze"):  # the input had no batch
        node = node.next_functions[0][0]
    if node is not None:
        node.metadata[_MARK] = True
    return output
