"""Plans for weights that never change: prepared once, never hashed, and run by one call with an epilogue."""

import ctypes
from collections.abc import Callable
from ctypes import c_int64, c_void_p

import torch
from torch import Tensor

from convlab.ops import library
from convlab.ops.arguments import Task
from convlab.ops.choice import Step, ranked_steps
from convlab.ops.epilogue import CEpilogue, Epilogue
from convlab.ops.machine import machine_with
from convlab.ops.plan import fill_gaps, has_gaps

_CPU = torch.device("cpu")


class _Call(ctypes.Structure):
    """A step, as csrc/bindings/ops_main.cpp reads it."""

    _fields_ = (
        *((name, c_void_p) for name in ("kernel", "problem", "weight", "prepared")),
        *((name, c_int64) for name in ("input_offset", "output_offset")),
    )


class _Program(ctypes.Structure):
    _fields_ = (
        ("calls", c_void_p),
        ("count", c_int64),
        ("bias", c_void_p),
        ("outputs", c_int64),
        ("fuses", c_int64),
        ("epilogue", CEpilogue),
    )


class Weights:
    """Weights that never change, and each form in which a kernel has prepared them, for any size of input."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()
        self.prepared: dict[tuple[object, ...], Tensor] = {}

    def prepared_for(self, step: Step) -> Tensor:
        if (key := _form_of(step)) not in self.prepared:
            self.prepared[key] = step.setup.prepare(self.tensor.data_ptr() + step.offsets[1])
        return self.prepared[key]


def _form_of(step: Step) -> tuple[object, ...]:
    setup, p = step.setup, step.setup.problem
    filters = (step.offsets[1], p.weight, p.groups, p.out_channels, *((a.taps, a.dilation) for a in p.axes))
    return setup.kernel.name, setup.work.format, *filters


class FrozenPlan:
    """A convolution with its weights, bias and epilogue.

    A call checks no tensor. Its input must be a float32 CPU tensor with the shape and strides that the task
    was read from, and any residual and `out` must have those of the result.
    """

    def __init__(
        self,
        task: Task,
        name: str,
        steps: list[Step],
        weights: Weights,
        bias: Tensor | None,
        epilogue: Epilogue,
    ) -> None:
        self.task, self.name, self.steps, self.epilogue = task, name, steps, epilogue
        self.seconds = sum(step.seconds for step in steps)  # an estimate
        self._weights, self._bias = weights, None if bias is None else bias.detach().contiguous()
        self._shape, self._strides, self.has_gaps = task.shape, task.strides, has_gaps(task, steps)
        # Whether the kernels apply the epilogue, so that no pass goes over the whole result.
        self.fuses = not self.has_gaps and all(step.setup.kernel.takes_epilogue for step in steps)
        self._c_epilogue, self._adds = epilogue.for_kernels(), epilogue.residual != "none"
        self._run: Callable[..., int] = library.function("convlab_run_program", *[c_void_p] * 4)
        self._program = 0  # its address, once it is packed
        self._packed: list[object] = []  # what that address leads to

    def __call__(self, input: Tensor, residual: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        if residual is None and self._adds:
            raise ValueError("the plan's epilogue adds a residual, and none was given")
        if out is None:
            out = torch.empty_strided(self._shape, self._strides, dtype=torch.float32, device=_CPU)
        if self.has_gaps:
            fill_gaps(out, self._weights.tensor, self._bias)
        if status := self._run(
            self.prepare(),
            input.data_ptr(),
            None if residual is None else residual.data_ptr(),
            out.data_ptr(),
        ):
            library.check(status)
        return out

    def bytes_to_prepare(self) -> float:
        """Beyond what other plans have prepared."""
        missing = [step for step in self.steps if step.keeps and _form_of(step) not in self._weights.prepared]
        return sum(step.setup.work.prepared_bytes for step in missing)

    def prepare(self) -> int:
        """Returns the address of the plan in C. The first call does this, if nobody has."""
        if self._program:
            return self._program
        calls = (_Call * len(self.steps))()
        for index, step in enumerate(self.steps):
            setup, (to_input, to_weight, to_output), keeps, _ = step
            weight = self._weights.tensor.data_ptr() + to_weight
            prepared = self._weights.prepared_for(step) if keeps else None
            address = None if prepared is None else prepared.data_ptr()
            calls[index] = _Call(*setup.handles, weight, address, to_input // 4, to_output // 4)
        program = _Program(
            ctypes.addressof(calls),
            len(calls),
            None if self._bias is None else self._bias.data_ptr(),
            torch.Size(self._shape).numel(),
            self.fuses,
            self._c_epilogue,
        )
        self._packed += [calls, program]
        self._program = ctypes.addressof(program)
        return self._program


def frozen_plans(
    task: Task, weights: Weights, bias: Tensor | None, epilogue: Epilogue, prepares: bool = True
) -> list[FrozenPlan]:
    """A plan for each of our kernels that can do the task on torch's present threads, the cheapest first.

    They are guarded as "auto" is. There are none for float64. The bias must not change again.
    """
    if task.problem.dtype != torch.float32 or not task.takes_bias(bias):
        return []
    ranked = ranked_steps(task.problem, machine_with(torch.get_num_threads()), prepares)
    return [FrozenPlan(task, name, steps, weights, bias, epilogue) for name, steps in ranked]
