"""Whether a variant remembers its answer. Repeated calls would then time a look-up, and not its work."""

import copy
import math
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from types import CodeType, FrameType
from typing import Any

import numpy as np

from convlab_base.paths import PACKAGES
from convlab_lab.experiments.study.arguments import first_change, nudged
from convlab_lab.experiments.study.cell import Arguments, Binder, Cell
from convlab_lab.experiments.study.sharing import is_library
from convlab_lab.measure.leaves import flattened
from convlab_lab.portable.finishing import finished

LOOK_UP_SECONDS = 3e-6  # at most
WORK_SECONDS = 5e-4  # at least, for a first call: a new process spends less than this on its page faults
# How much slower a call on new arguments must be. Caches and branch prediction alone can give a few times,
# and a build's first call on them also touches what `make_call` has allocated.
NEW_TO_PYTHON, NEW_TO_A_BUILD = 10, 100
NEW_TO_OTHER_CODE = 2  # if the repeated call also leaves out some of the user's code
TRIES = 3  # a single call may have been disturbed
QUICK_TRIES = 10  # on a busy machine, every other call of a pool of threads can stall
_CACHE = type(cache(len))
_OWN = {package.name for package in PACKAGES}
SLOW_CALL = 0.05  # seconds


def _caches() -> list[Any]:
    """The user's functions under functools.cache or lru_cache."""
    names = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    own = (found for found in names if not is_library(found.get("__file__")))
    return [value for found in own for value in list(found.values()) if type(value) is _CACHE]


def _hits(caches: list[Any]) -> int:
    return sum(function.cache_info().hits for function in caches)


def _arrays_in(value: Any) -> list[np.ndarray]:
    """Those whose memory is the value's own, and not a copy of its numbers."""
    first, second = ([leaf.value for leaf in flattened(value).values() if leaf.dtype] for _ in range(2))
    return [a for a, b in zip(first, second, strict=True) if np.may_share_memory(a, b) and a.flags.writeable]


def _is_never_written(call: Callable[[], Any], result: Any, arguments: Arguments) -> bool:
    """A reused output is filled by each call, and so loses a mark that is made in it."""
    arrays, given = _arrays_in(result), _arrays_in(arguments)
    if not arrays or any(np.may_share_memory(array, argument) for array in arrays for argument in given):
        return False
    kept = [array.copy() for array in arrays]
    for array in arrays:
        array[...] = array == 0
    marked = [array.copy() for array in arrays]
    is_unchanged = call() is result and all(map(np.array_equal, arrays, marked))
    for array, values in zip(arrays, kept, strict=True):
        array[...] = values
    return is_unchanged


def _new_arguments(cell: Cell, batch: int) -> Iterator[Arguments]:
    """Sets that no call has seen, as long as there are any."""
    vary = first_change(*map(flattened, cell.inputs)) or _texts(cell.inputs[0]) != _texts(cell.inputs[1])
    for index in range(2 + batch * QUICK_TRIES, 2 + (batch + 1) * QUICK_TRIES):
        made = cell.make_inputs(index) if vary else nudged(cell.inputs[0], 0.01, index)
        if vary or first_change(flattened(made), flattened(cell.inputs[0])):
            yield copy.deepcopy(made)


def _texts(arguments: Arguments) -> list[Any]:
    return [leaf.value for leaf in flattened(arguments).values() if isinstance(leaf.value, str | bytes)]


def _seconds(call: Callable[[], Any], calls: int = 1) -> float:
    return min(timeit.repeat(lambda: finished(call()), number=1, repeat=calls))


def _slowdown_when_new(bind: Binder, new_sets: Iterator[Arguments], known: Callable[[], Any]) -> float:
    """A first call's time over a repeated one's, for the set where that is least. 1 if it says nothing."""
    tried, least = [], math.inf  # the calls are kept alive, so that no later set gets the same addresses
    with suppress(Exception):  # the variant may insist on exact inputs
        for arguments in new_sets:
            tried.append(call := bind(*arguments))
            _seconds(known)  # wakes the threads that fell asleep while the arguments were made
            new = _seconds(call)
            least = min(least, new / _seconds(call, 1 if new > SLOW_CALL else TRIES))
            if new < LOOK_UP_SECONDS or least < NEW_TO_OTHER_CODE:
                return 1
            if new > SLOW_CALL and len(tried) >= TRIES:
                break
        return least if len(tried) >= TRIES else 1
    return 1


def _called_once(bind: Binder, *arguments: Any) -> Callable[[], Any]:
    """Its next call pays for no new memory and no plan. Only a cache of the last answer slows it much."""
    finished((call := bind(*arguments))())
    return call


def _steps(call: Callable[[], Any]) -> set[tuple[CodeType, int]]:
    """The instructions of the user's Python that a call runs."""
    steps = set()

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _OWN or is_library(frame.f_globals.get("__file__")):
            return None
        frame.f_trace_opcodes = True
        steps.add((frame.f_code, frame.f_lasti))
        return trace

    sys.settrace(trace)
    try:
        finished(call())
    finally:
        sys.settrace(None)
    return steps


def _skips_code_when_repeated(bind: Binder, new: Iterator[Arguments]) -> bool:
    """Warm caches and trained branch predictors make a repeated call faster too, but never shorter."""
    with suppress(Exception):
        calls = [bind(*arguments) for arguments in islice(new, TRIES)]
        return len(calls) == TRIES and all(_steps(call) - _steps(call) for call in calls)
    return False


def _is_looked_up(call: Callable[[], Any], result: Any, first: float) -> bool:
    """For a call that returns the same object each time, as an honest one does with a small number."""
    caches = _caches()
    hits = _hits(caches)
    is_quick = _seconds(call) < SLOW_CALL and _seconds(call, 5 * TRIES) < LOOK_UP_SECONDS
    return is_quick and (_hits(caches) > hits or (first > WORK_SECONDS and not _arrays_in(result)))


def evidence(cell: Cell, bind: Binder, arguments: Arguments, first: float, factor: float) -> str:
    """Empty if there is none. The variant's first call on the arguments took `first` seconds of CPU time."""
    call = function = bind(*arguments)
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, _CACHE) and function.cache_info().currsize:
        return "it is wrapped in functools.cache or lru_cache"
    start = time.perf_counter()
    result = finished(call())
    if time.perf_counter() - start > max(SLOW_CALL, first / NEW_TO_OTHER_CODE):
        return ""
    if finished(call()) is result:
        if _is_never_written(call, result, arguments):
            return "it returns the same array without writing to it"
        if _is_looked_up(call, result, first):
            return "it returns the same object each time, as fast as a look-up in a cache"
    slowdown = _slowdown_when_new(bind, _new_arguments(cell, 0), call)
    if slowdown >= factor:
        return f"a repeated call is over {factor} times as fast as one on new arguments"
    used = partial(_called_once, bind)
    if slowdown >= NEW_TO_PYTHON and _slowdown_when_new(used, _new_arguments(cell, 2), call) >= NEW_TO_PYTHON:
        return f"a repeated call is over {NEW_TO_PYTHON} times as fast as one that follows other arguments"
    if slowdown >= NEW_TO_OTHER_CODE and _skips_code_when_repeated(bind, _new_arguments(cell, 1)):
        return "a repeated call skips code that a call on new arguments runs, and takes under half its time"
    return ""
