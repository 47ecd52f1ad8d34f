"""Copies of a model's weights, which serve until torch shows that one of the originals has changed.

All graphs of a model read the same copies. So a write that torch cannot see, as through `.data`, leaves the
old answer whole, at every size.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from convlab.ops.plan import fingerprint
from convlab.ops.torch_private import version_of


def states(tensors: Sequence[Tensor]) -> list[int]:
    """A number for each tensor, which changes when it is written."""
    try:
        return list(map(version_of, tensors))
    except RuntimeError:  # torch counts no writes to a tensor that was made in inference mode
        return [_hash(tensor) if tensor.is_inference() else version_of(tensor) for tensor in tensors]


def _hash(tensor: Tensor) -> int:
    dense = tensor.contiguous().cpu()
    return fingerprint(dense.data_ptr(), dense.nbytes) if dense.numel() else 0


class _Snapshot(NamedTuple):
    original: weakref.ref[Tensor]
    memory: Tensor  # the original's, so that no other tensor gets its address
    state: list[int]
    copy: Tensor

    def is_current(self) -> bool:
        original = self.original()
        if original is None or original.data_ptr() != self.memory.data_ptr():
            return False
        return states([original]) == self.state


class Snapshots:
    def __init__(self) -> None:
        self._snapshots: dict[Any, _Snapshot] = {}

    def of(self, tensor: Tensor) -> Tensor:
        key = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, id(tensor))
        if key not in self._snapshots:
            memory = tensor.detach()
            self._snapshots[key] = _Snapshot(weakref.ref(tensor), memory, states([tensor]), memory.clone())
        return self._snapshots[key].copy

    def are_current(self) -> bool:
        return all(snapshot.is_current() for snapshot in self._snapshots.values())
