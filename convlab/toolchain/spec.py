"""A build as plain data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from convlab.paths import CSRC

STUDY = CSRC / "study"


@dataclass(frozen=True)
class Build:
    """`library` and `program` call the compiler directly; `tuned` is convlab's operators."""

    name: str
    kind: Literal["library", "program", "setuptools", "jit", "tuned"]
    compiler: str
    flags: tuple[str, ...] = ()  # as the user typed them, perhaps after a route's name
    sources: tuple[Path, ...] = ()
    include: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    x86_only: bool = False
    parts: tuple[str, ...] = ()  # of the operators' library
