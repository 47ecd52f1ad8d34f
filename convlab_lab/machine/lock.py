"""One lock for the whole machine: timing holds it alone, compiling and drawing share it."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def machine_lock(*, timing: bool) -> Iterator[None]:
    # Not under TMPDIR, which differs between the users and cluster jobs that must be kept apart.
    path = Path(os.environ.get("CONVLAB_LOCK") or "/tmp/convlab-timing.lock")
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o666)
    mode = fcntl.LOCK_EX if timing else fcntl.LOCK_SH
    # NFS gives an exclusive lock only to a writer. On a local disk, a reader of another user's file gets one.
    with path.open("r+b" if os.access(path, os.W_OK) else "rb") as stream:
        try:
            fcntl.flock(stream, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            logging.getLogger(__name__).warning("Waiting for other convlab work on this machine (%s).", path)
            fcntl.flock(stream, mode)
        yield
