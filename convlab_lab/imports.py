"""What a piece of Python code imports, found by reading it. Fingerprints of code are built on this."""

import ast
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from convlab_base.paths import ROOT
from convlab_lab.files import content_fingerprint

_PARSING = threading.Lock()  # early releases of Python 3.11 fail when two threads build a tree at once


@dataclass(frozen=True)
class Code:
    files: tuple[Path, ...]
    packages: frozenset[str]  # the others that those files import as they load
    roots: tuple[Path, ...] = ()  # where a user's file finds its modules

    @property
    def fingerprint(self) -> str:
        return content_fingerprint(self.files)


@cache
def _imports(path: Path, modified: int) -> list[tuple[int, str, bool]]:
    """The level and name of each module that the file may import, and whether it does so as it loads."""
    try:
        with _PARSING:
            tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return []  # running the file reports this, with its line
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(0, alias.name, node in tree.body) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
            found += [(node.level, name, node in tree.body) for name in names]
    return found


def _file_of(name: str, roots: Iterable[Path]) -> Path | None:
    stems = (root.joinpath(*name.split(".")) for root in roots)
    return next(
        (path for stem in stems for path in (stem / "__init__.py", Path(f"{stem}.py")) if path.is_file()),
        None,
    )


def _follow(files: Iterable[Path], locate: Callable[[str, Path | None], Iterable[Path | None]]) -> Code:
    """`locate` gives the files that importing a name runs, from the folder of a relative import."""
    found, packages = list(dict.fromkeys(files)), set()
    for path in found:  # grows as modules turn up
        for level, name, on_loading in _imports(path, path.stat().st_mtime_ns):
            modules = list(filter(None, locate(name, path.parents[level - 1] if level else None)))
            found += [module for module in modules if module not in found]
            if on_loading and not level and not modules:
                packages.add(name.partition(".")[0])
    return Code(tuple(sorted(found)), frozenset(packages))


def own_code(*modules: str) -> Code:
    """Modules of convlab, and those that they import. A package's own file counts only if it is named."""

    def locate(name: str, folder: Path | None = None) -> list[Path | None]:
        return [_file_of(name, [ROOT]) if name.startswith("convlab") and "." in name else None]

    return _follow(filter(None, (path for module in modules for path in locate(module))), locate)


def _editable_root(package: str) -> Path | None:
    """The folder that a package is imported from, unless that is Python's own or an installed copy."""
    with suppress(ImportError, ValueError):
        spec = None if package == "convlab" or package in sys.stdlib_module_names else find_spec(package)
        if spec and spec.origin and not {"site-packages", "dist-packages"} & set(Path(spec.origin).parts):
            return Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
    return None


def users_code(file: Path, relocate: Callable[[Path], Path] = Path) -> Code:
    """A user's file, and what it imports from beside it, from here, or from an editable install."""
    roots = [file.parent, Path.cwd()]

    def locate(name: str, folder: Path | None) -> list[Path | None]:
        parts = name.split(".")
        if not folder and parts[0] == "convlab":
            return []
        if not folder and not _file_of(parts[0], roots) and (root := _editable_root(parts[0])):
            roots.append(relocate(root))
        return [
            _file_of(".".join(parts[: end + 1]), [folder] if folder else roots) for end in range(len(parts))
        ]

    code = _follow([file], locate)
    return replace(code, roots=tuple(dict.fromkeys(roots)))
