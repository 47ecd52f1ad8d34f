"""Rewrites a problem as forward convolutions on views of its tensors, which is all that most kernels do."""

import itertools
import math
from typing import NamedTuple

from convlab.ops.problem import Axis, Problem, Strides

_MOST_PIECES = 1024


class Piece(NamedTuple):
    problem: Problem
    offsets: tuple[int, int, int] = (0, 0, 0)  # in the two tensors that are read, and in the result


class _Phase(NamedTuple):
    """The inputs of one axis that have the same remainder by the stride, and the taps that meet them."""

    axis: Axis
    first_input: int
    last_tap: int
    tap_step: int


def whole(p: Problem) -> list[Piece]:
    """The problem itself, without the strides and dilations that have no effect."""
    axes = tuple(
        axis._replace(
            stride=axis.stride if axis.outputs > 1 else 1, dilation=axis.dilation if axis.taps > 1 else 1
        )
        for axis in p.axes
    )
    return [Piece(p._replace(axes=axes))]


def by_phase(p: Problem) -> list[Piece]:
    """An input gradient: each phase of the stride is the output's gradient under some of the taps, mirrored.

    A phase that no tap meets has no piece.
    """
    phases = [_phases(axis) for axis in p.axes]
    if math.prod(map(len, phases)) > _MOST_PIECES:
        return []
    pieces = []
    for chosen in itertools.product(*phases):
        taps = list(zip(chosen, p.weight[2:], strict=True))
        pixels = list(zip(chosen, p.axes, p.input[2:], strict=True))
        forward = p._replace(
            direction="forward",
            in_channels=p.out_channels,
            out_channels=p.in_channels,
            axes=tuple(phase.axis for phase in chosen),
            input=p.output,
            weight=Strides(p.weight.c, p.weight.n, *(-phase.tap_step * step for phase, step in taps)),
            output=Strides(p.input.n, p.input.c, *(axis.stride * step for _, axis, step in pixels)),
        )
        first_weight = sum(phase.last_tap * step for phase, step in taps)
        pieces.append(
            Piece(forward, (0, first_weight, sum(phase.first_input * step for phase, _, step in pixels)))
        )
    return pieces


def _phases(axis: Axis) -> list[_Phase]:
    common = math.gcd(axis.stride, axis.dilation)
    tap_step = axis.stride // common
    phases = []
    for first_tap in range(min(axis.taps, tap_step)):
        first_input = (first_tap * axis.dilation - axis.pad) % axis.stride
        taps, inputs = range(first_tap, axis.taps, tap_step), range(first_input, axis.inputs, axis.stride)
        pad = (taps[-1] * axis.dilation - axis.pad - first_input) // axis.stride
        mirrored = Axis(
            axis.outputs, len(taps), len(inputs), 1, pad, axis.dilation // common if len(taps) > 1 else 1
        )
        if inputs:
            phases.append(_Phase(mirrored, first_input, taps[-1], tap_step))
    return phases


def by_group(p: Problem) -> list[Piece]:
    """A weight gradient: each group's is its input under the output's gradient as a kernel, with the batch
    and the channels exchanged."""
    if p.groups > _MOST_PIECES:
        return []
    forward = p._replace(
        direction="forward",
        batch=p.group_inputs,
        groups=1,
        in_channels=p.batch,
        out_channels=p.group_outputs,
        axes=tuple(Axis(a.inputs, a.outputs, a.taps, a.dilation, a.pad, a.stride) for a in p.axes),
        input=_exchanged(p.input),
        weight=_exchanged(p.output),
        output=_exchanged(p.weight),
    )
    forward = whole(forward)[0].problem
    steps = (p.group_inputs * p.input.c, p.group_outputs * p.output.c, p.weight_group)
    return [
        Piece(forward, (group * steps[0], group * steps[1], group * steps[2])) for group in range(p.groups)
    ]


def _exchanged(strides: Strides) -> Strides:
    return strides._replace(n=strides.c, c=strides.n)
