"""The processes that workers are forked from.

The server only imports. For each workload it forks a nursery, which makes the data once and forks the
workers. A worker so starts in milliseconds, with torch's thread pools and oneDNN still untouched.
"""

import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recvfds
from typing import Any, NoReturn

import psutil

from convlab_base import linux
from convlab_base.errors import UserError
from convlab_lab.measure import worker
from convlab_lab.measure.subject import Call


def _fork(parent: Connection, life: Callable[[Connection], None]) -> int:
    """Starts a child that talks over the socket that the harness has just sent."""
    with socket.socket(fileno=os.dup(parent.fileno())) as channel:
        [descriptor] = recvfds(channel, 1)
    if pid := os.fork():
        os.close(descriptor)
        return pid
    parent.close()
    _live(Connection(descriptor), life)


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
    while children := psutil.Process().children():
        for child in children:
            with suppress(psutil.Error, ChildProcessError):
                child.kill()
                os.waitpid(child.pid, 0)


def _work(connection: Connection, data: Any, log: str) -> None:
    os.setsid()  # so that one signal stops or ends whatever the kernel forks
    linux.die_with_parent()
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    worker.serve(connection, data)


def _serve(connection: Connection, life: Callable[..., None]) -> None:
    linux.adopt_orphans()
    living: set[int] = set()
    while True:
        request, argument = connection.recv()
        if request == "fork":
            pid = _fork(connection, partial(life, **argument))
            living.add(pid)
            connection.send(pid)
            continue
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(argument, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(argument, 0)[1])
        living.remove(argument)
        if not living:
            _end_descendants()  # those that left their worker's process group
        connection.send(status)


def _nurse(connection: Connection, make_data: Call) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # an OpenMP pool would not survive a fork
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    try:
        data = make_data()
    except UserError as error:
        connection.send(("refused", str(error)))
        return
    except Exception:
        connection.send(("bug", traceback.format_exc()))
        return
    connection.send(("ok", getattr(data, "summary", None)))
    _serve(connection, partial(_work, data=data))


def main(descriptor: str, *modules: str) -> None:
    if tunables := os.environ.get("GLIBC_TUNABLES"):  # a program that a worker starts gets the user's own
        os.environ["GLIBC_TUNABLES"] = tunables.removesuffix(linux.NO_THREAD_CACHE).rstrip(":")
    gc.disable()  # importing makes little garbage, and looking for it takes a fifth of the time
    for module in modules:
        if module.startswith("convlab_lab."):
            import_module(module)
        else:
            with suppress(Exception):  # the user's own import of it will fail, with its line
                import_module(module)
    gc.freeze()  # a collection in a worker would copy every page that holds an object
    gc.enable()
    _live(Connection(int(descriptor)), partial(_serve, life=_nurse))


if __name__ == "__main__":
    main(*sys.argv[1:])
