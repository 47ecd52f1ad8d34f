"""Chooses the kernels for a problem, by comparing estimates of their time. Nothing is timed."""

import functools
import math
from typing import NamedTuple

from convlab.ops import pieces
from convlab.ops.costs import check_bill, kernel_bill
from convlab.ops.kernels import KERNELS, Kernel, Setup, setups
from convlab.ops.machine import Machine
from convlab.ops.pieces import Piece
from convlab.ops.problem import Problem

_PREPARED_BYTES, _PREPARED_GROWTH = 64 << 20, 8  # weights are kept up to the larger of this size and multiple
_MOST_NUMBERS = 2**44  # with the padding, so that every size and offset fits the kernels' 64-bit arithmetic
_FEWEST_FFT_TAPS = 12  # below this, searching for a tile is a waste of time


class Step(NamedTuple):
    """One call of one kernel."""

    setup: Setup
    offsets: tuple[int, ...]  # in bytes: into the two tensors that are read, and into the result
    keeps: bool  # prepared weights
    seconds: float


class Search(NamedTuple):
    algorithm: str  # "auto", an algorithm or a kernel
    guarded: bool  # whether a transform must keep each output's error within its window's
    machine: Machine

    def admits(self, kernel: Kernel) -> bool:
        return self.algorithm in ("auto", kernel.algorithm, kernel.name)


def choose_steps(p: Problem, search: Search, kept_bytes: int) -> list[Step]:
    """The cheapest steps by our kernels, or none if the algorithm cannot do the problem.

    `kept_bytes` is the size of the weights if they may be prepared once, and otherwise 0.
    """
    if _is_too_large(p):
        return []
    ways = [(_pieces(p), search)]
    if (
        p.direction == "weight gradient"
        and p.taps >= _FEWEST_FFT_TAPS
        and search.algorithm in ("auto", "fft")
    ):
        ways.append((pieces.by_group(p), search._replace(algorithm="fft")))
    options = [_steps(*way, keeps) for way in ways for keeps in {False, kept_bytes > 0}]
    return min(
        filter(None, options), key=lambda steps: total_seconds(steps, search.machine, kept_bytes), default=[]
    )


def ranked_steps(p: Problem, machine: Machine, keeps: bool) -> list[tuple[str, list[Step]]]:
    """Each kernel's name and guarded steps, cheapest first."""
    parts = [] if _is_too_large(p) else _pieces(p)
    names = [kernel.name for kernel in KERNELS if kernel.name != "fft" or p.taps >= _FEWEST_FFT_TAPS]
    options = [(name, _steps(parts, Search(name, True, machine), keeps)) for name in names]
    return sorted(
        (option for option in options if option[1]), key=lambda option: total_seconds(option[1], machine, 0)
    )


def total_seconds(steps: list[Step], machine: Machine, kept_bytes: int) -> float:
    check = check_bill(kept_bytes, machine).seconds() if any(step.keeps for step in steps) else 0
    return check + sum(step.seconds for step in steps)


def _is_too_large(p: Problem) -> bool:
    padded = math.prod(axis.inputs + 2 * axis.pad + axis.reach for axis in p.axes)
    return p.batch * max(p.in_channels, p.out_channels) * padded > _MOST_NUMBERS


def _pieces(p: Problem) -> list[Piece]:
    return pieces.by_phase(p) if p.direction == "input gradient" else pieces.whole(p)


def _steps(parts: list[Piece], search: Search, keeps: bool) -> list[Step]:
    """Where a forced transform can do only some of the pieces, direct kernels do the rest."""
    steps = []
    for p, offsets in parts:
        step = _cheapest(p, search, keeps) or _cheapest(p, search._replace(algorithm="direct"), keeps)
        if step is None:
            return []
        steps.append(step._replace(offsets=tuple(offset * p.dtype.itemsize for offset in offsets)))
    return steps if any(search.admits(step.setup.kernel) for step in steps) else []


@functools.lru_cache(maxsize=1024)
def _cheapest(p: Problem, search: Search, may_keep: bool) -> Step | None:
    most_kept = max(_PREPARED_BYTES, _PREPARED_GROWTH * p.weights * p.dtype.itemsize) if may_keep else 0
    steps = []
    for kernel in filter(search.admits, KERNELS):
        if kernel.name == "fft" and search.algorithm == "auto" and p.taps < _FEWEST_FFT_TAPS:
            continue
        for setup in setups(kernel, p, search.machine, search.guarded):
            keeps = 0 < setup.work.prepared_bytes <= most_kept
            steps.append(Step(setup, (), keeps, kernel_bill(setup, search.machine, keeps).seconds()))
    return min(steps, key=lambda step: step.seconds, default=None)
