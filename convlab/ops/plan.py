"""The plan for one call: which kernels run, and the weights that have been prepared for them."""

import math
from ctypes import byref, c_int64, c_uint64, c_void_p
from typing import Any

import torch
from torch import Tensor

from convlab.ops import library, pages
from convlab.ops.arguments import FORMS, Arguments, Form, Task, gradient_tasks, read_task
from convlab.ops.choice import Search, Step, choose_steps, total_seconds
from convlab.ops.kernels import part_for
from convlab.ops.machine import machine_with
from convlab.ops.tensors import DTYPES, PLAIN_TENSORS
from convlab.ops.torch_cost import torch_bill
from convlab.ops.torch_private import is_watched

ALGORITHMS = ("auto", "direct", "fft", "winograd", "torch")
# Before an algorithm's name, this means "auto" for the calls that the algorithm cannot do.
PREFER = "prefer "

_TORCH_MARGIN = 0.95  # torch's time is taken on the low side, so that a close call goes to torch
_CPU = torch.device("cpu")


class Plan:
    """A task and the steps that do it. With no steps it is torch's, by choice or for want of a kernel."""

    def __init__(self, task: Task, steps: list[Step], kept_bytes: int = 0) -> None:
        """`kept_bytes` is the extent of the weights' memory, if steps keep prepared weights."""
        self.task, self.steps, self._kept_bytes = task, steps, kept_bytes
        self.saving = math.inf if steps else 0.0  # seconds, against torch
        self.gradient_algorithm = "auto"
        self._has_gaps = has_gaps(task, steps)
        self._is_large = math.prod(task.shape) * task.problem.dtype.itemsize >= pages.ALWAYS_FRESH
        self._keeps = any(step.keeps for step in steps)
        self._prepared: tuple[int | None, list[Tensor | None]] = (None, [None] * len(steps))
        self._gradients: dict[int, Plan] = {}

    @property
    def algorithm(self) -> str:
        """That of the longest step."""
        return (
            max(self.steps, key=lambda step: step.seconds).setup.kernel.algorithm if self.steps else "torch"
        )

    def run(self, first: Tensor, second: Tensor, bias: Tensor | None = None) -> Tensor:
        """Takes the problem's two known tensors in the order input, output, weight."""
        result = torch.empty_strided(self.task.shape, self.task.strides, dtype=first.dtype, device=_CPU)
        if self._is_large:
            pages.prefer_huge(result)
        if self._has_gaps:
            fill_gaps(result, second, bias)
        if bias is not None:
            bias = bias.contiguous()
        a, b, c = first.data_ptr(), second.data_ptr(), result.data_ptr()
        bias_address = None if bias is None else bias.data_ptr()
        prepared = self._current_weights(b) if self._keeps else self._prepared[1]
        for (setup, (to_a, to_b, to_c), _, _), weights in zip(self.steps, prepared):  # noqa: B905 (strict is slow)
            setup.run(
                a + to_a, b + to_b, bias_address, c + to_c, None if weights is None else weights.data_ptr()
            )
        return result

    def gradient(self, index: int, input: Tensor, weight: Tensor) -> "Plan":
        """The plan for the gradient of the call's input (0) or weight (1)."""
        if index not in self._gradients:
            task = gradient_tasks(self.task, input, weight)[index]
            self._gradients[index] = make_plan(task, self.gradient_algorithm)
        return self._gradients[index]

    def _current_weights(self, address: int) -> list[Tensor | None]:
        current = fingerprint(address, self._kept_bytes)
        known, prepared = self._prepared
        if known != current:
            prepared = [
                step.setup.prepare(address + step.offsets[1]) if step.keeps else None for step in self.steps
            ]
            self._prepared = (current, prepared)
        return prepared


def has_gaps(task: Task, steps: list[Step]) -> bool:
    """Whether some results meet no tap, as when a transposed convolution's stride exceeds its kernel."""
    covered = sum(step.setup.problem.outputs for step in steps)
    return task.problem.direction == "input gradient" and covered < task.problem.inputs


def fill_gaps(result: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if bias is None:
        result.zero_()
    else:
        result.copy_(bias.detach().reshape(-1, *[1] * (weight.dim() - 2)))


def fingerprint(address: int, size: int) -> int:
    """A hash of the weights' memory, by which their state is known.

    Torch's version counter would be free, but it misses writes through `.data`, through NumPy and from other
    processes.
    """
    result = c_uint64()
    hash_memory = library.function("convlab_fingerprint", c_void_p, c_int64, c_void_p)
    library.check(hash_memory(address, size, byref(result)))
    return result.value


def make_plan(task: Task, algorithm: str, kept_bytes: int = 0) -> Plan:
    """`kept_bytes` is the extent of the weights' memory if they may be prepared once, and otherwise 0."""
    machine, name = machine_with(torch.get_num_threads()), algorithm.removeprefix(PREFER)
    if (name == "auto" or name != algorithm) and not library.is_available(part_for(task.problem)):
        return Plan(task, [])  # rather than raise in the middle of training
    steps = choose_steps(task.problem, Search(name, name == "auto", machine), kept_bytes)
    if not steps and name != algorithm:
        return make_plan(task, "auto", kept_bytes)
    plan = Plan(task, steps, kept_bytes)
    if name == "direct":
        plan.gradient_algorithm = PREFER + name  # a forced transform is not passed on
    if name == "auto" and steps:
        ours = total_seconds(steps, machine, kept_bytes)
        plan.saving = _TORCH_MARGIN * torch_bill(task, machine).seconds() - ours
    return plan if plan.saving >= 0 else Plan(task, [])


class Plans:
    """One plan for each set of shapes, strides, arguments and threads, up to a number."""

    def __init__(self, most: int, keeps_weights: bool) -> None:
        self._most, self._keeps_weights = most, keeps_weights
        self._plans: dict[tuple[Any, ...], Plan | None] = {}

    def find(
        self, form: Form, input: Tensor, weight: Tensor, arguments: Arguments, algorithm: str
    ) -> Plan | None:
        """The plan for a call, or None if it is invalid or of a kind that our kernels never take.

        Anything may be passed. A plan speaks only of shapes, strides and dtypes, so the caller must
        still check that the kernels may read the tensors.
        """
        if type(input) not in PLAIN_TENSORS or type(weight) not in PLAIN_TENSORS:
            return None
        try:
            key = (form, input.shape, input.stride(), input.dtype, input.is_cpu, weight.shape,
                   weight.stride(), weight.dtype, arguments, algorithm, torch.get_num_threads())  # fmt: skip
            plan = self._plans[key]
            if plan is None or not plan.steps or _are_plain(arguments):
                return plan
        except KeyError:
            pass
        except RuntimeError:  # a tensor without strides
            return None
        except TypeError:
            if list in map(type, arguments):
                arguments = tuple(tuple(item) if type(item) is list else item for item in arguments)
                return self.find(form, input, weight, arguments, algorithm)
        if input.is_nested or is_watched() or not isinstance(algorithm, str):
            return None
        plan = self._make(form, input, weight, arguments, algorithm)
        if _are_plain(arguments):
            if len(self._plans) >= self._most:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _make(
        self, form: Form, input: Tensor, weight: Tensor, arguments: Arguments, algorithm: str
    ) -> Plan | None:
        if not input.is_cpu or input.dtype not in DTYPES or not is_ours(algorithm):
            return None
        if (task := read_task(form, input, weight, arguments)) is None:
            return None
        last = sum((size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True))
        return make_plan(task, algorithm, self._keeps_weights * (last + 1) * weight.element_size())


SHARED_PLANS = Plans(most=4096, keeps_weights=False)


def is_ours(algorithm: Any) -> bool:
    """Whether this names an algorithm under which our kernels may run."""
    return isinstance(algorithm, str) and algorithm.removeprefix(PREFER) in ALGORITHMS[:-1]


def _are_plain(arguments: Arguments) -> bool:
    """As keys 1.0 and True equal 1, but torch rejects them, so they must not share its plan."""
    for argument in arguments:
        kind = type(argument)
        if kind is tuple:
            for item in argument:
                if type(item) is not int:
                    return False
        elif kind is not int and kind is not str:
            return False
    return True


def chosen_algorithm(
    input: Tensor,
    weight: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    prepared: bool = False,
    *,
    transposed: bool = False,
    output_padding: Any = 0,
    gradient: str | None = None,
) -> str:
    """What "auto" runs for a call: "direct", "fft", "winograd" or "torch".

    The weight's rank and `transposed` give the function. `prepared` asks about a layer of `optimize`, and
    `gradient` about the gradient of the "input" or the "weight".
    """
    form = FORMS.get((weight.dim() - 2, transposed))
    arguments = (
        (stride, padding, output_padding, groups, dilation)
        if transposed
        else (stride, padding, dilation, groups)
    )
    plan = form and Plans(1, prepared).find(form, input, weight, arguments, "auto")
    if plan and gradient:
        plan = plan.gradient(("input", "weight").index(gradient), input, weight)
    return plan.algorithm if plan else "torch"
