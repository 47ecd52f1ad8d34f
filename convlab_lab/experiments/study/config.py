"""The config section `studies`. docs/studies.md explains each key."""

import ast
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, RootModel, model_validator

from convlab_lab.config.loading import Findings
from convlab_lab.config.matrix import Matrix, crossed
from convlab_lab.config.schema import ThreadCounts, or_empty
from convlab_lab.config.types import (
    File,
    Folder,
    Name,
    OneOrMany,
    Quoted,
    enabled,
    separator_message,
)

MAX_STUDIES, MAX_CELLS, MAX_BUILDS = 100, 500, 200
# Snakemake's rules, besides those of the experiments, and the report's own sections.
RULES = (
    "all",
    "figures",
    "report",
    "summarise",
    "compile",
    "bisect",
    "require_samples",
    "redraw_another_run",
    "describe_machine",
    "figure_or_table",
)
SECTIONS = ("method", "summary")


def _typed(value: Any) -> Any:
    """What `inputs` gets for a value: a number, true or false, a tuple for a list, or else the text."""
    if isinstance(value, list | tuple):
        return tuple(map(_typed, value))
    if isinstance(value, dict):
        raise ValueError("an axis lists numbers, words or lists, and this is a mapping.")
    if not isinstance(value, str):
        return value
    if isinstance(value, Quoted) or re.match(r"0\d", value):
        return str(value)
    if value.lower() in ("yes", "no", "on", "off"):
        raise ValueError(f'{value} may be a word or a switch. Write true or false, or "{value}" in quotes.')
    if value.startswith("("):
        raise ValueError(f"{value} is no plain tuple. Write a list between [ and ], or text in quotes.")
    if grouped := re.fullmatch(r"[1-9]\d{0,2}(?:(\.)000|([.,' ])\d{3}\2\d{3}.*|([,' ])\d{3})", value):
        raise ValueError(separator_message(value, next(filter(None, grouped.groups()))))
    if re.fullmatch(r"[+-]?(\d+(_\d+)*|\d+(\.\d+)?[eE]\+?\d{1,2})", value):
        return int(value) if "e" not in value.lower() else _whole_if_it_is(float(value))
    with suppress(ValueError):
        if math.isfinite(number := float(value)):
            return number
    return {"true": True, "false": False}.get(value.lower(), value)


def _whole_if_it_is(number: float) -> float:
    return int(number) if number.is_integer() else number


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if twice := [value for index, value in enumerate(values) if str(value) in map(str, values[:index])]:
        raise ValueError(f"{twice[0]} is given twice. Keep one.")
    return values


def _parses(path: Path) -> Path:
    try:
        ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise ValueError(f"{path.name}, line {error.lineno}: {error.msg}.") from error
    return path


Value = Annotated[Any, BeforeValidator(_typed)]
Axis = Annotated[OneOrMany[Value], Field(min_length=1, max_length=MAX_CELLS), AfterValidator(_distinct)]


class Study(Matrix):
    file: Annotated[File, AfterValidator(_parses)]
    axes: Annotated[dict[Name, Axis | None], BeforeValidator(or_empty)] = {}  # noqa: RUF012
    threads: ThreadCounts = (1,)
    tolerance: Annotated[float, Field(ge=0)] | None = None
    in_place: bool = False
    setup: Annotated[str, Field(min_length=1)] | None = None
    sources: OneOrMany[File] = ()
    include: OneOrMany[Folder] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (count := math.prod(len(values) for values in self.axes.values() if values)) > MAX_CELLS:
            raise ValueError(f"its axes multiply out to {count:,} cells; the limit is {MAX_CELLS}.")
        if len(self.sets) > MAX_BUILDS:
            raise ValueError(f"it has {len(self.sets):,} sets; the limit is {MAX_BUILDS}.")
        if not self.sources and (self.sets or self.compilers or self.include):
            raise ValueError("`sets`, `compilers` and `include` are for building `sources`, and it has none.")
        return self

    def cells(self) -> list[dict[str, Any]]:
        return crossed(enabled(self.axes))


class Studies(RootModel[Annotated[dict[str, Study | None], Field(max_length=MAX_STUDIES)]]):
    pass


def study_problems(values: dict[str, Any]) -> Findings:
    from convlab_lab.experiments import registry  # which imports this module

    studies, found = values.get("studies"), []
    taken = {*registry(), "studies", *RULES, *SECTIONS}
    for name, study in studies.items() if isinstance(studies, dict) else ():
        if name in taken or name.startswith(("measure_", "plot_")):
            found.append(
                (
                    ("studies", name),
                    "is already the name of a target or of a part of the report. Choose another.",
                )
            )
        elif not re.fullmatch(r"[A-Za-z][\w-]{0,59}", name, re.ASCII):
            found.append(
                (("studies", name), "is a target's name: a letter, then up to 59 letters, digits, - or _.")
            )
        elif (
            isinstance(study, dict)
            and study.get("sources")
            and not (study.get("sets") or values.get("flags"))
        ):
            found.append((("studies", name), "needs `sets` of its own, since `flags` is switched off."))
    return list(found)
