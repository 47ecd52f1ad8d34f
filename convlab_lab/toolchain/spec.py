"""A build as plain data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from convlab_base.paths import CSRC

STUDY = CSRC / "study"
LAYOUTS = 4  # of a build that we link
Built = tuple[dict[str, Any], Path]  # a build's record, and the file that it made, in its first layout


@dataclass(frozen=True)
class Line:
    compiler: str
    flags: tuple[str, ...]


# One line that compiles and links; or a line for each source, and then the link's.
Recipe = tuple[Line, ...]


@dataclass(frozen=True)
class Training:
    """How a profile-guided build runs its workload: Python's arguments, before the built file and a log."""

    fingerprint: str
    arguments: tuple[str, ...] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Build:
    """`library`, `program` and `object` call the compiler directly, and `tuned` is convlab's operators."""

    name: str
    kind: Literal["library", "program", "object", "folder", "setuptools", "jit", "tuned"]
    compiler: str
    flags: tuple[str, ...] = ()  # as the user typed them, perhaps after `pgo` or a route's name
    sources: tuple[Path, ...] = ()
    include: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    x86_only: bool = False
    training: Training | None = None  # used if the flags have `pgo`
    parts: tuple[str, ...] = ()  # of the operators' library
    recipe: Recipe = ()  # a line for each source and one for the link, in place of `compiler` and `flags`
    layouts: int = LAYOUTS  # or 1, where the time is not spent in this code
    command: str = ""  # that builds a `folder`, in a copy of it


def in_layout(artifact: Path, layout: int) -> Path:
    return artifact.parents[1] / f"layout-{layout}" / artifact.name
