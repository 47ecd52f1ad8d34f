"""Gives every CPU convolution in the process our plan, by two kernels in torch's dispatcher.

They sit below autograd, autocast, vmap and the tracers, which therefore see torch's own operators.
"""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from convlab.ops import bypass, library
from convlab.ops.operators import find_plan, planned_gradient
from convlab.ops.plan import Plan
from convlab.ops.tensors import in_layout, kernels_may_read
from convlab.ops.torch_private import CONVOLUTION, gives_contiguous, hidden_from_dynamo, unregister

_BACKWARD = torch.ops.aten.convolution_backward.default
_WINDOW = 6  # the arguments from the stride to the groups

_lock = threading.RLock()
_switches: list["Switch"] = []  # the calls of `enable` that are in force
_registered: list[torch.library.Library] = []
_kernels: list[Any] = []
_callers: set[int | None] = set()  # the threads that have entered the kernels


def _drops_layout(plan: Plan, input: Tensor, weight: Tensor, window: Sequence[Any]) -> bool:
    """Torch answers a small channels-last volume with a contiguous one, and callers may rely on that."""
    return plan.task.channels_last and input.dim() == 5 and gives_contiguous(input, weight, window)


def _plan(input: Tensor, weight: Tensor, window: Sequence[Any]) -> Plan | None:
    _callers.add(threading.current_thread().ident)
    return find_plan(input, weight, (*window, "auto")) if _switches and not bypass.is_on() else None


@hidden_from_dynamo
def _forward(
    by_torch: Any, keys: Any, input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any
) -> Tensor:
    plan = _plan(input, weight, rest[:_WINDOW])
    if plan and plan.steps and kernels_may_read(input, weight, bias) and plan.task.takes_bias(bias):
        output = plan.run(input, weight, bias)
        return in_layout(output, False) if _drops_layout(plan, input, weight, rest[:_WINDOW]) else output
    return by_torch(keys, input, weight, bias, *rest)


@hidden_from_dynamo
def _backward(
    by_torch: Any, keys: Any, upstream: Tensor, input: Tensor, weight: Tensor, bias_sizes: Any, *rest: Any
) -> tuple[Tensor | None, ...]:
    *window, wanted = rest
    found: list[Tensor | None] = [None] * 3
    plan = None if bypass.is_on_for_gradients() else _plan(input, weight, window)
    if plan and kernels_may_read(upstream, input, weight):
        channels_last = plan.task.channels_last and not _drops_layout(plan, input, weight, window)
        for index in range(2):
            if (
                wanted[index]
                and (gradient := planned_gradient(plan, index, upstream, input, weight)) is not None
            ):
                found[index] = in_layout(gradient, channels_last)
        if wanted[2] and found[1] is not None:  # torch finds the bias's only together with the weight's
            found[2] = upstream.sum([0, *range(2, upstream.dim())])
    left = [wants and gradient is None for wants, gradient in zip(wanted, found, strict=True)]
    if any(left) or not any(wanted):
        theirs = by_torch(keys, upstream, input, weight, bias_sizes, *window, left)
        return tuple(other if ours is None else ours for ours, other in zip(found, theirs, strict=True))
    return tuple(found)


def _register() -> None:
    overrides = torch.library.Library("aten", "IMPL")
    for operator, kernel in ((CONVOLUTION, _forward), (_BACKWARD, _backward)):
        by_torch = torch.library.get_kernel(operator, "CPU").call_boxed
        overrides.impl(operator, partial(kernel, by_torch), "CPU", with_keyset=True)
        # Another thread may be about to enter the kernel when it is unregistered, so it has to outlive that.
        _kernels.append(torch.library.get_kernel(operator, "CPU"))
    _registered.append(overrides)


def _keep(switches: list["Switch"]) -> None:
    """Torch reads its dispatcher without a lock. So while another thread that convolves is alive, the kernels
    stay registered, and pass every call on."""
    _switches[:] = switches
    _callers.intersection_update({thread.ident for thread in threading.enumerate()})
    if switches and not _registered:
        _register()
    elif _registered and not switches and _callers <= {threading.get_ident()}:
        unregister(_registered.pop())
    bypass.is_needed = bool(_registered)


class Switch:
    """One call of `enable`. As a context manager, it undoes that call alone."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with _lock:
            _keep([switch for switch in _switches if switch is not self])


def enable() -> Switch:
    """From now on every CPU convolution in the process runs by our kernels where they win, backward too.

    `with convlab.enable():` ends with the block, and leaves an outer `enable` in force.
    If the kernels are not in the cache and cannot be built, it says so and leaves the work to torch.
    """
    switch = Switch()
    if library.is_available("main"):
        with _lock:
            _keep([*_switches, switch])
    return switch


def disable() -> None:
    """Undoes every call of `enable`. It is safe while other threads are running models."""
    with _lock:
        _keep([])
