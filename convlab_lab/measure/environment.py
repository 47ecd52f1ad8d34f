"""Where a case runs, and how a process takes that place. It needs only the standard library."""

from __future__ import annotations

import gc
import os
import site
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from convlab_lab.measure.subject import Call


@dataclass(frozen=True)
class Environment:
    """Each has a server of its own, so two environments share no module of the user's."""

    folder: Path | None = None  # the working directory, if not ours
    python: Path | None = None  # the interpreter, if not ours
    variables: Mapping[str, str] = field(default_factory=dict)
    packages: Path | None = None  # a folder like site-packages, which is searched before the interpreter's
    moved: Mapping[Path, Path] = field(default_factory=dict)  # folders of Python's path, and their stand-ins
    preloads: tuple[Call, ...] = ()  # what the server runs once, so that no worker has to
    thread_cache: bool = True  # whether malloc has one
    is_lean: bool = False  # whether its server is without the other cases' modules, such as torch
    # Each worker applies the last two itself, so cases that differ only in these share a server.
    keeps_memory: bool = False  # malloc never gives freed memory back
    late_variables: Mapping[str, str] = field(default_factory=dict)  # which libraries read on first use

    def with_late(self, **variables: str) -> Environment:
        return replace(self, late_variables=variables)

    @property
    def of_server(self) -> Environment:
        return replace(self, keeps_memory=False, late_variables={})


# For our own experiments: malloc's moving thresholds could double a call's time, and are not their subject.
STEADY = Environment(thread_cache=False, keeps_memory=True)


def use_one_thread() -> None:
    """An OpenMP pool would not survive a fork. Each worker sets its own threads."""
    os.environ["OMP_NUM_THREADS"] = "1"
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def import_all(state: Any, modules: Sequence[str]) -> None:
    gc.disable()  # importing makes little garbage, and looking for it takes a fifth of the time
    for module in modules:
        import_module(module)
    gc.freeze()  # a collection in a worker would copy every page that holds an object
    gc.enable()


def enter(environment: Environment, modules: Sequence[str]) -> Any:
    """Makes this process the environment's server. Returns what the last of its preloads gives."""
    os.environ.update(environment.variables)
    if environment.folder:
        os.chdir(environment.folder)
    if environment.packages:
        before = list(sys.path)
        site.addsitedir(str(environment.packages))
        sys.path.sort(key=before.__contains__)
    sys.path[:] = [str(environment.moved.get(Path(folder), folder)) for folder in sys.path]
    import_all(None, modules)  # before a preload lets files of the user's hide the modules that they need
    loaded = None
    gc.disable()
    for preload in environment.preloads:
        use_one_thread()
        loaded = preload()
    gc.freeze()
    gc.enable()
    return loaded
