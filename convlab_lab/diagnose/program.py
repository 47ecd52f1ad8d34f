"""Any C or C++ code, for `blame`. It has no reference, so each build's output is kept to be compared."""

import ctypes
import pickle
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convlab_lab.measure import checking
from convlab_lab.measure.leaves import Leaf, Leaves, flattened
from convlab_lab.measure.programs import Outcome, Run, Runner
from convlab_lab.measure.subject import Call, CaseWrong, Context, Subject
from convlab_lab.measure.user_code import driver_call, load_built

ROUNDING = 1e-4  # of a returned value: what another order of summation may change
SAMPLING_SECONDS = 0.7


def make(folder: Path) -> Path:
    return folder


def _plain(result: Any) -> Leaves:
    """Only arrays and text, as another process may not know the result's other types."""
    return {
        place: leaf if leaf.dtype or isinstance(leaf.value, bytes | None) else Leaf(repr(leaf.value))
        for place, leaf in flattened(result).items()
    }


def _keeping_output(
    folder: Path, context: Context, subject: Subject, plain: Callable[[Any], Leaves]
) -> Subject:
    def keep(result: Any) -> float:
        if context.screening:
            path = context.notes["output"] = folder / f"{context.seed}.pickle"
            path.write_bytes(pickle.dumps(plain(result)))
        return 0.0

    return replace(subject, error=keep)


def main(folder: Path, context: Context, run: Run) -> Subject:
    runner = Runner(run, context)
    context.notes.setdefault("start_seconds", runner.start_seconds)

    def streams(outcome: Outcome) -> Leaves:
        return {"result": Leaf(outcome.outputs["stdout"]), "stderr": Leaf(outcome.outputs["stderr"])}

    timed = Subject(runner.call, float, 0, runner.loop)
    return _keeping_output(folder, context, timed, streams)


def driven(folder: Path, context: Context, driver: Path) -> Subject:
    timed = Subject(driver_call(driver, load_built(context.artifact)), float, 0)
    return _keeping_output(folder, context, timed, _plain)


def sampled(folder: Path, context: Context, setup: Call, sampler: Path) -> Subject:
    """Leaves in the notes where the build's time goes. Nothing of it is timed."""
    if context.screening:
        log, library = Path(context.scratch, "samples"), ctypes.CDLL(str(sampler))
        if run := setup.arguments.get("run"):
            variables = {"LD_PRELOAD": str(sampler), "CONVLAB_SAMPLES": str(log)}
            setup = replace(setup, arguments={"run": replace(run, variables=variables)})
        call, runs, deadline = setup(folder, context).call, 0, time.monotonic() + SAMPLING_SECONDS
        if not run:
            library.convlab_start_sampling()
        while not runs or time.monotonic() < deadline:
            call()
            runs += 1
        library.convlab_stop_sampling(bytes(log))
        context.notes |= {"places": log.read_text(errors="replace").splitlines(), "runs": runs}
    return Subject(time.time, lambda result: 0.0, 0)


class Difference(NamedTuple):
    text: str
    is_rounding: bool  # or there is none at all


def difference(first: Leaves, second: Leaves, first_name: str) -> Difference:
    """Text and whole numbers must be equal. Other numbers that a call returns may differ by rounding."""
    values = [leaf.value for leaves in (first, second) for leaf in leaves.values()]
    if all(isinstance(value, bytes | None) and not value for value in values):
        return Difference("not compared: there is none", True)
    for place in ("result", "stderr"):
        before, after = (leaves.get(place, Leaf(0)).value for leaves in (first, second))
        if isinstance(before, bytes) and isinstance(after, bytes) and before != after:
            pairs = zip([*before.split(b"\n"), b"<end>"], [*after.split(b"\n"), b"<end>"], strict=False)
            lines = next((pair for pair in pairs if pair[0] != pair[1]), (b"", b""))
            old, new = (line.decode(errors="replace")[:80] for line in lines)
            stream = " to stderr" * (place == "stderr")
            return Difference(f"differs: {new!r} where the {first_name} build prints {old!r}{stream}", False)
    numbers = {place: leaf.value for place, leaf in first.items() if leaf.is_inexact}
    try:
        error = checking.error_of(
            second, first, {place: checking.own_scale(a) for place, a in numbers.items()}
        )
    except CaseWrong:
        return Difference("differs", False)
    is_whole = all(np.array_equal(array, array.round(), equal_nan=True) for array in numbers.values())
    allowed = 0 if is_whole else max(ROUNDING, checking.default_tolerance(first))
    return Difference(f"differs by {error:.2g} of a value" if error else "same", error <= allowed)
