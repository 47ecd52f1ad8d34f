"""Lets a layer write its result straight into the tensor that concatenates it with others."""

import torch
from torch.fx import Node

from convlab.ops.compiling.layer import with_result_strides
from convlab.ops.compiling.matching import Match, is_plain, shape_of
from convlab.ops.frozen import FrozenPlan, frozen_plans
from convlab.ops.plan import has_gaps
from convlab.ops.tensors import dense_strides

_CHANNELS_IN_A_LINE = 16  # parts that shared cache lines would each have to fetch the other's


def concatenation_of(match: Match) -> Node | None:
    """The concatenation of channels that takes the result, if only pooling reads it besides."""
    users = [user for user in match.last.users if "pool" not in str(user.target)]
    if len(users) != 1 or users[0].target is not torch.ops.aten.cat.default:
        return None
    if match.views or match.residual is not None or not is_plain(node := users[0]):
        return None
    parts: list[Node] = node.args[0]  # type: ignore[assignment]
    shape = shape_of(node)
    if node.args[1:] not in ((1,), (1 - len(shape),)) or len(set(parts)) < len(parts):
        return None
    fits = all(
        is_plain(part) and len(shape_of(part)) == len(shape) and shape_of(part)[1] % _CHANNELS_IN_A_LINE == 0
        for part in parts
    )
    return node if fits else None


def writing_into(concatenation: Node, match: Match, plan: FrozenPlan) -> FrozenPlan | None:
    """The same kernels with the concatenation's strides, if they make no pass over the whole result."""
    task = with_result_strides(plan.task, dense_strides(shape_of(concatenation), channels_last=True))
    frozen = (match.layer.weight, match.layer.bias, match.layer.epilogue)
    for other in frozen_plans(task, *frozen):
        fuses = all(step.setup.kernel.takes_epilogue for step in other.steps)
        if other.name == plan.name and fuses and not has_gaps(task, other.steps):
            return other
    return None
