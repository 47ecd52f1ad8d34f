"""The config section `flags`. config/config.yaml explains each key."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, product
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from convlab_lab.config.matrix import Matrix, crossed
from convlab_lab.config.schema import Workloads, or_empty
from convlab_lab.config.types import Flags, Name, OneOrMany, Section, enabled
from convlab_lab.config.workload import PlanarWorkload
from convlab_lab.toolchain.flags import PGO, ROUTES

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


def build_id(compiler: str, flag_set: str, source: str) -> str:
    return f"build:{compiler} | {flag_set} | {source}"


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
    binding: bool = True


class Bisection(Section):
    fast: Cell
    slow: Cell


def _named_values(value: Any) -> Any:
    """In a list, a value is its own name."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        if twice := [item for item, count in Counter(value).items() if count > 1]:
            raise ValueError(f'"{twice[0]}" is given twice. Keep one.')
        return {item or "none": item for item in value}
    return value


Axis = Annotated[dict[Name, Flags | None], BeforeValidator(_named_values), Field(min_length=1)]


def _combined(parts: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """Whichever axis has `pgo` or a route's name, it must come first."""
    return tuple(sorted(chain(*parts), key=lambda word: (word != PGO, word not in ROUTES)))


class FlagsSection(Matrix):
    workload: PlanarWorkload
    workloads: Workloads = {}  # noqa: RUF012
    axes: Annotated[dict[Name, Axis | None], BeforeValidator(or_empty)] = {}  # noqa: RUF012
    sources: OneOrMany[Name]
    include: OneOrMany[Choice] = ()
    also: OneOrMany[Choice] = ()
    exclude: OneOrMany[Choice] = ()
    routes: Annotated[dict[Name, Route | None], BeforeValidator(or_empty)] = {}  # noqa: RUF012
    baseline: Cell | None
    bisect: Bisection | None = None

    @cached_property
    def combinations(self) -> dict[str, dict[str, str]]:
        """The sets that the axes multiply out to, each with the name of its value on each axis."""
        axes = {name: enabled(values) for name, values in enabled(self.axes).items()}
        return {" ".join(values.values()): values for values in crossed(axes) if values}

    @cached_property
    def all_sets(self) -> dict[str, tuple[str, ...] | None]:
        axes = {name: enabled(values) for name, values in enabled(self.axes).items()}
        multiplied = {
            name: _combined(axes[axis][value] for axis, value in values.items())
            for name, values in self.combinations.items()
        }
        return self.sets | multiplied

    def for_other_code(self) -> Matrix:
        """With the sets that `exclude` does not take out for every source."""
        excluded = {
            name for choice in self.exclude if not choice.source + choice.compiler for name in choice.set
        }
        sets = {name: flags for name, flags in self.all_sets.items() if name not in excluded}
        return Matrix.model_construct(compilers=self.compilers, sets=sets)
