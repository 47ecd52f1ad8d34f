"""Writes into folders that users keep files in too, and knows afterwards which files are convlab's.

Each file's hash is noted in a file of its own, in a hidden folder, so that jobs can write side by side.
"""

import sys
from collections.abc import Collection
from itertools import count
from pathlib import Path

from convlab_lab.files import sha256, write_text

NOTES = ".written"


def _note_of(path: Path) -> Path:
    return path.parent / NOTES / f"{path.name}.sha256"


def note(path: Path) -> None:
    """Call once the file is written."""
    (path.parent / NOTES).mkdir(exist_ok=True)
    _note_of(path).write_text(sha256(path))


def is_ours(path: Path) -> bool:
    """A file that was edited afterwards is the user's."""
    noted = _note_of(path)
    return path.is_file() and noted.is_file() and noted.read_bytes() == sha256(path).encode()


def make_room(path: Path) -> None:
    """Renames a file of the user's that has this name, in a folder that they chose."""
    if path.is_file() and not is_ours(path):
        names = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        print(
            f"{path} has been edited or was not written by convlab, so it is kept as {kept.name}.",
            file=sys.stderr,
        )


def write(path: Path, text: str) -> None:
    write_text(path, text)
    note(path)


def write_output(path: Path, text: str) -> None:
    """For the folder that a command's --out names."""
    make_room(path)
    write(path, text)


def remove(path: Path) -> None:
    if is_ours(path):
        path.unlink()
    _note_of(path).unlink(missing_ok=True)


def remove_others(folder: Path, stems: Collection[str]) -> None:
    """Removes the files that convlab wrote earlier, and that have none of these names."""
    for noted in list((folder / NOTES).glob("*.sha256")):
        if (path := folder / noted.stem).stem not in stems:
            remove(path)
