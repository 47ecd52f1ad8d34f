"""What was planned for each size of an input. The oldest is forgotten, so that memory stays bounded."""

from collections.abc import Callable
from threading import RLock
from typing import Any, TypeVar

from torch import Tensor, get_num_threads

MOST_SIZES = 64
Planned = TypeVar("Planned")


class PerSize(dict[Any, Planned]):
    def __init__(self, lock: RLock) -> None:
        self._lock = lock

    def of(self, input: Tensor, plan: Callable[[Tensor], Planned]) -> Planned:
        """Only the input's shape and strides count, and torch's present threads."""
        key = (input.shape, input.stride(), get_num_threads())
        try:
            return self[key]
        except KeyError:
            pass
        with self._lock:
            if len(self) >= MOST_SIZES:
                del self[next(iter(self))]
            planned = self[key] = plan(input)
            return planned
