"""Row look-ups in a large table, and the stages of a function around one."""

import itertools
import mmap
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from convlab.ops.gather import gather_rows
from convlab_base import linux
from convlab_lab.measure.subject import CaseSkipped, Context, Subject

ID_SETS = 16
CACHED_TABLE_BYTES = 256_000
CHECKED_ROWS = 1024


@dataclass
class Tables:
    tables: dict[str, np.ndarray]
    ids: np.ndarray


def _terms(ids: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each value of the table is the sum of these two, so the right answer needs no second look-up."""
    return ids.astype(np.float32)[:, None], np.arange(width, dtype=np.float32) * 4096


def _table(rows: int, width: int, huge_pages: bool) -> np.ndarray:
    # Mapped directly: NumPy would ask for huge pages, which a torch tensor does not.
    memory = mmap.mmap(-1, rows * width * 4, flags=mmap.MAP_PRIVATE)
    if huge_pages:
        linux.advise_huge_pages(memory)
    return np.add(*_terms(np.arange(rows), width), out=np.frombuffer(memory, np.float32).reshape(rows, width))


def make(rows: int, count: int, width: int, seed: int, with_huge_pages: bool) -> Tables:
    tables = {"plain": _table(rows, width, huge_pages=False)}
    if with_huge_pages:
        tables["huge-table"] = _table(rows, width, huge_pages=True)
    return Tables(tables, np.random.default_rng(seed).integers(rows, size=(ID_SETS, count)))


def _visited(table: np.ndarray) -> np.ndarray:
    """A fork marks every page as never read, which slows the first read of each and defeats prefetching."""
    table.reshape(-1)[:: mmap.PAGESIZE // table.itemsize].max()
    return table


class _Feed:
    """New ids for each call, and the check of a result against the last of them."""

    def __init__(self, ids: np.ndarray, width: int, context: Context) -> None:
        self._sets = itertools.cycle(torch.from_numpy(ids).unbind())
        self._width, self._context = width, context
        for _ in range(1 + context.seed % ID_SETS):  # so that no neighbour has just fetched the same rows
            self()

    def __call__(self) -> Tensor:
        self.last = next(self._sets)
        return self.last

    def error(self, result: Any, ids: np.ndarray | None = None) -> float:
        """Every row when screening; after that, rows from all over, since a result is hundreds of MB."""
        ids, result = self.last.numpy() if ids is None else ids, np.asarray(result)
        if result.shape != (len(ids), self._width):
            return np.inf
        step = max(1, len(ids) // CHECKED_ROWS)
        blocks = [slice(start, start + CHECKED_ROWS) for start in range(0, len(ids), CHECKED_ROWS)]
        for rows in blocks if self._context.screening else [slice(self._context.seed % step, None, step)]:
            if not np.array_equal(result[rows], np.add(*_terms(ids[rows], self._width))):
                return np.inf
        return 0.0


def _start_busy_neighbour() -> None:
    """It shares the worker's process group, so it runs only while this case does."""
    if not os.fork():
        source, target = np.ones((2, 4_000_000))
        while True:
            np.copyto(target, source)


def look_up(data: Tables, context: Context, way: str, change: str = "") -> Subject:
    if change == "busy-neighbour":
        _start_busy_neighbour()
    array, ids = _visited(data.tables.get(change, data.tables["plain"])), data.ids
    width = array.shape[1]
    if change == "sorted-ids":
        ids = np.sort(ids)
    elif change == "small-table":
        ids = ids % max(1, CACHED_TABLE_BYTES // (4 * width))
    feats, feed, out = (
        torch.from_numpy(array),
        _Feed(ids, width, context),
        torch.empty(ids.shape[1], width) if way.endswith("-out") else None,
    )
    ways: dict[str, Callable[[], Any]] = {
        "indexing": lambda: feats[feed()],
        "select": lambda: torch.index_select(feats, 0, feed()),
        "select-out": lambda: torch.index_select(feats, 0, feed(), out=out),
        "embedding": lambda: F.embedding(feed(), feats),
        "take": lambda: np.take(array, feed().numpy(), axis=0),
        "gather-rows": lambda: gather_rows(feats, feed()),
        "gather-rows-out": lambda: gather_rows(feats, feed(), out=out),
    }
    return Subject(ways[way], feed.error, 0)


def contiguous_copy(data: Tables, context: Context) -> Subject:
    """As many bytes as a look-up moves, from a new place each call, into memory that is already mapped."""
    feats = torch.from_numpy(_visited(data.tables["plain"]))
    rows, width = feats.shape
    count = min(rows, data.ids.shape[1])
    feed, out = _Feed(data.ids[:, :1] % (rows - count + 1), width, context), torch.empty(count, width)

    def call() -> Tensor:
        return out.copy_(feats.narrow(0, int(feed()), count))

    return Subject(call, lambda result: feed.error(result, int(feed.last) + np.arange(count)), 0)


def stage(data: Tables, context: Context, name: str) -> Subject:
    """The asker's function: ids into a buffer, the look-up, rows into the buffer that the device reads."""
    feats = torch.from_numpy(_visited(data.tables["plain"]))
    count, width = data.ids.shape[1], feats.size(1)
    feed, buffer, staging = (
        _Feed(data.ids, width, context),
        torch.empty(count, dtype=torch.int64),
        torch.empty(count, width),
    )
    device = context.notes["device"] = "cuda" if torch.cuda.is_available() else "cpu"
    on_device = {ids.data_ptr(): ids.to(device) for ids in (feed() for _ in range(ID_SETS))}

    def copy_ids() -> Tensor:
        return buffer.copy_(on_device[feed().data_ptr()])

    if name == "copy-ids":
        return Subject(copy_ids, lambda result: float(not torch.equal(result, feed.last)), 0)
    if name == "stage-rows":
        rows = feats[feed()]
        return Subject(lambda: staging.copy_(rows), feed.error, 0)
    return Subject(lambda: staging.copy_(feats[copy_ids()]), feed.error, 0)


def device_to_host(data: Tables, context: Context, synchronise: bool) -> Subject:
    """The blocking copy of the ids after other GPU work was queued. Only the copy is on the clock."""
    if not torch.cuda.is_available():
        raise CaseSkipped("no CUDA device")
    ids = torch.from_numpy(data.ids[0])
    on_device, buffer, matrix = ids.cuda(), torch.empty_like(ids), torch.ones(4096, 4096, device="cuda")

    def loop(calls: int) -> float:
        seconds = 0.0
        for _ in range(calls):
            torch.mm(matrix, matrix)
            if synchronise:
                torch.cuda.synchronize()
            start = time.perf_counter()
            buffer.copy_(on_device)
            seconds += time.perf_counter() - start
        return seconds

    return Subject(
        lambda: buffer.copy_(on_device), lambda result: float(not torch.equal(result, ids)), 0, loop
    )
