"""Files that are never seen half written or left behind, and fingerprints of content."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from convlab_base.errors import UserError

_STAGED = re.compile(r"\.\w+\.\d+\.\d+\.part$")
_COMPILED_SUFFIXES = (".pyc", ".whl", ".egg", ".gch", ".pch")
# ELF, an archive, a thin archive, LLVM bitcode and Mach-O.
_COMPILED_STARTS = (b"\x7fELF", b"!<arch>", b"!<thin>", b"BC\xc0\xde", b"\xcf\xfa\xed\xfe")


def stage(contents: Mapping[Path, str]) -> dict[Path, Path]:
    """Write each text beside its destination, all or none. Maps each staged file to its destination."""
    writer = f"{threading.get_native_id()}.{os.getpid()}"
    staged = {path.with_name(f".{path.name}.{writer}.part"): path for path in contents}
    for part, path in staged.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with part.open("w", encoding="utf-8", newline="") as stream:
                stream.write(contents[path])
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            for leftover in filter(Path.exists, staged):
                leftover.unlink()
            raise UserError(
                f"{path}: cannot be written: {error.strerror}. Nothing stored was changed. "
                "Free some space or make the folder writable, then run the same command."
            ) from error
    return staged


def write_text(path: Path, text: str) -> None:
    for part, destination in stage({path: text}).items():
        part.replace(destination)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A plainly named temporary folder, which `remove_leftovers` finds if this process is killed."""
    return tempfile.TemporaryDirectory(prefix=".convlab-", suffix=f".{os.getpid()}.part")


def remove_leftovers(*folders: Path) -> None:
    """Removes what killed processes of this machine had staged, in the folders and among temporary files."""
    found = [*Path(tempfile.gettempdir()).glob(".convlab-*.part")]
    found += [path for folder in folders for path in folder.rglob(".*.part") if _STAGED.search(path.name)]
    for path in found:
        owner = path.stem.rpartition(".")[2]
        if owner.isdigit() and psutil.pid_exists(int(owner)):
            continue
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)  # another user's stays
        else:
            path.unlink(missing_ok=True)


def to_json(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False, default=str) + "\n"


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def content_fingerprint(paths: Iterable[Path]) -> str:
    return fingerprint(list(map(sha256, paths)))


def is_compiled(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as stream:
        return path.suffix in _COMPILED_SUFFIXES or stream.read(7).startswith(_COMPILED_STARTS)
    return False


def slug(text: str) -> str:
    """A readable stand-in for a user's text in a file name. Not unique: pair it with a fingerprint."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:60] or "x"
