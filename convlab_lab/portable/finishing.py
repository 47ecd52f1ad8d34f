"""A generator or a coroutine does its work only when it is consumed or awaited."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Iterator
from functools import cache
from typing import Any


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a loop does not survive a fork."""
    return asyncio.new_event_loop()


async def _awaited(result: Awaitable[Any] | AsyncIterator[Any]) -> Any:
    return [item async for item in result] if isinstance(result, AsyncIterator) else await result


def is_lazy(result: Any) -> bool:
    return isinstance(result, (Iterator, AsyncIterator)) or inspect.isawaitable(result)


def finished(result: Any) -> Any:
    """An iterator's items as a list, a coroutine's result, or else the result itself."""
    if not is_lazy(result):
        return result
    if isinstance(result, Iterator):
        return list(result)
    return finished(_event_loop(os.getpid()).run_until_complete(_awaited(result)))
