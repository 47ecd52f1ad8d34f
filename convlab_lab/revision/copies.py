"""A copy of the user's repository, with a place of its own for what its `setup` installs."""

import os
import shutil
import sys
import sysconfig
import venv
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from convlab_base.errors import UserError
from convlab_base.paths import ROOT
from convlab_lab.measure.environment import Environment
from convlab_lab.revision.revisions import GIT_VARIABLES, lend_history
from convlab_lab.revision.working_tree import WorkingTree
from convlab_lab.toolchain.running import BuildFailed, run_step

MOST_COPIED_BYTES = 200e6  # of the files that git does not track. The largest are linked
SHOWN_LINES = 30  # of a failed `setup`
_LONG_AGO = 315_619_200  # zip files, and so wheels, take no earlier date
_OTHER_TARGETS = ("PIP_TARGET", "PIP_PREFIX", "PIP_USER", "PIP_ROOT", "UV_SYSTEM_PYTHON")


@dataclass(frozen=True)
class Copy:
    tree: WorkingTree
    home: Path

    @property
    def root(self) -> Path:
        return self.home / "files" / self.tree.root.name

    @property
    def here(self) -> Path:
        """What stands for the working directory."""
        return self.place_of(Path.cwd())

    @property
    def _prefix(self) -> Path:
        return self.home / "python"

    @property
    def _packages(self) -> Path:
        return Path(sysconfig.get_path("purelib", "venv", {"base": self._prefix}))

    def place_of(self, path: Path) -> Path:
        whole = path.parent.resolve() / path.name if path.name != ".." else path.resolve()
        return self.root / whole.relative_to(self.tree.root) if self.tree.has(whole) else path

    def _text_in_copy(self, text: str) -> str:
        return text.replace(f"{self.tree.root}/", f"{self.root}/")

    def relocated(self, value: Any) -> Any:
        """A config with its paths in the copy. An entry whose file the copy lacks is switched off."""
        if isinstance(value, Path):
            return self.place_of(value)
        if isinstance(value, str):
            return self._text_in_copy(value)
        if isinstance(value, BaseModel):
            fields = {name: self.relocated(item) for name, item in value}
            is_lost = any(_is_missing(item) for item in fields.values())
            return None if is_lost else value.model_copy(update={n: _existing(v) for n, v in fields.items()})
        if isinstance(value, dict):
            return {key: self.relocated(item) for key, item in value.items()}
        return tuple(map(self.relocated, value)) if isinstance(value, tuple) else value

    def add(self, files: Iterable[Path]) -> None:
        for path in files:
            self.place_of(path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, self.place_of(path), follow_symlinks=False)

    def supply(self, files: Iterable[Path]) -> None:
        """Adds those that it lacks. They are dated 1980, so that a build which makes one does so again."""
        room = MOST_COPIED_BYTES
        for path in [*sorted(files, key=lambda path: path.lstat().st_size), *self.tree.python_environments]:
            target = self.root / path.relative_to(self.tree.root)
            blocked = (folder.is_symlink() or folder.is_file() for folder in target.parents)
            if os.path.lexists(target) or any(blocked):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            room -= path.lstat().st_size
            if room < 0 or path.is_dir() or not os.access(path, os.R_OK):
                target.symlink_to(path)
            else:
                shutil.copy(path, target)
                os.utime(target, (_LONG_AGO, _LONG_AGO))
        self.here.mkdir(parents=True, exist_ok=True)

    def environment(self, planned: Environment) -> Environment:
        """Whatever pointed into the repository, such as an editable install, points into the copy."""
        variables = {
            name: os.pathsep.join(self._in_copy(part) for part in value.split(os.pathsep))
            for name, value in os.environ.items()
            if str(self.tree.root) in value
        }
        variables["TORCH_EXTENSIONS_DIR"] = str(self.home / "extensions")  # torch keeps them by name alone
        scripts = [str(self._prefix / "bin"), sysconfig.get_path("scripts")]
        variables["PATH"] = _search_path(*scripts, variables.get("PATH", os.environ.get("PATH")))
        variables["PYTHONPATH"] = _search_path(
            self._packages,
            self._links,
            *self._moved.values(),
            variables.get("PYTHONPATH", os.environ.get("PYTHONPATH")),
        )
        return replace(
            planned, folder=self.here, variables=variables, packages=self._packages, moved=self._moved
        )

    def _in_copy(self, text: str) -> str:
        return str(self.place_of(Path(text))) if text.startswith("/") else self._text_in_copy(text)

    @property
    def _moved(self) -> dict[Path, Path]:
        folders = (Path(folder) for folder in sys.path if folder and Path(folder) != ROOT)
        return {path: self.place_of(path.resolve()) for path in folders if self.tree.has(path.resolve())}

    @property
    def _links(self) -> Path:
        return self.home / "editable"

    def prepare(self, commands: Iterable[str], commit: str, timeout: float, side: str) -> None:
        """Runs the `setup` commands, in a Python environment that sees the user's packages but owns none."""
        venv.create(self._prefix, symlinks=True)
        self._links.mkdir()
        for place, name in self.tree.editable.items():
            (self._links / name).symlink_to(self.place_of(place))
        # To isolate a build, pip hides whatever a .pth file lists, which must not be the standard library.
        folders = (Path(folder) for folder in sys.path if folder and not _is_standard_library(Path(folder)))
        inherited = [self._links, *(self._moved.get(folder, folder) for folder in folders)]
        (self._packages / "~inherited.pth").write_text("".join(f"{folder}\n" for folder in inherited))
        if not (commands := list(commands)):
            return
        lend_history(self.tree.root, commit, self.root)
        for name in ("pip", "pip3") if any(distributions(name="pip")) else ():
            (self._prefix / "bin" / name).write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
            (self._prefix / "bin" / name).chmod(0o755)
        variables = {
            **self.environment(Environment()).variables,
            **dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), str(self._prefix)),
            **dict.fromkeys(("PIP_PYTHON", "UV_PYTHON"), str(self._prefix / "bin/python")),
        }
        unset = [word for name in (*GIT_VARIABLES, *_OTHER_TARGETS) for word in ("-u", name)]
        for command in commands:
            try:
                run_step(["env", *unset, "sh", "-c", command], timeout, cwd=self.here, env=variables)
            except BuildFailed as failure:
                last_lines = "\n".join(failure.output.strip().splitlines()[-SHOWN_LINES:])
                said = last_lines or str(failure).removeprefix("did not compile: ")
                raise UserError(f"`setup: {command}` failed in a copy of {side}: {said}") from failure


def _is_standard_library(folder: Path) -> bool:
    standard = Path(sysconfig.get_path("stdlib"))
    return folder in (standard, standard / "lib-dynload")


def _search_path(*parts: Path | str | None) -> str:
    return os.pathsep.join(str(part) for part in parts if part)


def _existing(value: Any) -> Any:
    is_paths = isinstance(value, tuple) and all(isinstance(item, Path) for item in value)
    return tuple(filter(Path.exists, value)) if is_paths else value


def _is_missing(value: Any) -> bool:
    """A file, or the first of a list of sources. Folders of headers may come and go."""
    first = value[0] if isinstance(value, tuple) and value else value
    return isinstance(first, Path) and bool(first.suffix) and not first.exists()
