"""Runs code in a process of its own, so that a crash, a hang or a change to malloc stays there."""

from __future__ import annotations

import multiprocessing
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

Restart = Callable[[], None]


def apart(function: Callable[[Restart], Any], timeout: float | None = None) -> list[Any]:
    """A list of what it returned, which is empty if it raised, crashed or ran out of time.

    The function is given a call that starts the time limit anew. Its result comes back through a file, so
    that this process frees no large block. After that, malloc would keep such blocks, and the workers' calls
    would lose the page faults that they have in a program.
    """
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()

    def compute(file: IO[bytes]) -> None:
        with suppress(Exception):
            pickle.dump(function(partial(theirs.send, False)), file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            theirs.send(True)

    with TemporaryFile() as file:
        process = forking.Process(target=compute, args=[file])
        process.start()
        theirs.close()
        is_done = False
        with suppress(EOFError):
            while not is_done and ours.poll(timeout):
                is_done = ours.recv()
        process.kill()
        process.join()
        file.seek(0)
        with suppress(Exception):  # any class can refuse, in its own way
            return [pickle.load(file)] if is_done else []
    return []
