"""Whether a user's kernel remembers its answer. Repeated calls would then time only a look-up."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from convlab_lab.convolution.conv_data import ConvData
from convlab_lab.measure.leaves import as_array
from convlab_lab.measure.subject import CaseWrong, remembers

# How much slower a call on new values must be, in every try. A convolution does not branch on its values.
NEW_TO_A_KERNEL, TRIES = 4, 10
LEAST_WORK_SECONDS = 1e-4  # waking threads and refilling caches can explain less than this
SHRINKING = 0.9  # so slowly that 16-bit values stay in their normal range


def examine(data: ConvData, input: Any, bind: Callable[[], Callable[[], Any]]) -> None:
    """Changes the input in its own memory, which a cache may go by. Halving it needs no second reference.

    `bind` makes the call anew, since a driver may have prepared the old values.
    """
    input *= 0.5
    bias = 0 if data.bias is None else data.bias.reshape(-1, *[1] * len(data.workload.kernel))
    halved = replace(data, answer=(data.answer + bias) / 2).subject(bind())
    result, new = _timed(halved.call)
    if (error := halved.error(result)) > halved.tolerance:
        raise CaseWrong(
            f"it is right on the first input, but has an error of {error:.2g} once that is halved in the "
            "same memory. Does it remember its answer?"
        )
    if (values := as_array(result)).flags.writeable:
        values[...] = values == 0  # an honest call overwrites this mark, or returns another array
    again, repeated = _timed(halved.call)
    if halved.error(again) > halved.tolerance:
        raise remembers("a repeated call does not write its result")
    for attempt in range(TRIES):
        if attempt:  # the two calls above were the first
            input *= SHRINKING
            new, repeated = (_timed(halved.call)[1] for _ in range(2))
        if new < max(LEAST_WORK_SECONDS, NEW_TO_A_KERNEL * repeated):
            return
    raise remembers(f"a repeated call is over {NEW_TO_A_KERNEL} times as fast as one on new values")


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start
