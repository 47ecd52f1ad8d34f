"""The one cache of builds. A fingerprint has an entry for each state of the files that it was built from."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from convlab_base.errors import UserError
from convlab_base.paths import cache_dir
from convlab_lab import reads
from convlab_lab.files import read_json, sha256, to_json, write_text

RECORD = "build.json"
DAY = 24 * 3600
MOST_BYTES, MOST_UNUSED_SECONDS = 1e9, 30 * DAY


def _folder() -> Path:
    return cache_dir() / "builds"


def find(fingerprint: str, folder: Path) -> tuple[dict[str, Any], Path] | None:
    """The record and the entry of a whole build, made from the files as they now are in `folder`."""
    for path in sorted(_folder().glob(f"{fingerprint}-*/{RECORD}")):
        with suppress(OSError, ValueError, KeyError, TypeError):  # a damaged entry is built again
            record = read_json(path)
            if reads.first_change(record["reads"], folder):
                continue
            if all(sha256(path.parent / name) == content for name, content in record.pop("made").items()):
                with suppress(OSError):
                    os.utime(path.parent)
                return record, path.parent
    return None


def new_entry(fingerprint: str) -> Path:
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{fingerprint}-", dir=_folder()))
    except OSError as error:
        raise UserError(
            f"{_folder()}: cannot be written: {error.strerror}. Set CONVLAB_CACHE to a writable folder."
        ) from error


def _files(entry: Path) -> list[Path]:
    return [path for path in entry.rglob("*") if path.is_file()]


def keep(entry: Path, record: dict[str, Any]) -> None:
    made = {str(path.relative_to(entry)): sha256(path) for path in _files(entry) if path.parent != entry}
    write_text(entry / RECORD, to_json(record | {"made": made}))


def prune() -> None:
    """Removes what was used longest ago, but nothing from the last day, which a job may be about to load."""
    last_pruned = _folder() / ".pruned"
    with suppress(OSError):  # another process may be pruning too
        if last_pruned.exists() and time.time() - last_pruned.stat().st_mtime < DAY:
            return
        last_pruned.touch()
        ages = {entry: time.time() - entry.stat().st_mtime for entry in _folder().glob("[!.]*")}
        total = 0
        for entry in sorted(ages, key=ages.__getitem__):
            total += sum(path.stat().st_size for path in _files(entry))
            if ages[entry] > MOST_UNUSED_SECONDS or (ages[entry] > DAY and total > MOST_BYTES):
                shutil.rmtree(entry)
