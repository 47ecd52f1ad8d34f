"""A library's best setting for a workload, found by trying each one while its case is screened."""

import timeit
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from convlab_lab.measure.subject import Context

T = TypeVar("T")
TRIAL_SECONDS = 0.02  # for each setting, beyond its first two calls
MOST_CALLS = 20
LONG_CALL = 0.1  # seconds


def _seconds(call: Callable[[], Any]) -> float:
    quickest = timeit.timeit(call, number=1)
    if quickest < LONG_CALL:  # a first call often prepares something, which matters less in a long one
        quickest = min(quickest, timeit.timeit(call, number=1))
    more = min(MOST_CALLS, int(TRIAL_SECONDS / quickest))
    return min([quickest, *timeit.repeat(call, number=1, repeat=more)])


def fastest(
    context: Context, note: str, settings: Sequence[T], make_call: Callable[[T], Callable[[], Any]]
) -> Callable[[], Any]:
    """The call with the best of the settings. That one is stored as `note`, and later workers use it."""
    if context.screening:
        has_choice = len(settings) > 1
        context.notes[note] = (
            min(settings, key=lambda s: _seconds(make_call(s))) if has_choice else settings[0]
        )
    return make_call(context.notes[note])
