"""Runs the user's code in a process of its own, so that a crash or a hang costs only that call."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from typing import Any


def apart(function: Callable[[], Any], timeout: float | None = None) -> list[Any]:
    """A list of what it returned, which is empty if it raised, crashed or ran out of time."""
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()
    process = forking.Process(target=lambda: theirs.send(function()))
    process.start()
    theirs.close()
    try:
        return [ours.recv()] if ours.poll(timeout) else []
    except EOFError:
        return []
    finally:
        process.kill()
        process.join()
