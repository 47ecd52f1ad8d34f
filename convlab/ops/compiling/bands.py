"""Chooses the layers that run together over bands of rows, so that what passes between them stays in L2."""

from collections.abc import Sequence
from itertools import pairwise

from convlab.ops.frozen import FrozenPlan
from convlab.ops.machine import Machine

# Winograd's tiles span rows, and how it prepares weights depends on the size of the image.
_KERNELS = ("dense", "channelwise")
_FEWEST_ROWS = 8  # per thread, each of which computes the rows that it shares with its neighbours
_FEWEST_PIXELS = 128  # of an image, to reuse each weight on


def joins(plans: Sequence[FrozenPlan], only_feeds_next: Sequence[bool], machine: Machine) -> list[bool]:
    """For each plan, whether it hands its result to the next one a band at a time."""
    joined, weight_bytes = [False] * len(plans), 0
    for index, (plan, following) in enumerate(pairwise(plans)):
        if not (only_feeds_next[index] and plan.epilogue.residual == "none"):
            weight_bytes = 0
            continue
        weight_bytes += 4 * plan.task.problem.weights
        gains = _is_worth_joining(plan, weight_bytes + 4 * following.task.problem.weights, machine)
        joined[index] = gains and all(_takes_bands(each, machine) for each in (plan, following))
        weight_bytes *= joined[index]
    return joined


def _is_worth_joining(plan: FrozenPlan, weight_bytes: int, machine: Machine) -> bool:
    """A small result stays in the cache anyway. Every band reads all the weights, so those must fit."""
    return weight_bytes <= machine.l2_bytes / 4 < 4 * plan.task.problem.outputs


def _takes_bands(plan: FrozenPlan, machine: Machine) -> bool:
    p = plan.task.problem
    if plan.name not in _KERNELS or len(plan.task.shape) != 4 or plan.task.transposed or len(plan.steps) != 1:
        return False
    (_, rows, columns), step = p.axes, plan.steps[0]
    meets_input = rows.pad <= rows.reach and (rows.outputs - 1) * rows.stride - rows.pad < rows.inputs
    return (
        meets_input
        and step.setup.problem == p
        and step.keeps
        and plan.task.channels_last
        and p.batch * rows.outputs >= _FEWEST_ROWS * machine.threads
        and rows.outputs * columns.outputs >= _FEWEST_PIXELS
    )
