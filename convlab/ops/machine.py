"""What a plan depends on besides its problem."""

import functools
from typing import NamedTuple

import torch

from convlab.ops import library
from convlab_base import linux


class Machine(NamedTuple):
    vector_bytes: int  # of our kernels
    torch_vector_bytes: int
    l2_bytes: int
    l3_bytes: int
    threads: int


@functools.cache
def machine_with(threads: int) -> Machine:
    caches = linux.caches()
    l2_bytes = _read_size(caches.get("L2 unified", "")) or 1 << 20
    l3_bytes = _read_size(caches.get("L3 unified", "")) or 8 * l2_bytes
    torch_vector_bytes = {"AVX512": 64, "AVX2": 32}.get(torch.backends.cpu.get_cpu_capability(), 16)
    return Machine(
        library.function("convlab_vector_bytes")(), torch_vector_bytes, l2_bytes, l3_bytes, threads
    )


def _read_size(text: str) -> int:
    """Bytes from Linux's "1024K", or 0."""
    return int(text[:-1]) << 10 if text.endswith("K") and text[:-1].isdigit() else 0
