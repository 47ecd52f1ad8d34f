"""A generator or a coroutine does its work only when it is consumed or awaited, and a GPU does it later."""

from __future__ import annotations

import asyncio
import inspect
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Iterator
from functools import cache
from typing import Any


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a loop does not survive a fork."""
    return asyncio.new_event_loop()


async def _awaited(result: Awaitable[Any] | AsyncIterator[Any]) -> Any:
    return [item async for item in result] if isinstance(result, AsyncIterator) else await result


def _uses_gpu() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()


def _is_deferred(result: Any) -> bool:
    return isinstance(result, (Iterator, AsyncIterator)) or inspect.isawaitable(result)


def is_lazy(result: Any) -> bool:
    return _is_deferred(result) or _uses_gpu()


def finished(result: Any) -> Any:
    """An iterator's items as a list, a coroutine's result, or else the result itself."""
    if isinstance(result, Iterator):
        result = list(result)
    elif _is_deferred(result):
        return finished(_event_loop(os.getpid()).run_until_complete(_awaited(result)))
    if _uses_gpu():
        sys.modules["torch"].cuda.synchronize()
    return result
