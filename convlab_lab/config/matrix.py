"""The one matrix: compilers × flag sets, and the named axes that multiply either the sets or the work."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Annotated, TypeVar

from pydantic import BeforeValidator

from convlab_lab.config.schema import or_empty
from convlab_lab.config.types import Flags, Name, Program, Section, enabled

T = TypeVar("T")


def crossed(axes: Mapping[str, Iterable[T]]) -> list[dict[str, T]]:
    """Every combination of one value from each axis. Without axes there is one, which is empty."""
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


class Matrix(Section):
    compilers: Annotated[dict[Name, Program | None], BeforeValidator(or_empty)] = {}  # noqa: RUF012
    sets: Annotated[dict[Name, Flags | None], BeforeValidator(or_empty)] = {}  # noqa: RUF012

    @property
    def all_sets(self) -> dict[str, tuple[str, ...] | None]:
        return self.sets

    def line(self, compiler: str, flag_set: str) -> tuple[str, tuple[str, ...]] | None:
        """The program and its flags, unless either is switched off."""
        program, flags = self.compilers[compiler], self.all_sets[flag_set]
        return None if program is None or flags is None else (program, flags)

    def lines(self) -> dict[str, tuple[str, tuple[str, ...]]]:
        pairs = product(enabled(self.compilers), enabled(self.all_sets))
        return {" | ".join(pair): line for pair in pairs if (line := self.line(*pair))}

    def over(self, defaults: "Matrix") -> "Matrix":
        """With the defaults' compilers or sets, where it names none."""
        return Matrix.model_construct(
            compilers=self.compilers or defaults.compilers, sets=self.sets or defaults.sets
        )
