"""A study's file under an interpreter that may lack NumPy. Results go to the harness, which checks them."""

from __future__ import annotations

import copy
import dataclasses
import gc
import hashlib
import pickle
import platform
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from timeit import Timer
from typing import Any

from convlab_lab.measure.subject import Call, CaseFailed, CaseSkipped, Context, Subject, remembers
from convlab_lab.measure.user_code import blamed_on, load_built
from convlab_lab.portable.apart import Restart, apart
from convlab_lab.portable.finishing import finished, is_lazy
from convlab_lab.portable.study_file import load, seeded_inputs, stopping_the_job, variants_of

CHECKER = "convlab_lab.measure.handed_over:error_against_file"
LOOK_UP_SECONDS, NEW_FACTOR = 3e-6, 100  # a repeated call this quick, and this much quicker than a new one


def plain(value: Any) -> Any:
    """In types that every version of Python and NumPy reads alike."""
    if hasattr(value, "detach"):
        dtype, value = str(value.dtype).rpartition(".")[2], value.detach()
        return {"array of": dtype, "values": (value.float() if "float16" in dtype else value).tolist()}
    if hasattr(value, "to_dict") and hasattr(value, "index"):
        return plain(value.to_dict())
    if getattr(getattr(value, "dtype", None), "kind", "O") in "biufc":
        return {"array of": value.dtype.name, "shape": list(value.shape), "bytes": value.tobytes()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {repr(key): plain(item) for key, item in value.items()}
    if isinstance(value, (set, frozenset)):
        return sorted(map(repr, value))
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    is_plain = value is None or type(value) in (bool, int, float, complex, str, bytes)
    return (
        value
        if is_plain
        else plain(value.tolist() if hasattr(value, "tolist") else getattr(value, "__dict__", repr(value)))
    )


def digest(value: Any) -> str:
    return hashlib.sha256(repr(plain(value)).encode()).hexdigest()


def facts(loaded: Any) -> dict[str, str]:
    """The versions of Python and of the packages that have been imported."""
    found = {"Python": platform.python_version()}
    for name in sorted({name.partition(".")[0] for name in sys.modules}):
        if "-packages/" in str(getattr(sys.modules.get(name), "__file__", "")):
            with suppress(Exception):
                found[name] = metadata.version(name)
    return found


@dataclasses.dataclass
class Cell:
    file: Path
    inputs: list[tuple[Any, ...]]  # the set that is timed, and a second to check on
    in_place: bool
    tolerance: float | None
    declined: str = ""
    answers: Path | None = None  # a file, which only the harness reads

    def outcome(self, result: Any, arguments: tuple[Any, ...]) -> bytes:
        return pickle.dumps(plain(arguments if result is None and self.in_place else finished(result)), 4)


def _binder(
    file: Path, name: str | None, artifact: str | None, knobs: Mapping[str, Any]
) -> Callable[..., Any]:
    if name is not None:
        return partial(partial, variants_of(load(file))[name], **knobs)
    return partial(load(file).make_call, load_built(artifact))


def make(
    file: Path, values: dict[str, Any], seed: int, in_place: bool, tolerance: float | None, **unused: Any
) -> Cell:
    cell = Cell(file, [], in_place, tolerance)
    with stopping_the_job(file):
        try:
            cell.inputs = [seeded_inputs(file, values, 2 * seed + index) for index in (0, 1)]
        except NotImplementedError as reason:
            cell.declined = f"{file.name}: inputs: {str(reason) or 'not implemented'}"
    return cell


def answers(cell: Any, candidates: list[tuple[Any, ...]], timeout: float) -> tuple[str, list[bytes]]:
    """A digest of any cell's inputs, and the answers of the reference, or of the first variant that works."""
    reference, plainly = getattr(load(cell.file), "reference", None), Cell(cell.file, [], cell.in_place, None)

    def by(candidate: tuple[Any, ...], restart: Restart) -> list[bytes]:
        bind = partial(partial, reference) if reference else _binder(cell.file, *candidate)
        return [plainly.outcome(bind(*given)(), given) for given in cell.inputs]

    # If a variant fails here, its own case will report it.
    found = (made for each in candidates for made in apart(partial(by, each), 2 * timeout) if made)
    return digest(cell.inputs), next(found, [])


def adopt(cell: Cell, answers: Path) -> None:
    cell.answers = answers


def timed(cell: Cell, context: Context, name: str | None = None, knobs: Mapping[str, Any] = {}) -> Subject:
    if cell.declined:
        raise CaseSkipped(cell.declined)
    blame = partial(blamed_on, str(cell.file))
    with blame():
        bind, arguments = _binder(cell.file, name, context.artifact, knobs), copy.deepcopy(cell.inputs[0])
        bound = bind(*arguments)

    def run(given: tuple[Any, ...], call: Callable[[], Any]) -> tuple[bytes, float]:
        with blame():
            start = time.perf_counter()
            result = call()
            if is_lazy(result):
                context.notes["is_lazy"] = True
            result = finished(result)
            seconds = time.perf_counter() - start
        return cell.outcome(result, given), seconds

    def afresh(index: int) -> tuple[bytes, float]:
        given = copy.deepcopy(cell.inputs[index])
        with blame():
            call = bind(*given)
        return run(given, call)

    def loop(calls: int) -> float:
        if cell.in_place:
            return afresh(0)[1] * calls
        with blame():
            call = (lambda: finished(bound())) if "is_lazy" in context.notes else bound
            return Timer(call, gc.enable).timeit(calls)

    def error(result: bytes) -> Any:
        if not cell.in_place and digest(arguments) != digest(cell.inputs[0]):
            raise CaseFailed("it writes to its arguments. If that is meant, give the study `in_place: true`")
        results = [result]
        if context.screening:
            second, seconds = afresh(1)
            results.append(second)
            repeated = min(loop(1) for _ in range(5)) if seconds < 1 else seconds
            if repeated < LOOK_UP_SECONDS and seconds > NEW_FACTOR * LOOK_UP_SECONDS:
                raise remembers()
        return Call(CHECKER, {"results": results, "answers": cell.answers, "tolerance": cell.tolerance})

    return Subject(lambda: (afresh(0) if cell.in_place else run(arguments, bound))[0], error, 0, loop)
