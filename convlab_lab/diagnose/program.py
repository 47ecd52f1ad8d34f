"""Any C or C++ code, for `blame`. It has no reference, so each build's output is kept to be compared."""

import pickle
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from convlab_lab.measure.subject import CaseFailed, Context, Subject
from convlab_lab.measure.user_code import driver_call, load_built


def make(folder: Path) -> Path:
    return folder


def _plain(result: Any) -> Any:
    """Numbers as an array, and anything else as text."""
    if isinstance(result, bytes | str | None):
        return result
    with suppress(TypeError, ValueError):
        return np.asarray(result.detach().double() if hasattr(result, "detach") else result, dtype=np.float64)
    return repr(result)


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
