"""Keeps the memory of a model's intermediate tensors between calls, so that a call faults in no new pages."""

import torch
from torch import Tensor

from convlab.ops import pages
from convlab.ops.torch_private import storage_users

_REVIEW_RUNS = 64  # after so many, buffers that have been far too large go
_STAGGER = 17 * 64  # bytes, so that the same pixel of two buffers falls into different sets of the caches


class _Buffer:
    def __init__(self, numbers: int, index: int) -> None:
        skipped = index % 16 * _STAGGER
        with torch.inference_mode(False):  # or it could not be written outside that mode
            self.memory = pages.for_weights(4 * numbers + skipped)[skipped:].view(torch.float32)
        self.numbers = self.most_used = numbers
        self.address = self.memory.untyped_storage().data_ptr()
        self.users = storage_users(self.memory)
        self.own_users = self.users()


class Workspace:
    """For one call at a time. A buffer is free once no tensor refers to it."""

    def __init__(self) -> None:
        self._buffers: list[_Buffer] = []  # the last used first, as the caches still hold it
        self._runs = 0
        self.concatenations: dict[str, Tensor] = {}  # those that layers have begun to fill

    def take(self, shape: tuple[int, ...], strides: tuple[int, ...], numbers: int) -> Tensor:
        """An uninitialised float32 tensor, which spans `numbers`."""
        buffers, too_small = self._buffers, None
        for buffer in buffers:
            if buffer.users() == buffer.own_users:
                if buffer.numbers >= numbers:
                    buffers.remove(buffer)
                    break
                too_small = buffer
        else:
            if too_small:
                buffers.remove(too_small)
            buffer = _Buffer(numbers, len(buffers))
        buffers.insert(0, buffer)
        if numbers > buffer.most_used:
            buffer.most_used = numbers
        return buffer.memory.as_strided(shape, strides)

    def holds(self, tensor: Tensor) -> bool:
        address = tensor.untyped_storage().data_ptr()
        return any(buffer.address == address for buffer in self._buffers)

    def end_run(self) -> None:
        self._runs += 1
        if self._runs % _REVIEW_RUNS == 0:
            self._buffers = [buffer for buffer in self._buffers if 2 * buffer.most_used > buffer.numbers]
            for buffer in self._buffers:
                buffer.most_used = 0
