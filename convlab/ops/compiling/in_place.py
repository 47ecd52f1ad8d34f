"""A frozen plan that writes to a tensor of the workspace, where it would otherwise allocate one."""

from collections.abc import Callable

from torch import Tensor

from convlab.ops import library
from convlab.ops.frozen import FrozenPlan
from convlab.ops.plan import fill_gaps


class InPlacePlan(FrozenPlan):
    # What it needs of its base.
    _weight: Tensor
    _bias: Tensor | None
    _has_gaps: bool
    _program: int
    _pack: Callable[..., int]
    _run: Callable[..., int]

    def __call__(self, input: Tensor, residual: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        if out is None:
            return super().__call__(input, residual)
        if self._has_gaps:
            fill_gaps(out, self._weight, self._bias)
        added = None if residual is None else residual.data_ptr()
        if status := self._run(self._program or self._pack(), input.data_ptr(), added, out.data_ptr()):
            library.check(status)
        return out
