"""Gives a cell at two revisions the same inputs and the same answer. Each is in a process of its own."""

import pickle
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from convlab_lab.experiments.study.cell import Cell
from convlab_lab.measure.leaves import flattened
from convlab_lab.portable.study_file import load


class Outline(NamedTuple):
    shapes: dict[str, Any]  # what the arguments are, apart from their values
    has_reference: bool
    has_answers: bool
    is_settled: bool  # there is nothing to share, or nothing more


def is_library(file: Any) -> bool:
    """Whether a module with that file is Python's or an installed package's. A side's own are in scratch."""
    if not isinstance(file, str):
        return True
    return ("-packages/" in file and "/.convlab-" not in file) or file.startswith(
        sysconfig.get_path("stdlib")
    )


class _LibraryTypesOnly(pickle.Unpickler):
    """An object of the user's own class may have other fields in another revision."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if not is_library(getattr(sys.modules[module], "__file__", None)):
            raise pickle.UnpicklingError(name)
        return found


def _pickled(value: Any) -> bytes:
    with suppress(Exception):  # any class can refuse, in its own way
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return b""


def outline(cell: Cell) -> Outline:
    leaves = flattened(cell.inputs[:1])
    shapes = {place: (leaf.dtype, leaf.value.shape) if leaf.dtype else None for place, leaf in leaves.items()}
    has_reference = hasattr(load(cell.file), "reference")
    return Outline(shapes, has_reference, bool(cell.answers), bool(cell.declined or cell.before_aligning))


def offer(cell: Cell) -> tuple[bytes, bytes]:
    return _pickled(cell.inputs), _pickled(cell.answers)


def adopt(cell: Cell, inputs: Path | None, answers: Path) -> None:
    """Where that cannot be done, the cell keeps what it made from the same seeds."""
    cell.before_aligning = cell.inputs, cell.answers
    with suppress(Exception):
        theirs = _read(inputs, _LibraryTypesOnly) if inputs else cell.inputs
        cell.inputs, cell.answers = theirs, _read(answers, pickle.Unpickler)


def _read(path: Path, reader: type[pickle.Unpickler]) -> Any:
    with path.open("rb") as file:
        return reader(file).load()
