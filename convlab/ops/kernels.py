"""The table of our kernels: the Python side of csrc/tuned/kernels.h."""

import ctypes
from collections.abc import Callable, Iterator
from ctypes import c_double, c_int64, c_void_p
from typing import Any, NamedTuple

import torch

from convlab.ops import library, pages
from convlab.ops.fft_tiles import fft_tiles
from convlab.ops.machine import Machine
from convlab.ops.problem import Direction, Problem

KINDS_OF_WORK = (
    "arithmetic",
    "transforms",
    "copies",
    "scattered",
    "steps",
    "spills",
    "checks",
    "preparation",
)

_SCRATCH_BYTES = 30 << 20  # a thread's allowance, on top of its share of twice the tensors


class Kernel(NamedTuple):
    name: str
    algorithm: str
    parts: dict[torch.dtype, str]  # of the library
    direction: Direction = "forward"
    takes_epilogue: bool = False


_BOTH = {torch.float32: "main", torch.float64: "float64"}
KERNELS = (
    Kernel("streaming", "direct", _BOTH),
    Kernel("pixelwise", "direct", _BOTH),
    Kernel("channelwise", "direct", _BOTH, takes_epilogue=True),
    Kernel("dense", "direct", {torch.float32: "main"}, takes_epilogue=True),
    Kernel("fft", "fft", _BOTH),
    Kernel("winograd", "winograd", {torch.float32: "main"}, takes_epilogue=True),
    Kernel("pixelwise_gradient", "direct", {torch.float32: "gradients"}, "weight gradient"),
    Kernel("channelwise_gradient", "direct", {torch.float32: "gradients"}, "weight gradient"),
    Kernel("dense_gradient", "direct", {torch.float32: "gradients"}, "weight gradient"),
)


class Work(ctypes.Structure):
    _fields_ = (
        *((name, c_double) for name in (*KINDS_OF_WORK, "scratch_bytes", "prepared_bytes")),
        ("items", c_int64),
        ("format", c_int64),
    )


class Setup:
    """A kernel with all its settings for one problem, and the work that it expects."""

    def __init__(self, kernel: Kernel, p: Problem, settings: tuple[int, ...]) -> None:
        self.kernel, self.problem, self._part = kernel, p, kernel.parts[p.dtype]
        self._c_problem = p.for_kernels(settings)
        self.handles = (
            library.address(f"convlab_{kernel.name}", self._part),
            ctypes.addressof(self._c_problem),
        )
        self.work = Work()
        self._entry("convlab_work", 1, result=None)(*self.handles, ctypes.addressof(self.work))
        self._run = self._entry("convlab_run", 5)

    def prepare(self, weight: int) -> torch.Tensor:
        """Takes the weights' address."""
        prepared = pages.for_weights(int(self.work.prepared_bytes))
        library.check(self._entry("convlab_prepare", 2)(*self.handles, weight, prepared.data_ptr()))
        return prepared

    def run(self, input: int, weight: int, bias: int | None, output: int, prepared: int | None) -> None:
        """Takes addresses."""
        if status := self._run(*self.handles, input, weight, bias, output, prepared):
            library.check(status)

    def _entry(self, name: str, pointers: int, result: Any = ctypes.c_int) -> Callable[..., int]:
        return library.function(name, *[c_void_p] * (2 + pointers), result=result, part=self._part)


def setups(kernel: Kernel, p: Problem, machine: Machine, guarded: bool) -> Iterator[Setup]:
    """Each way in which the kernel can do the problem within its allowance of memory."""
    if kernel.direction != p.direction or p.dtype not in kernel.parts:
        return
    allowance = _SCRATCH_BYTES + 2 * p.tensor_bytes / machine.threads
    for tile in fft_tiles(p, machine.vector_bytes // p.dtype.itemsize) if kernel.name == "fft" else [(0, 0)]:
        setup = Setup(kernel, p, (machine.threads, machine.l2_bytes, guarded, *tile))
        if setup.work.items and setup.work.scratch_bytes <= allowance:
            yield setup


def part_for(p: Problem) -> str:
    """The part of the library that has the problem's kernels."""
    if p.dtype == torch.float64:
        return "float64"
    return "gradients" if p.direction == "weight gradient" else "main"
