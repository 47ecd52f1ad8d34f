"""A study's inputs and right answers for one cell, and its variants and builds as subjects."""

import copy
import multiprocessing
import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from timeit import Timer
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from convlab_base.errors import UserError
from convlab_lab.experiments.study.study_file import StudyFile, stopping_the_job
from convlab_lab.experiments.study.values import (
    Leaf,
    default_tolerance,
    error_of,
    first_change,
    flattened,
    outline,
    refilled,
)
from convlab_lab.measure.subject import CaseFailed, CaseSkipped, CaseWrong, Context, Subject
from convlab_lab.measure.user_code import blamed_on, load_built

Arguments = tuple[Any, ...]
Binder = Callable[..., Callable[[], Any]]  # from arguments to the call to time
MOST_RESTORING_SECONDS = 0.02  # in one sample


@dataclass
class Cell:
    study: StudyFile
    in_place: bool
    tolerance: float | None
    inputs: list[Arguments]  # the set that is timed, and a second that shows up a remembered answer
    answers: list[dict[str, Leaf]]  # for each set; none if there is no reference and nothing works
    declined: str = ""

    def outcome(self, result: Any, arguments: Arguments) -> dict[str, Leaf]:
        """A function that works in place and returns nothing is judged by its arguments."""
        return flattened(arguments, "arguments") if result is None and self.in_place else flattened(result)

    def answers_by(self, bind: Binder) -> list[dict[str, Leaf]]:
        copies = map(copy.deepcopy, self.inputs)
        return [copy.deepcopy(self.outcome(bind(*arguments)(), arguments)) for arguments in copies]

    def share_with(self, earlier: "Cell") -> bool:
        """Gives an earlier revision's cell the same inputs and answers, if its own are of the same kind."""
        if self.declined or earlier.declined:
            return True
        if outline(flattened(self.inputs[0])) != outline(flattened(earlier.inputs[0])):
            return False
        if hasattr(self.study.module, "reference") or not earlier.answers:
            earlier.inputs, earlier.answers = self.inputs, self.answers
        else:  # so that a lone variant which has changed its answer is wrong
            self.inputs, self.answers = earlier.inputs, earlier.answers
        return True


def _seeded_inputs(study: StudyFile, values: dict[str, Any], seed: int) -> Arguments:
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    made = study.module.inputs(**values)
    return made if isinstance(made, tuple) else (made,)


def _calling(function: Any) -> Binder:
    return partial(partial, function)


def _making(study: StudyFile, artifact: str | None) -> Binder:
    def bind(*arguments: Any) -> Callable[[], Any]:
        call = study.module.make_call(load_built(artifact), *arguments)
        if not callable(call):
            raise TypeError("make_call must return the function to time")
        return call  # type: ignore[no-any-return]

    return bind


def _answers_apart(cell: Cell, bind: Binder, timeout: float) -> list[dict[str, Leaf]]:
    """In a process of its own, since a variant may crash or hang."""
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe()

    def compute() -> None:
        with suppress(Exception):
            theirs.send(cell.answers_by(bind))

    process = forking.Process(target=compute)
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(2 * timeout) else []
    except EOFError:
        return []
    finally:
        process.kill()
        process.join()


def make(
    file: Path,
    roots: tuple[Path, ...],
    values: dict[str, Any],
    seed: int,
    in_place: bool,
    tolerance: float | None,
    artifacts: tuple[str, ...] = (),
    timeout: float = 0,
    is_checked: bool = True,
) -> Cell:
    study = StudyFile(file, roots)
    cell, reference = Cell(study, in_place, tolerance, [], []), getattr(study.module, "reference", None)
    with study.active(), stopping_the_job(file):
        try:
            cell.inputs = [_seeded_inputs(study, values, 2 * seed + index) for index in (0, 1)]
        except NotImplementedError as reason:
            cell.declined = f"{file.name}: inputs: {str(reason) or 'not implemented'}"
            return cell
        if reference and is_checked:
            cell.answers = cell.answers_by(_calling(reference))
    if is_checked and not reference:
        candidates = [*map(_calling, study.variants.values()), *(_making(study, path) for path in artifacts)]
        cell.answers = next(filter(None, (_answers_apart(cell, bind, timeout) for bind in candidates)), [])
    if cell.answers and all(leaf.value is None for leaf in cell.answers[0].values()):
        raise UserError(
            f"{file.name}: {'reference' if reference else 'its first variant'} returns nothing, so nothing "
            "can be "
            "checked. Return the result, or set `in_place: true` if it is left in the arguments."
        )
    return cell


class _Variant:
    """One variant in one worker, with its own copy of the arguments."""

    def __init__(self, cell: Cell, context: Context, bind: Binder, is_python: bool) -> None:
        self._cell, self._context, self._bind, self._is_python = cell, context, bind, is_python
        self._blame = partial(blamed_on, str(cell.study.path))
        cell.study.activate()
        self._padding = bytearray(64 * random.Random(context.seed).randrange(1, 64))  # moves the copy
        with self._blame():
            self._arguments = copy.deepcopy(cell.inputs[0])
            self._call = bind(*self._arguments)
        context.stack.enter_context(threadpool_limits(context.threads))  # of BLAS, and of the build's OpenMP
        flat = flattened(cell.inputs[0]), *cell.answers[:1]
        self.tolerance = default_tolerance(*flat) if cell.tolerance is None else cell.tolerance
        if context.screening:
            context.notes["tolerance"] = self.tolerance
            context.notes["inputs_vary"] = bool(first_change(*map(flattened, cell.inputs)))

    def _load(self, inputs: Arguments) -> None:
        before, self._arguments = self._arguments, refilled(self._arguments, inputs)
        if self._is_python or any(old is not new for old, new in zip(before, self._arguments, strict=False)):
            self._call = self._bind(*self._arguments)

    def call(self) -> Any:
        with self._blame():
            if self._cell.in_place:
                self._load(self._cell.inputs[0])
            return self._call()

    def loop(self, calls: int) -> float:
        with self._blame():
            if not self._cell.in_place:
                return Timer(self._call).timeit(calls)
            seconds, made, deadline = 0.0, 0, time.perf_counter() + MOST_RESTORING_SECONDS
            while made < calls and (not made or time.perf_counter() < deadline):
                self._load(self._cell.inputs[0])
                start = time.perf_counter()
                self._call()
                seconds, made = seconds + time.perf_counter() - start, made + 1
            return seconds / made * calls

    def error(self, result: Any) -> float:
        error = self._error_on(0, result, self._arguments)
        if not self._context.screening or error > self.tolerance:
            return error
        with self._blame():
            if self._is_python:  # in the same memory, which a cache may go by
                self._load(self._cell.inputs[1])
                arguments, result = self._arguments, self._call()
            else:  # make_call may have prepared the first arguments
                arguments = copy.deepcopy(self._cell.inputs[1])
                result = self._bind(*arguments)()
        if (second := self._error_on(1, result, arguments)) > self.tolerance:
            raise CaseWrong(
                f"it is right on the first inputs, but has an error of {second:.2g} on a second set. Does it "
                "remember its answer?"
            )
        if self._is_python:
            self._load(self._cell.inputs[0])
        return max(error, second)

    def _error_on(self, index: int, result: Any, arguments: Arguments) -> float:
        cell = self._cell
        changed = first_change(flattened(arguments, "arguments"), flattened(cell.inputs[index], "arguments"))
        if changed and not cell.in_place:
            raise CaseFailed(f"it writes to {changed}. If that is meant, give the study `in_place: true`")
        if not cell.answers:
            raise CaseFailed("there is no reference, and no variant gave an answer that could stand for one")
        return error_of(cell.outcome(result, arguments), cell.answers[index], cell.tolerance is None)


def _subject(cell: Cell, context: Context, bind: Binder, is_python: bool) -> Subject:
    if cell.declined:
        raise CaseSkipped(cell.declined)
    timed = _Variant(cell, context, bind, is_python)
    return Subject(timed.call, timed.error, timed.tolerance, timed.loop)


def variant(cell: Cell, context: Context, name: str) -> Subject:
    return _subject(cell, context, _calling(cell.study.variants[name]), is_python=True)


def built(cell: Cell, context: Context) -> Subject:
    return _subject(cell, context, _making(cell.study, context.artifact), is_python=False)
