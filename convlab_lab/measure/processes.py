"""The harness's handles on the processes of server.py, and on a worker."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import register, sendfds
from pathlib import Path, PosixPath
from typing import Any

import psutil

from convlab_base import linux
from convlab_base.errors import UserError
from convlab_base.paths import ROOT
from convlab_lab import units
from convlab_lab.files import scratch_folder
from convlab_lab.measure.subject import as_path

MAX_PROCESSES = 256
WATCH_SECONDS = 0.2
# Another interpreter need not have convlab, and gets none of our packages but those of the core.
_LAUNCH = """import os, sys
others = [folder for folder in sys.path if folder]
sys.path[:] = [sys.argv[1]]
import convlab_base, convlab_lab
has_ours = any(os.path.isdir(f"{folder}/convlab_lab") for folder in others)
sys.path[:] = others if has_ours or sys.argv[3:] else [sys.argv[1], *others]
from convlab_lab.measure.server import main
main(sys.argv[2])"""

register(PosixPath, lambda path: (as_path, (str(path),)))  # Python 3.13 pickles it under a name of its own


class Ended(Exception):
    """A case can go no further."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


class TimedOut(Ended):
    pass


class HarnessError(Exception):
    """A fault of convlab's own. It fails the job and is never recorded as a case's status."""


class Parent:
    """A process that forks on request."""

    def __init__(self, connection: Connection, timeout: float | None, what: str) -> None:
        self._connection, self._timeout, self._what = connection, timeout, what
        self._lock = threading.Lock()
        self._unanswered = 0
        self._failure: Exception | None = None

    def send(self, request: str, *arguments: Any) -> None:
        """Without waiting. If it fails, the next request that waits raises its error."""
        self._unanswered += 1
        with suppress(OSError):  # then its answer is missing too
            self._connection.send((request, arguments))

    def _last_answer(self) -> Any:
        value = None
        while self._unanswered and not self._failure:
            outcome, value = "refused", f"{self._what} had not finished after {self._timeout or 0:g} s."
            try:
                if self._connection.poll(self._timeout):
                    outcome, value = self._connection.recv()
                    self._unanswered -= 1
            except (EOFError, ConnectionError):
                value = f"{self._what} crashed."
            if outcome != "ok":
                self._failure = UserError(value) if outcome == "refused" else HarnessError(value)
                self.close()
        if self._failure:
            raise self._failure
        return value

    def ask(self, request: str, *arguments: Any) -> Any:
        with self._lock:
            self.send(request, *arguments)
            return self._last_answer()

    def fork(self, output: Path | None = None) -> tuple[int, Connection]:
        with self._lock:
            self._last_answer()
            ours, theirs = socket.socketpair()
            with theirs, socket.socket(fileno=os.dup(self._connection.fileno())) as channel:
                self.send("fork", output and str(output))
                sendfds(channel, [theirs.fileno()])
            return self._last_answer(), Connection(ours.detach())

    def close(self) -> None:
        self._connection.close()


class Launcher(Parent):
    def __init__(self, python: Path | None, variables: Mapping[str, str], thread_cache: bool) -> None:
        # Snakemake sets these to the job's threads. Here each worker sets its own.
        env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
        env |= {"OPENBLAS_NUM_THREADS": "1", **variables}
        if not thread_cache:
            env["GLIBC_TUNABLES"] = ":".join(filter(None, [env.get("GLIBC_TUNABLES"), linux.NO_THREAD_CACHE]))
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, it outlives a kill of the job for long enough to end the workers.
            self._process = subprocess.Popen(
                [
                    python or sys.executable,
                    "-c",
                    _LAUNCH,
                    str(ROOT),
                    str(theirs.fileno()),
                    *(["other"] if python else []),
                ],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        super().__init__(Connection(ours.detach()), None, str(python or sys.executable))

    def close(self) -> None:
        super().close()
        self._process.wait()


class Fork(Parent):
    """A server, or a process that holds a workload's data. `what` names it in errors."""

    def __init__(self, parent: Parent, timeout: float, what: str) -> None:
        self._parent = parent
        self._pid, connection = parent.fork()
        self.shared_bytes = 0  # what its workers inherit
        super().__init__(connection, timeout, what)

    def copy(self) -> "Fork":
        assert self._timeout
        return Fork(self, self._timeout, self._what)

    def measure_memory(self) -> None:
        self.shared_bytes = psutil.Process(self._pid).memory_info().rss

    def close(self) -> None:
        if not self._connection.closed:
            super().close()
            if self._unanswered:  # it is busy, and would not notice
                os.kill(self._pid, signal.SIGKILL)
            self._parent.ask("reap", self._pid)


class Worker:
    def __init__(self, holder: Fork, memory_budget: int) -> None:
        self._holder, self._memory_budget = holder, memory_budget
        self._scratch = scratch_folder()
        self._log = Path(self._scratch.name) / "output"
        self._log.touch()
        self.folder = self._log.with_name("scratch")
        self.folder.mkdir()
        self._pid, self._connection = holder.fork(self._log)
        self._process = psutil.Process(self._pid)
        self._exit_status: int | None = None

    def ask(self, request: str, *arguments: Any, timeout: float) -> Any:
        """Lets the worker run for one request. It is stopped otherwise, as an idle OpenMP pool spins."""
        deadline = time.monotonic() + timeout
        try:
            self._signal(signal.SIGCONT)
            self._connection.send((request, arguments))
            while not self._connection.poll(WATCH_SECONDS):
                self.enforce_budget()
                if self._process.status() == psutil.STATUS_ZOMBIE:
                    raise EOFError  # a child of the kernel's holds the socket open
                if time.monotonic() > deadline:
                    raise TimedOut("failed", f"timed out: no result within {timeout:g} s")
            outcome, value = self._connection.recv()
        except (EOFError, ConnectionError):
            raise Ended("failed", self._last_words()) from None
        except Ended:
            self.close()
            raise
        self._signal(signal.SIGSTOP)
        if outcome == "bug":
            raise HarnessError(value)
        if outcome != "ok":
            raise Ended(outcome, value)
        return value

    def own_bytes(self) -> int:
        return max(0, self._process.memory_info().rss - self._holder.shared_bytes)

    def private_bytes(self) -> int:
        """More exact than `own_bytes`, and slower to read."""
        return int(self._process.memory_full_info().uss)

    def enforce_budget(self) -> None:
        children, used = self._process.children(recursive=True), self.own_bytes()
        if len(children) > MAX_PROCESSES:
            raise Ended("failed", f"started more than {MAX_PROCESSES} processes")
        for child in children:
            with suppress(psutil.Error):
                used += child.memory_full_info().uss
        if used > self._memory_budget:
            raise Ended(
                "failed",
                f"stopped at {units.size(used)}, over the memory budget of {units.size(self._memory_budget)}",
            )

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):  # not yet a process group, or already dead
            os.killpg(self._pid, number)

    def _last_words(self) -> str:
        with self._log.open("rb") as stream:
            stream.seek(max(0, self._log.stat().st_size - 300))
            said = stream.read().decode(errors="replace").strip().rpartition("\n")[2]
        status = self.close()
        ending = f"crashed: {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        return f"{ending} ({said})" if said else ending

    def kill(self) -> None:
        if self._exit_status is None:
            self._signal(signal.SIGKILL)

    def close(self) -> int:
        if self._exit_status is None:
            self._connection.close()
            self._exit_status = self._holder.ask("reap", self._pid)
            self._scratch.cleanup()
        return self._exit_status
