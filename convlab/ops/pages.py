"""Memory for large results that is quick to write: huge pages, recycled when their tensor is gone.

Faulting in and zeroing new pages takes as long as a gather itself, and varies far more from call to call.
"""

import contextlib
import ctypes
import math
import mmap
import weakref
from collections import deque

import torch
from torch import Tensor

ALWAYS_FRESH = 32 << 20  # bytes, from which malloc maps new pages for every tensor
_HUGE_PAGE = 2 << 20
_SMALLEST = 2 * _HUGE_PAGE
# Untouched pages cost nothing, and let the next result be a little larger than this one.
_HEADROOM = 1.25

# No lock: a deque's appends and pops are atomic, and a finaliser may run at any point of any thread.
_spares: deque[mmap.mmap] = deque(maxlen=2)


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """An uninitialised, contiguous CPU tensor. Like one from NumPy, a large one cannot grow by `resize_`."""
    size = math.prod(shape) * dtype.itemsize
    mapping = None if size < _SMALLEST else _take_spare(size) or _map(size)
    if mapping is None:
        return torch.empty(shape, dtype=dtype, device="cpu")
    lease = memoryview(mapping)[:size]  # the storage holds the only reference to it
    weakref.finalize(lease, _give_back, mapping).atexit = False
    storage = torch.frombuffer(lease, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).resize_(shape)


def prefer_huge(tensor: Tensor) -> None:
    """Asks for huge pages under a new tensor of torch's own. They are far quicker to fault in."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(tensor.data_ptr() + skipped), ctypes.c_size_t(tensor.nbytes - skipped)
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)


def for_weights(size: int) -> Tensor:
    """Uninitialised bytes that are written once and read on every call.

    A model's weights outgrow the TLB, and on small pages each 4 KiB of them starts with a miss.
    """
    whole = math.ceil(size / _HUGE_PAGE) * _HUGE_PAGE
    mapping = _map(whole + _HUGE_PAGE) if whole <= 2 * size else None
    if mapping is None:
        return torch.empty(size, dtype=torch.uint8, device="cpu")
    memory = torch.frombuffer(mapping, dtype=torch.uint8)
    start = -memory.data_ptr() % _HUGE_PAGE
    return memory[start : start + size]


def _take_spare(size: int) -> mmap.mmap | None:
    with contextlib.suppress(IndexError):  # another thread took the last one
        for _ in range(len(_spares)):
            mapping = _spares.pop()
            if size <= len(mapping) <= 2 * size:
                return mapping
            _spares.appendleft(mapping)
    return None


def _map(size: int) -> mmap.mmap | None:
    try:
        mapping = mmap.mmap(-1, math.ceil(size * _HEADROOM / _HUGE_PAGE) * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        _spares.clear()
        return None  # torch may still find the memory, or else raises its own error
    _advise(mapping, "MADV_HUGEPAGE")
    return mapping


def _give_back(mapping: mmap.mmap) -> None:
    # The system may now take these pages whenever it runs short. Until then, writing to them costs no fault.
    if _advise(mapping, "MADV_FREE"):
        _spares.append(mapping)


def _advise(mapping: mmap.mmap, advice: str) -> bool:
    try:
        mapping.madvise(getattr(mmap, advice))
    except (AttributeError, OSError):
        return False  # not on this system
    return True
