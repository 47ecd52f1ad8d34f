"""Finds the user's own copy of a file or folder that a build log names."""

import os
import posixpath
import re
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath

from convlab_lab.toolchain.logs import UNKNOWN_FOLDER


def shared_ending(first: str | Path, second: str | Path) -> int:
    """How many last parts two paths have in common."""
    pairs = zip(*(reversed(PurePosixPath(path).parts) for path in (first, second)), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


@dataclass(frozen=True)
class Folders:
    """A source that both the log and the user name says how their folders correspond."""

    anchors: Sequence[tuple[str, Path]]  # a source's path in the log, and here
    starts: Sequence[Path]  # where the build may have started, if the log does not say

    def _candidates(self, path: str) -> list[Path]:
        inside: list[Path] = []  # what lies in the project is looked for in the user's copy first
        outside: list[Path] = []
        for logged, local in self.anchors:
            if logged != str(local) and posixpath.commonpath([logged, path]) != "/":
                root = PurePosixPath(logged).parents[shared_ending(logged, local) - 1]
                moved = Path(
                    os.path.normpath(local.parent / posixpath.relpath(path, posixpath.dirname(logged)))
                )
                (inside if PurePosixPath(path).is_relative_to(root) else outside).append(moved)
        if package := re.search(r"/(?:site|dist)-packages/(.*)", path):
            names = package[1], package[1].replace("numpy/core/", "numpy/_core/")  # as of NumPy 2
            outside += [Path(sysconfig.get_path("platlib"), name) for name in names]
        if not path.startswith("/?"):
            return [*inside, Path(path), *outside]
        started = [start / posixpath.relpath(path, UNKNOWN_FOLDER) for start in self.starts]
        return [*inside, *outside, *started]

    def find(self, path: str) -> Path | None:
        # os.path.exists passes over another user's folder, where Path.exists raises.
        return next(filter(os.path.exists, self._candidates(path)), None)
