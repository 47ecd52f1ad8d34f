"""The config section `flags`. config/config.yaml explains each key."""

from itertools import product
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from convlab.config.schema import or_empty
from convlab.config.types import Flags, Name, OneOrMany, Program, Section
from convlab.config.workload import PlanarWorkload

FORMS = {"rows": "FORM_ROWS", "pixels": "FORM_PIXELS", "avx": "FORM_AVX"}
INDICES = {"int": "int", "u32": "uint32_t", "i64": "int64_t"}
PRAGMAS = {"pragmas": "PRAGMA_O3", "noO3": "PRAGMA_NO_O3", "plain": "PRAGMA_NONE"}
STUDY_SOURCES = ["-".join(parts) for parts in product(FORMS, INDICES, PRAGMAS)]
POST_SETS = DIRECT, DIRECT_O1, EXTENSION, EXTENSION_O1, EXTENSION_NO_O, MORE_FLAGS = (
    "post-direct",
    "post-direct-O1",
    "post-extension",
    "post-extension-O1",
    "post-extension-no-O",
    "post-more-flags",
)
# These sets were first released as thread-NAME, and a config may still call them that.
FORMER_SETS = {name.replace("post-", "thread-"): name for name in POST_SETS}


def build_id(compiler: str, flag_set: str, source: str) -> str:
    return f"build:{compiler} | {FORMER_SETS.get(flag_set, flag_set)} | {source}"


class Choice(Section):
    """Part of the matrix. A key left out stands for all of the matrix's own."""

    compiler: OneOrMany[Name] = ()
    set: OneOrMany[Name] = ()
    source: OneOrMany[Name] = ()


class Cell(Section):
    compiler: Name
    set: Name
    source: Name

    @property
    def id(self) -> str:
        return build_id(self.compiler, self.set, self.source)

    @property
    def label(self) -> str:
        return f"{self.compiler} | {self.set} | {self.source}"


class Route(Section):
    tool: Literal["setuptools", "jit"]
    flags: Flags = ()
    source: Name


class Bisection(Section):
    fast: Cell
    slow: Cell


class FlagsSection(Section):
    workload: PlanarWorkload
    compilers: dict[Name, Program | None]
    sets: dict[Name, Flags | None]
    sources: OneOrMany[Name]
    include: OneOrMany[Choice] = ()
    also: OneOrMany[Choice] = ()
    exclude: OneOrMany[Choice] = ()
    routes: Annotated[dict[Name, Route | None], BeforeValidator(or_empty)] = {}  # noqa: RUF012
    baseline: Cell | None
    bisect: Bisection | None = None


def _respelled(value: Any, names: dict[str, str], is_set: bool = False) -> Any:
    if isinstance(value, list):
        return [_respelled(item, names, is_set) for item in value]
    if not isinstance(value, dict):
        return names.get(value, value) if is_set else value
    if is_set:
        return {names.get(name, name): flags for name, flags in value.items()}
    return {key: _respelled(item, names, key in ("set", "sets")) for key, item in value.items()}


def with_former_names(layers: list[Any]) -> list[Any]:
    """A set that any layer calls by its former name has that name in all of them, and so in the results."""
    in_use = {
        name: former
        for former, name in FORMER_SETS.items()
        if any(_respelled(layer, {former: name}) != layer for layer in layers)
    }
    return [_respelled(layer, in_use) for layer in layers]
