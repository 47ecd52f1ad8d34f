"""Python's garbage collector, which by default takes a sixth of the time of drawing a report."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

ALLOCATIONS = 30_000  # between two collections


@contextmanager
def seldom_collecting() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(ALLOCATIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
