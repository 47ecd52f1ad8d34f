"""Keeps a compiled graph's intermediate tensors between calls, so that a call faults in no new pages.

A graph without control flow asks for the same tensors in the same order on every call. The first call shows
how long each lives. Those that die within the call then share one block, and the rest are always new.
"""

import itertools
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from convlab.ops import pages

Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor]
Call = Callable[[list[Any]], Any]

_ALIGNMENT = 64


@dataclass
class _Request:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    size: int  # in bytes
    birth: int
    death: int | None = None


def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


class Workspaces:
    """Runs a graph. Calls that overlap in time get a workspace each."""

    def __init__(self, with_allocator: Callable[[Allocator], Call]) -> None:
        self._with_allocator = with_allocator
        self._places: list[tuple[_Request, int | None]] | None = None
        self._idle: deque[Call] = deque()  # no lock: its appends and pops are atomic

    def __call__(self, inputs: list[Any]) -> Any:
        if self._places is None:
            return self._observe(inputs)
        try:
            call = self._idle.pop()
        except IndexError:
            call = self._in_new_workspace(self._places)
        results = call(inputs)
        self._idle.append(call)  # after an exception it is dropped, as it stopped in mid-sequence
        return results

    def _observe(self, inputs: list[Any]) -> Any:
        requests, finalisers, clock = [], [], itertools.count()

        def record(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
            tensor = allocate(shape, strides, dtype)
            storage = tensor.untyped_storage()
            request = _Request(shape, strides, dtype, storage.nbytes(), next(clock))
            requests.append(request)
            finalisers.append(weakref.finalize(storage, lambda: setattr(request, "death", next(clock))))
            return tensor

        results = self._with_allocator(record)(inputs)
        for finaliser in finalisers:
            finaliser.detach()
        self._places = list(zip(requests, _offsets(requests), strict=True))
        return results

    def _in_new_workspace(self, places: list[tuple[_Request, int | None]]) -> Call:
        size = max((offset + request.size for request, offset in places if offset is not None), default=0)
        block = pages.empty((size,), torch.uint8).untyped_storage()
        # A storage each, because some operators read a tensor's place from the start of its storage.
        tensors = itertools.cycle(
            [
                None
                if offset is None
                else allocate((0,), (1,), r.dtype).set_(
                    block[offset : offset + r.size], 0, r.shape, r.strides
                )
                for r, offset in places
            ]
        )

        def take(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
            tensor = next(tensors)
            return allocate(shape, strides, dtype) if tensor is None else tensor

        return self._with_allocator(take)


def _offsets(requests: list[_Request]) -> list[int | None]:
    """The lowest free place for each tensor that dies. The largest go first, which leaves fewer gaps."""
    placed: list[tuple[int, int, int, int]] = []  # start, end, birth and death
    offsets = {}
    for request in sorted(requests, key=lambda request: -request.size):
        if request.death is None or not request.size:
            continue
        size, offset = -(-request.size // _ALIGNMENT) * _ALIGNMENT, 0
        for start, end, birth, death in sorted(placed):
            if birth < request.death and request.birth < death and start < offset + size:
                offset = max(offset, end)
        placed.append((offset, offset + size, request.birth, request.death))
        offsets[request.birth] = offset
    return [offsets.get(request.birth) for request in requests]
