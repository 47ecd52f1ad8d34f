"""Loads built code and Python files into a worker. Whatever they raise is their failure, not convlab's."""

from __future__ import annotations

import ctypes
import mmap
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from convlab_base import linux
from convlab_lab.measure.subject import CaseFailed, CaseSkipped

_MODULE_ENTRY = re.compile(rb"\0PyInit_(\w+)\0")


def _failure(what: str, error: BaseException) -> Exception:
    if isinstance(error, (CaseFailed, CaseSkipped)):
        return error  # it has its place already
    if cause := linux.old_runtime(error):
        return CaseFailed(f"{Path(what).name}: {cause}")
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == what]
    place = f"{Path(what).name}, line {lines[-1]}" if lines else Path(what).name
    if isinstance(error, NotImplementedError):
        return CaseSkipped(f"{place}: {str(error) or 'not implemented'}")
    return CaseFailed(f"{place}: {type(error).__name__}: {error}")


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise _failure(what, error) from error


def import_file(name: str, path: str) -> Any:
    spec = spec_from_file_location(name, path)
    if not spec or not spec.loader:
        raise ImportError("not a Python file")
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def import_beside(name: str, file: Path) -> Any:
    """A user's file, which imports from beside itself and from the working directory."""
    sys.path[:0] = [str(file.parent), str(Path.cwd())]
    return import_file(name, str(file))


def load_built(path: str | None) -> Any:
    """An extension module if the library is one, or else a ctypes library."""
    assert path
    with blamed_on("loading the build"):
        # It is mapped, since freeing a large copy would make malloc keep such blocks, and hide page faults.
        with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            entry = _MODULE_ENTRY.search(content)
            module = entry and entry[1].decode()
        return import_file(module, path) if module else ctypes.CDLL(path)


def driver_call(driver: Path, *arguments: Any) -> Callable[[], Any]:
    """The call to time, from the driver's `make_call`."""
    with blamed_on(str(driver)):
        call = import_beside("convlab_driver", driver).make_call(*arguments)
        if not callable(call):
            raise TypeError("make_call must return the function to time")

    def guarded() -> Any:
        try:
            return call()
        except (Exception, SystemExit) as error:
            raise _failure(str(driver), error) from error

    return guarded
