"""What a piece of Python code imports, found by reading it. Fingerprints of code are built on this."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from convlab.files import content_fingerprint
from convlab.paths import PACKAGE


@dataclass(frozen=True)
class Code:
    files: tuple[Path, ...]
    packages: frozenset[str]  # the others that those files import as they load

    @property
    def fingerprint(self) -> str:
        return content_fingerprint(self.files)


@cache
def _imports(path: Path, modified: int) -> list[tuple[int, str, bool]]:
    """The level and name of each module that the file may import, and whether it does so as it loads."""
    try:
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


def _file_of(name: str, root: Path) -> Path | None:
    stem = root.joinpath(*name.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", Path(f"{stem}.py"))), None)


def code_from(files: Iterable[Path], root: Path) -> Code:
    """The files, and every module under `root` that they import, directly or not."""
    found, packages = list(dict.fromkeys(files)), set()
    for path in found:  # grows as modules turn up
        for level, name, on_loading in _imports(path, path.stat().st_mtime_ns):
            module = _file_of(name, path.parents[level - 1] if level else root)
            if module and module not in found and module != PACKAGE / "__init__.py":
                found.append(module)
            elif not module and not level and on_loading:
                packages.add(name.partition(".")[0])
    return Code(tuple(sorted(found)), frozenset(packages))


def own_code(*modules: str) -> Code:
    """The same for modules of convlab, by name."""
    return code_from(filter(None, (_file_of(module, PACKAGE.parent) for module in modules)), PACKAGE.parent)
