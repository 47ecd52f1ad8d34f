"""What a case's set-up gets in its worker, and what it hands back. It needs only the standard library."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any


def as_path(text: str) -> Path:
    return Path(text)


@dataclass(frozen=True)
class Call:
    """A function by name ("module:function"), so that planning never imports what only workers need."""

    function: str
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @property
    def modules(self) -> set[str]:
        nested = (value.modules for value in self.arguments.values() if isinstance(value, Call))
        return {self.function.partition(":")[0]}.union(*nested)

    def __call__(self, *first: Any) -> Any:
        return resolve_name(self.function)(*first, **self.arguments)


@dataclass
class Context:
    threads: int
    seed: int  # differs from round to round
    artifact: str | None
    probes: str | None  # the build of csrc/study/probes.cpp
    memory_budget: int
    screening: bool  # while the case's first worker runs alone, before any sample
    notes: dict[str, Any]  # what the screening worker writes here is stored, and handed to later workers
    stack: ExitStack = field(default_factory=ExitStack)  # open for as long as the worker lives
    scratch: str = ""  # an empty folder, which goes when the worker does
    # For a set-up whose call is valid only inside the user's own frames. It never returns.
    serve: Callable[[Subject], None] | None = None


@dataclass
class Subject:
    call: Callable[[], Any]
    # Of a call's result, against the reference. Or a Call, by which the harness finds it and its limit.
    error: Callable[[Any], Any]
    tolerance: float
    loop: Callable[[int], float] | None = None  # seconds for n calls, where a plain loop over `call` won't do
    inside: Callable[[], float] | None = None  # a clock that runs only inside the C++ kernel
    examine: Callable[[], None] | None = None  # further checks, made once, which raise CaseWrong
    foreign: bool = False  # the call is another library's, whose RuntimeError refuses the case


class CaseFailed(Exception):
    """The code under test did not work. Any other exception in a worker is a fault of convlab's."""


class CaseWrong(Exception):
    """The code under test gave a wrong result, in a way that no error figure describes."""


def remembers(evidence: str = "") -> CaseWrong:
    shown = f" ({evidence})" if evidence else ""
    return CaseWrong(f"it remembers its answer{shown}, so repeated calls would not time its work")


class CaseSkipped(Exception):
    """The case cannot run here."""
