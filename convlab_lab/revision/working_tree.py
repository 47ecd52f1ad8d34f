"""Which of a repository's files are its code, and which installed packages are made from that."""

import json
import os
import sys
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.utils import canonicalize_name

from convlab_base.errors import UserError
from convlab_base.paths import PACKAGES, cache_dir
from convlab_lab.files import is_compiled
from convlab_lab.revision.revisions import files_in

SOURCES = (".py", ".pyx", ".c", ".cc", ".cpp", ".cxx", ".cu", ".s", ".S", ".f", ".f90", ".rs")
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".pxd")
# A folder with one of these belongs to a tool, and often names the places that it was made for.
_PYTHON_MARKS = ("pyvenv.cfg", "conda-meta")
_TOOL_MARKS = ("CMakeCache.txt", "meson-private", "CACHEDIR.TAG", "PKG-INFO")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
ADD_SETUP = (
    "Give the study a `setup` command that builds or installs it, such as `setup: pip install .`, so that "
    "the revision and the working tree each run their own copy."
)


class WorkingTree:
    def __init__(self, root: Path) -> None:
        self.root, self.tracked = root, files_in(root)
        self.python_environments: list[Path] = []
        self._foreign = [place.resolve() for place in (cache_dir(), Path(sys.prefix), Path(sys.base_prefix))]
        self._foreign = [place for place in self._foreign if root in place.parents]
        others = set(self._walk(root)) - set(self.tracked)
        self.untracked = others & set(files_in(root, "--others", "--exclude-standard"))
        self.ignored = others - self.untracked

    def _walk(self, folder: Path) -> Iterable[Path]:
        for parent, folders, files in os.walk(folder):
            here, names = Path(parent), {*folders, *files}
            if here != folder and names & set(_PYTHON_MARKS):
                self.python_environments.append(here)
            if here != folder and names & {*_PYTHON_MARKS, *_TOOL_MARKS}:
                folders.clear()
                # Their generated headers serve like any other.
                headers = () if names & set(_PYTHON_MARKS) else here.rglob("*")
                yield from (path for path in headers if path.suffix in HEADERS)
                continue
            folders[:] = [name for name in folders if name not in (".git", ".snakemake", "__pycache__")]
            links = [name for name in folders if (here / name).is_symlink()]
            paths = (here / name for name in (*files, *links) if name != ".git")
            yield from (path for path in paths if path.is_file() or path.is_dir())

    def has(self, path: Path) -> bool:
        """Python itself and convlab's cache are no part of the repository, wherever they lie."""
        foreign = (*self.python_environments, *self._foreign)
        return path.is_relative_to(self.root) and not any(map(path.is_relative_to, foreign))

    def extras(self, is_for_today: bool) -> list[Path]:
        """The files beyond git's that may serve a copy, such as data or a generated header.

        Nothing compiled may, nor a build's copy of a tracked module, nor new code for an earlier revision.
        """
        modules = {path.parts[-2:] for path in self.tracked if path.suffix == ".py"}
        ignored = [path for path in self.ignored if path.parts[-2:] not in modules]
        untracked = [path for path in self.untracked if is_for_today or path.suffix not in SOURCES]
        return [path for path in (*ignored, *untracked) if self.has(path) and not is_compiled(path)]

    @cached_property
    def _projects(self) -> set[Path]:
        return {path.parent for path in self.tracked if path.name in _PROJECT_FILES}

    @cached_property
    def _distributions(self) -> list[tuple[metadata.Distribution, bool]]:
        """Those that were installed from this repository, and whether each is editable."""
        names = {"convlab"}
        for folder in self._projects:
            with suppress(OSError, ValueError, KeyError):
                names.add(
                    canonicalize_name(
                        tomllib.loads((folder / "pyproject.toml").read_text())["project"]["name"]
                    )
                )
        found = []
        for distribution in metadata.distributions():
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            url, name = urlparse(origin.get("url", "")), canonicalize_name(distribution.name or "")
            is_from_here = "dir_info" in origin and self.has(Path(unquote(url.path)).resolve())
            if name != "convlab" and (is_from_here or name in names):
                found.append((distribution, origin.get("dir_info", {}).get("editable", False)))
        return found

    @cached_property
    def editable(self) -> dict[Path, str]:
        """The packages that an editable install finds in here, each with the name that it is imported by."""
        found = {}
        for distribution, is_editable in self._distributions:
            for name in (distribution.read_text("top_level.txt") or "").split() if is_editable else ():
                spec = find_spec(name) if name.isidentifier() else None
                place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
                if place and self.has(Path(place).resolve()):
                    found[Path(place).resolve()] = name if Path(place).is_dir() else Path(place).name
        return found

    @cached_property
    def _installed(self) -> set[Path]:
        fixed = (distribution for distribution, is_editable in self._distributions if not is_editable)
        return {Path(str(d.locate_file(file))).resolve() for d in fixed for file in d.files or ()}

    @cached_property
    def _packaged(self) -> set[tuple[str, ...]]:
        """The paths that the repository's packages would have under site-packages."""
        starts = [start for folder in {self.root, *self._projects} for start in (folder / "src", folder)]
        files = [path for path in self.tracked if path.suffix == ".py"]
        return {path.relative_to(start).parts for path in files for start in starts if start in path.parents}

    def is_installed_copy(self, path: Path) -> bool:
        """Whether a file outside the repository is its code all the same."""
        sites = [index for index, part in enumerate(path.parts) if part.endswith("-packages")]
        is_namesake = bool(sites) and path.parts[sites[-1] + 1 :] in self._packaged
        return not is_convlabs(path) and (is_namesake or path in self._installed)


def is_convlabs(path: Path) -> bool:
    return any(map(path.is_relative_to, PACKAGES))


def check_own_code(read: set[Path], tree: WorkingTree, root: Path, scratch: Path, has_setup: bool) -> None:
    """Refuses a side that runs code of the repository's which the other side would run too, or would lack."""
    tracked, remedy = (
        set(tree.tracked),
        "The study's `setup` command must build or install that file." if has_setup else ADD_SETUP,
    )
    for path in sorted(read):
        if path.is_relative_to(scratch) or is_convlabs(path):
            continue
        if not tree.has(path):
            if tree.is_installed_copy(path):
                raise UserError(
                    f"{path}: both sides would run this installed copy of the repository's code. {remedy}"
                )
        elif path not in tracked and is_compiled(path):
            raise UserError(
                f"{path}: is compiled and is not in git, so the revision and the working tree would run the "
                f"same copy. {remedy}"
            )
        elif root != tree.root and (path.suffix in (*SOURCES, *HEADERS) or is_compiled(path)):
            raise UserError(
                f"{path}: both sides would run this file from the working tree. Reach it by a path that is "
                "relative to the study's `__file__`, or give the study a `setup` command."
            )
