"""The harness's handles on the server, a nursery and a worker."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import sendfds
from pathlib import Path
from typing import Any

import psutil

from convlab_base import linux
from convlab_base.errors import UserError
from convlab_lab import units
from convlab_lab.files import scratch_folder
from convlab_lab.measure.subject import Call

MAX_PROCESSES = 256
WATCH_SECONDS = 0.2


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

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._lock = threading.Lock()

    def fork(self, **arguments: Any) -> tuple[int, Connection]:
        ours, theirs = socket.socketpair()
        with self._lock, theirs, socket.socket(fileno=os.dup(self.connection.fileno())) as channel:
            self.connection.send(("fork", arguments))
            sendfds(channel, [theirs.fileno()])
            return self.connection.recv(), Connection(ours.detach())

    def reap(self, pid: int) -> int:
        with self._lock:
            self.connection.send(("reap", pid))
            return int(self.connection.recv())


class Server(Parent):
    def __init__(self, modules: Iterable[str], thread_cache: bool) -> None:
        # Snakemake sets these to the job's threads. Here each worker sets its own.
        env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
        if not thread_cache:
            env["GLIBC_TUNABLES"] = ":".join(filter(None, [env.get("GLIBC_TUNABLES"), linux.NO_THREAD_CACHE]))
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, it outlives a kill of the job for long enough to end the workers.
            self._process = subprocess.Popen(
                [sys.executable, "-m", "convlab_lab.measure.server", str(theirs.fileno()), *modules],
                env=env | {"OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        super().__init__(Connection(ours.detach()))

    def close(self) -> None:
        self.connection.close()
        self._process.wait()


class Nursery(Parent):
    def __init__(self, server: Server, make_data: Call, timeout: float) -> None:
        self.make_data, self._server = make_data, server
        self._pid, connection = server.fork(make_data=make_data)
        super().__init__(connection)
        what = make_data.arguments.get("file", "a workload")
        outcome, self.summary = (
            "refused",
            f"{what}: its inputs and reference were not ready within {timeout:g} s.",
        )
        try:
            if connection.poll(timeout):
                outcome, self.summary = connection.recv()
        except EOFError:
            self.summary = f"{what}: the process that made its inputs and reference crashed."
        if outcome != "ok":
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
            self.close()
            raise UserError(self.summary) if outcome == "refused" else HarnessError(self.summary)
        self.shared_bytes = psutil.Process(self._pid).memory_info().rss

    def close(self) -> None:
        self.connection.close()
        self._server.reap(self._pid)


class Worker:
    def __init__(self, nursery: Nursery, memory_budget: int) -> None:
        self._nursery, self._memory_budget = nursery, memory_budget
        self._scratch = scratch_folder()
        self._log = Path(self._scratch.name) / "output"
        self._log.touch()
        self._pid, self._connection = nursery.fork(log=str(self._log))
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
        return max(0, self._process.memory_info().rss - self._nursery.shared_bytes)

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
            self._exit_status = self._nursery.reap(self._pid)
            self._scratch.cleanup()
        return self._exit_status
