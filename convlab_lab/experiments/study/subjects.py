"""A study's variants and builds as subjects."""

import copy
import gc
import time
from collections.abc import Mapping
from functools import partial
from timeit import Timer
from typing import Any

from threadpoolctl import threadpool_limits

from convlab_lab.experiments.study import remembering
from convlab_lab.experiments.study.arguments import first_change, refilled
from convlab_lab.experiments.study.cell import Arguments, Binder, Cell, calling, making
from convlab_lab.measure.checking import error_of
from convlab_lab.measure.leaves import flattened
from convlab_lab.measure.subject import CaseFailed, CaseSkipped, CaseWrong, Context, Subject, remembers
from convlab_lab.measure.user_code import blamed_on
from convlab_lab.portable.finishing import finished, is_lazy
from convlab_lab.portable.study_file import load, variants_of

MOST_RESTORING_SECONDS = 0.02  # in one sample, beyond ten times the calls' own time


class _Variant:
    """One variant in one worker, with its own copy of the arguments."""

    def __init__(self, cell: Cell, context: Context, bind: Binder, is_python: bool) -> None:
        self._cell, self._context, self._bind, self._is_python = cell, context, bind, is_python
        self._blame = partial(blamed_on, str(cell.file))
        self._is_lazy, self._first_seconds = "is_lazy" in context.notes, 0.0
        with self._blame():
            self._loaded, self._arguments = cell.inputs[0], copy.deepcopy(cell.inputs[0])
            self._call = bind(*self._arguments)
        context.stack.enter_context(threadpool_limits(context.threads))  # of BLAS, and of the build's OpenMP
        self.tolerance = cell.answers.tolerance if cell.answers else 0
        if context.screening:
            context.notes["tolerance"] = self.tolerance
            context.notes["inputs_vary"] = bool(first_change(*map(flattened, cell.inputs)))

    def _load(self, inputs: Arguments) -> None:
        """Into the same memory, which a cache may go by. `make_call` may have prepared the old values."""
        before, self._arguments = self._arguments, refilled(self._arguments, inputs)
        has_moved = any(old is not new for old, new in zip(before, self._arguments, strict=False))
        if self._is_python or has_moved or inputs is not self._loaded:
            self._call, self._loaded = self._bind(*self._arguments), inputs

    def _finish(self) -> Any:
        return finished(self._call())

    def call(self) -> Any:
        with self._blame():
            if self._cell.in_place:
                self._load(self._cell.inputs[0])
            start = time.process_time()
            result = self._call()
            self._first_seconds = self._first_seconds or time.process_time() - start
            if is_lazy(result):
                self._is_lazy = self._context.notes["is_lazy"] = True
            return finished(result)

    def loop(self, calls: int) -> float:
        """With the garbage collector on, as it is in a program."""
        with self._blame():
            if not self._cell.in_place:
                return Timer(self._finish if self._is_lazy else self._call, gc.enable).timeit(calls)
            gc.enable()
            seconds, made, deadline = 0.0, 0, time.perf_counter() + MOST_RESTORING_SECONDS
            while made < calls and (not made or time.perf_counter() < deadline + 10 * seconds):
                self._load(self._cell.inputs[0])
                call = self._finish if self._is_lazy else self._call
                start = time.perf_counter()
                call()
                seconds, made = seconds + time.perf_counter() - start, made + 1
            return seconds / made * calls

    def error(self, result: Any) -> float:
        return self._error_on(0, result, self._arguments)

    def examine(self) -> None:
        """Raises CaseWrong for a variant that remembers its answer."""
        with self._blame():
            self._load(self._cell.inputs[1])
            result = self._finish()
        if (second := self._error_on(1, result, self._arguments)) > self.tolerance:
            raise CaseWrong(
                f"it is right on the first inputs, but has an error of {second:.2g} on a second set. Does it "
                "remember its answer?"
            )
        with self._blame():
            self._load(self._cell.inputs[0])
        if self._cell.in_place:
            return
        factor = remembering.NEW_TO_PYTHON if self._is_python else remembering.NEW_TO_A_BUILD
        with self._blame():
            found = remembering.evidence(self._cell, self._bind, self._arguments, self._first_seconds, factor)
        if found:
            raise remembers(found)

    def _error_on(self, index: int, result: Any, arguments: Arguments) -> float:
        cell = self._cell
        changed = first_change(flattened(arguments, "arguments"), flattened(cell.inputs[index], "arguments"))
        if changed and not cell.in_place:
            raise CaseFailed(f"it writes to {changed}. If that is meant, give the study `in_place: true`")
        if not cell.answers:
            raise CaseFailed(
                "the study has no `reference` function, and no variant gave a result that could serve as the "
                "reference"
            )
        answer, scales = cell.answers.leaves[index], cell.answers.scales[index]
        return error_of(cell.outcome(result, arguments), answer, scales, cell.tolerance is None)


def _subject(cell: Cell, context: Context, bind: Binder, is_python: bool) -> Subject:
    if cell.declined:
        raise CaseSkipped(cell.declined)
    timed = _Variant(cell, context, bind, is_python)
    return Subject(timed.call, timed.error, timed.tolerance, timed.loop, examine=timed.examine)


def variant(cell: Cell, context: Context, name: str, knobs: Mapping[str, Any] = {}) -> Subject:
    return _subject(cell, context, calling(variants_of(load(cell.file))[name], knobs), is_python=True)


def built(cell: Cell, context: Context) -> Subject:
    return _subject(cell, context, making(cell.file, context.artifact), is_python=False)
