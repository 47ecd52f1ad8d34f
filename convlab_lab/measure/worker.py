"""Inside a worker: sets one case up, then makes calls as the harness asks. Standard library only."""

from __future__ import annotations

import ctypes
import gc
import math
import os
import random
import re
import resource
import sys
import time
import timeit
import traceback
from multiprocessing.connection import Connection
from typing import Any

from convlab_base import linux
from convlab_lab.measure.observing import Observer
from convlab_lab.measure.subject import Call, CaseFailed, CaseSkipped, CaseWrong, Context, Subject

SWITCH_SECONDS = 2e-4  # to refill the caches after another process has had the CPU
_NO_MEMORY = re.compile("can't allocate memory|not enough memory")  # torch raises RuntimeError for it


def floating_point_state() -> str:
    half = 0.5  # a variable, so that the product is computed now, not when this file is compiled
    changes = []
    if sys.float_info.min * half == 0:
        changes.append("subnormals flushed to zero")
    if ctypes.CDLL(None).fegetround() != 0:
        changes.append("rounding mode changed")
    return ", ".join(changes) or "unchanged"


def _page_faults() -> int:
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        + resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
    )


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Session:
    """Each public method is a request that the harness can send."""

    def __init__(self, connection: Connection, data: Any, observer: Observer) -> None:
        self._connection, self._data, self._observer = connection, data, observer

    def setup(self, setup: Call, context: Context, variables: dict[str, str], keeps_memory: bool) -> None:
        os.environ.update(variables, OMP_NUM_THREADS=str(context.threads))
        if keeps_memory:
            linux.fix_malloc()
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(context.threads)
            torch.set_num_interop_threads(context.threads)
        self._context, context.serve = context, self._serve_from_within
        self._take(setup(self._data, context))

    def move_heap(self, seed: int) -> None:
        """A result's alignment can change a time by a fifth, and forks of one process would all share one."""
        linux.start_heap_at(16 * random.Random(seed).randrange(256))

    def _serve_from_within(self, subject: Subject) -> None:
        self._take(subject)
        self._connection.send(("ok", None))
        try:
            serve(self._connection, self)
        finally:
            os._exit(0)

    def _take(self, subject: Subject) -> None:
        self._subject = subject
        self._loop = self._subject.loop or timeit.Timer(self._subject.call).timeit
        gc.disable()

    def _call(self) -> Any:
        try:
            return self._subject.call()
        except RuntimeError as error:
            if self._subject.foreign:
                raise CaseFailed(error) from error
            raise

    def first_call(self) -> dict[str, Any]:
        can_measure_peak = linux.reset_peak_memory()
        before = linux.memory_status()
        start = time.perf_counter()
        result = self._call()
        seconds = time.perf_counter() - start
        after = linux.memory_status()
        peak = math.nan
        if can_measure_peak:  # less the library code that the call paged in
            peak = max(0, after["VmHWM"] - before["VmRSS"] - (after["RssFile"] - before["RssFile"]))
        return {"first_call_s": seconds, "peak_bytes": peak, **self._judge(result)}

    def observed_call(self) -> None:
        try:
            self._subject.call()
        finally:
            self.note_loaded()

    def note_loaded(self) -> None:
        self._observer.note_loaded()

    def examine(self) -> None:
        if self._subject.examine:
            self._subject.examine()

    def watch(self, calls: int, steps: int, most_seconds: float) -> list[float]:
        """The seconds of consecutive steps of that many calls, less those in which others had the CPU."""
        times: list[float] = []
        losses, deadline = [], time.perf_counter() + most_seconds
        while len(times) < steps and time.perf_counter() < deadline:
            waited = linux.waiting_seconds()
            times.append(self._loop(calls))
            waited = linux.waiting_seconds() - waited
            losses.append(waited and waited + SWITCH_SECONDS)
        quickest = min(times)
        return [max(seconds - losses[step], quickest) for step, seconds in enumerate(times)]

    def describe(self) -> dict[str, Any]:
        """Ends the screening."""
        self._context.screening = False
        empty = min(timeit.repeat(lambda: None, number=2000, repeat=5)) / 2000
        return {"empty_call_s": empty, "notes": self._context.notes | {"fp_state": floating_point_state()}}

    def pace(self, sample_seconds: float) -> float:
        """Seconds a call, roughly."""
        calls = 1
        while (seconds := self._loop(calls)) < sample_seconds / 2 and calls < 10**7:
            calls *= 4
        return min(seconds, self._loop(calls) if seconds < 10 * sample_seconds else math.inf) / calls

    def settle(self, quiet_calls: int, few_faults: int, most_calls: int, most_seconds: float) -> None:
        """Until enough calls in a row had few page faults. A fork copies each page that it first writes."""
        quiet, end = 0, time.perf_counter() + most_seconds
        for _ in range(most_calls):
            faults = _page_faults()
            self._loop(1)
            quiet = quiet + 1 if _page_faults() - faults <= few_faults else 0
            if quiet == quiet_calls or time.perf_counter() > end:
                return

    def pin(self, core: int) -> None:
        linux.pin(core)

    def sample(self, calls: int, rewarm: bool, check: bool) -> dict[str, Any]:
        """With `check`, the sample is one call whose own result is checked, to spare a slow case another."""
        subject = self._subject
        if rewarm:
            self._loop(1)
        inside = subject.inside() if subject.inside else 0.0
        faults, cpu = _page_faults(), _cpu_seconds()
        if check and not subject.loop:
            start = time.perf_counter()
            result = subject.call()
            seconds = time.perf_counter() - start
        else:
            seconds = self._loop(calls)
        cpu, faults = _cpu_seconds() - cpu, _page_faults() - faults
        sample = {
            "seconds": seconds / calls,
            "calls": calls,
            "cpu_seconds": cpu / calls,
            "page_faults": faults / calls,
            "inside_seconds": (subject.inside() - inside) / calls if subject.inside else math.nan,
        }
        if check:
            verdict = self.check() if subject.loop else self._judge(result)
            if not subject.loop:  # the user pays for freeing the result too
                start = time.perf_counter()
                del result
                sample["seconds"] = seconds + time.perf_counter() - start
            sample |= verdict
        return sample

    def check(self) -> dict[str, Any]:
        return self._judge(self._call())

    def _judge(self, result: Any) -> dict[str, Any]:
        return {"error": self._subject.error(result), "tolerance": self._subject.tolerance}


def serve(connection: Connection, session: Session) -> None:
    while True:
        request, arguments = connection.recv()
        try:
            reply = "ok", getattr(session, request)(*arguments)
        except CaseWrong as reason:
            reply = "wrong", str(reason)
        except CaseSkipped as reason:
            reply = "skipped", str(reason)
        except Exception as error:
            if isinstance(error, (CaseFailed, MemoryError)) or _NO_MEMORY.search(str(error)):
                reply = "failed", (str(error).strip().partition("\n")[0] or type(error).__name__)[:400]
            else:
                reply = "bug", traceback.format_exc()
        connection.send(reply)
