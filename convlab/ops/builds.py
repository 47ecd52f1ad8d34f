"""The built libraries in the cache: which are whole, which run on this CPU, and which may go.

A library's name ends in its checksum, so that its file alone shows whether it was cut short.
"""

import contextlib
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from convlab_base import linux

_DAY = 24 * 3600
_KEPT_DAYS, _KEPT_BUILDS = 30, 12  # the second for each part
_INSTRUCTIONS = re.compile(rb"convlab instructions: ([\w= ]*)")  # see csrc/bindings/ops_instructions.cpp


def checksum(code: bytes) -> str:
    return f"{zlib.crc32(code):08x}"


def cpu_features() -> list[str]:
    """By Linux's names. Other systems give none."""
    info = linux.cpu_info()
    return (info.get("flags") or info.get("Features", "")).split()


def missing_instructions(code: bytes) -> list[str]:
    """The instruction sets that a library may use and this CPU lacks."""
    listed = _INSTRUCTIONS.search(code)
    used = re.findall(r"(\w+)=1\b", listed[1].decode()) if listed else []
    return sorted(set(used) - set(cpu_features()))


def whole(folder: Path, prefix: str) -> Iterator[tuple[Path, bytes]]:
    """Each undamaged library whose name starts so, with its contents."""
    for path in sorted(folder.glob(f"{prefix}-*.so")):
        with contextlib.suppress(OSError):  # another process has just removed it
            if path.stem.endswith(checksum(code := path.read_bytes())):
                yield path, code


def mark_as_used(library: Path) -> Path:
    """Many file systems do not record a read themselves."""
    with contextlib.suppress(OSError):  # nothing is removed from a read-only cache either
        os.utime(library, ns=(time.time_ns(), library.stat().st_mtime_ns))
    return library


def remove_unused(folder: Path, part: str) -> None:
    """Call it with the part's lock held. A process that has loaded a library does not need its file."""
    for abandoned in folder.glob(f"building-{part}-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    used = {path: path.stat().st_atime for path in folder.glob(f"convlab-{part}-*")}
    for rank, path in enumerate(sorted(used, key=used.__getitem__, reverse=True)):
        if rank >= _KEPT_BUILDS or used[path] < time.time() - _KEPT_DAYS * _DAY:
            path.unlink(missing_ok=True)
