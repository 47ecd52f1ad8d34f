"""The processes that workers are forked from. This needs only the standard library.

A launcher imports nothing, and forks a server for each environment. These so have the same addresses and hash
seed, either of which can move a time by a few percent. A server only imports. For each workload it forks a
process that makes the data once and forks the workers. A worker so starts in milliseconds, with torch's
thread pools and oneDNN still untouched.
"""

from __future__ import annotations

import os
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recvfds
from typing import Any, NoReturn

from convlab_base import linux
from convlab_base.errors import UserError
from convlab_lab.measure import worker
from convlab_lab.measure.environment import use_one_thread
from convlab_lab.measure.observing import Observer
from convlab_lab.measure.subject import Call


def _live(connection: Connection, life: Callable[[Connection], None]) -> NoReturn:
    try:
        life(connection)
    except (EOFError, ConnectionError):
        pass  # the harness has finished with us, or was killed
    except BaseException:
        traceback.print_exc()
    finally:
        _end_descendants()
        os._exit(0)


def _end_descendants() -> None:
    with suppress(ChildProcessError):  # there is none left
        os.waitpid(-1, os.WNOHANG)
        while children := linux.children():
            for child in children:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _answer(function: Callable[[], Any]) -> tuple[str, Any]:
    try:
        return "ok", function()
    except UserError as error:
        return "refused", str(error)
    except Exception:
        return "bug", traceback.format_exc()


class Parent:
    """Each public method but `serve` is a request that the harness can send. A fork inherits the state."""

    def __init__(self) -> None:
        self._state: Any = None
        self._observer: Observer | None = None

    def serve(self, connection: Connection) -> None:
        linux.adopt_orphans()
        self._connection, self._living, self._has_workers = connection, set[int](), False
        try:
            while True:
                request, arguments = connection.recv()
                connection.send(_answer(partial(getattr(self, request), *arguments)))
        finally:
            for pid in self._living:
                os.kill(pid, signal.SIGKILL)

    def observe(self, log: str, is_watched: bool) -> None:
        self._observer = Observer(log)
        if is_watched:
            self._observer.watch()

    def enter(self, call: Call) -> None:
        assert self._observer
        try:
            self._state = call()
        finally:
            self._observer.note_loaded()

    def make(self, call: Call) -> None:
        use_one_thread()
        self.enter(call)

    def ask(self, call: Call) -> Any:
        return call(self._state)

    def fork(self, output: str | None) -> int:
        """Starts a worker that prints to `output`, or else a parent. Its socket comes with the request."""
        with socket.socket(fileno=os.dup(self._connection.fileno())) as channel:
            [descriptor] = recvfds(channel, 1)
        if not (pid := os.fork()):
            self._connection.close()
            _live(Connection(descriptor), partial(self._work, output) if output else self.serve)
        os.close(descriptor)
        self._living.add(pid)
        self._has_workers = bool(output)
        return pid

    def reap(self, pid: int) -> int:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self._living.remove(pid)
        if self._has_workers and not self._living:
            _end_descendants()  # those that left their worker's process group
        return status

    def _work(self, output: str, connection: Connection) -> None:
        assert self._observer
        os.setsid()  # so that one signal stops or ends whatever the kernel forks
        linux.die_with_parent()
        descriptor = os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(descriptor, 1)
        os.dup2(descriptor, 2)
        worker.serve(connection, worker.Session(connection, self._state, self._observer))


def main(descriptor: str) -> None:
    if tunables := os.environ.get("GLIBC_TUNABLES"):  # a program that a worker starts gets the user's own
        os.environ["GLIBC_TUNABLES"] = tunables.removesuffix(linux.NO_THREAD_CACHE).rstrip(":")
    _live(Connection(int(descriptor)), Parent().serve)
