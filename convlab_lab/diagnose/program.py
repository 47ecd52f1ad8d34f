"""Any C or C++ code, for `blame`. It has no reference, so each build's output is kept to be compared."""

import pickle
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convlab_lab.measure import checking
from convlab_lab.measure.leaves import Leaf, Leaves, flattened
from convlab_lab.measure.subject import CaseFailed, CaseWrong, Context, Subject
from convlab_lab.measure.user_code import driver_call, load_built

ROUNDING = 1e-4  # of a returned value: what another order of summation may change


def make(folder: Path) -> Path:
    return folder


def _plain(result: Any) -> Leaves:
    """Only arrays and text, as another process may not know the result's other types."""
    return {
        place: leaf if leaf.dtype or isinstance(leaf.value, bytes | None) else Leaf(repr(leaf.value))
        for place, leaf in flattened(result).items()
    }


def _keeping_output(folder: Path, context: Context, call: Callable[[], Any]) -> Subject:
    def keep(result: Any) -> float:
        if context.screening:
            path = context.notes["output"] = folder / f"{context.seed}.pickle"
            path.write_bytes(pickle.dumps(_plain(result)))
        return 0.0

    return Subject(call, keep, 0)


def main(folder: Path, context: Context) -> Subject:
    def call() -> bytes:
        done = subprocess.run([str(context.artifact)], capture_output=True, stdin=subprocess.DEVNULL)
        if status := done.returncode:
            ending = (
                f"crashed: {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            )
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CaseFailed(f"the program {ending}" + (f" ({said})" if said else ""))
        return done.stdout

    return _keeping_output(folder, context, call)


def driven(folder: Path, context: Context, driver: Path) -> Subject:
    return _keeping_output(folder, context, driver_call(driver, load_built(context.artifact)))


class Difference(NamedTuple):
    text: str
    is_rounding: bool  # or there is none at all


def difference(first: Leaves, second: Leaves, first_name: str) -> Difference:
    """Text and whole numbers must be equal. Other numbers that a call returns may differ by rounding."""
    before, after = (leaves.get("result", Leaf(0)).value for leaves in (first, second))
    if all(isinstance(output, bytes | None) and not output for output in (before, after)):
        return Difference("not compared: there is none", True)
    if isinstance(before, bytes) and isinstance(after, bytes) and before != after:
        pairs = zip([*before.split(b"\n"), b"<end>"], [*after.split(b"\n"), b"<end>"], strict=False)
        lines = next((pair for pair in pairs if pair[0] != pair[1]), (b"", b""))
        old, new = (line.decode(errors="replace")[:80] for line in lines)
        return Difference(f"differs: {new!r} where the {first_name} build prints {old!r}", False)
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
