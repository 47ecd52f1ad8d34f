"""The config section `studies`. docs/studies.md and docs/programs.md explain each key."""

import ast
import math
import os
import re
import shlex
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, RootModel, model_validator

from convlab_lab.config.loading import Findings
from convlab_lab.config.matrix import Matrix, crossed
from convlab_lab.config.schema import ThreadCounts, or_empty
from convlab_lab.config.types import (
    File,
    Flags,
    Folder,
    Name,
    OneOrMany,
    Quoted,
    Section,
    check_time_pattern,
    enabled,
    separator_message,
    suggestion,
)
from convlab_lab.experiments import registry
from convlab_lab.experiments.study.placeholders import names_in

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
# The kinds of study that take each key, where not all do.
ONLY_FOR = {
    **dict.fromkeys(("sources", "in_place"), ("file",)),
    **dict.fromkeys(("compilers", "sets", "flags", "include"), ("file", "programs")),
    **dict.fromkeys(("own_time", "stdin", "outputs", "check"), ("programs", "commands")),
    **dict.fromkeys(("axes", "knobs", "tolerance"), ("file", "programs", "commands")),
}


def _typed(value: Any) -> Any:
    """What `inputs` gets for a value: a number, true or false, a tuple for a list, or else the text."""
    if isinstance(value, list | tuple):
        return tuple(map(_typed, value))
    if isinstance(value, dict):
        raise ValueError("the values of an axis must be numbers, words or lists, but this one is a mapping.")
    if not isinstance(value, str):
        return value
    if isinstance(value, Quoted) or re.match(r"0\d", value):
        return str(value)
    if value.lower() in ("yes", "no", "on", "off"):
        raise ValueError(
            f'{value} could be either text or a boolean. Write true or false, or "{value}" in quotes.'
        )
    if value.startswith("("):
        raise ValueError(
            f"{value} is not a tuple of plain values. Write a list between [ and ], or text in quotes."
        )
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


def _inside(name: str) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).parts:
        raise ValueError(f'"{name}" must be the name of a file inside the working directory.')
    return name


def _interpreter(value: Any) -> Any:
    """A name without a slash is looked for on the PATH."""
    return (shutil.which(value) or value) if isinstance(value, str) and "/" not in value else value


def _words(value: Any) -> Any:
    """One string is split as a shell would. Each item of a list is one argument."""
    try:
        return shlex.split(value) if isinstance(value, str) else value or ()
    except ValueError as error:
        raise ValueError(f'"{value}" has an unclosed quote or ends in a backslash.') from error


Command = Annotated[str, Field(min_length=1)]
Axes = Annotated[dict[Name, Axis | None], BeforeValidator(or_empty)]
SHARED = ("flags", "include", "own_time", "stdin", "outputs")  # a program has the study's, or its own


class Running(Section):
    flags: Flags = ()
    include: OneOrMany[Folder] = ()
    own_time: Annotated[str, AfterValidator(check_time_pattern)] | None = None
    stdin: File | None = None
    outputs: OneOrMany[Annotated[str, AfterValidator(_inside)]] = ()
    inputs: OneOrMany[Folder] = ()  # files too
    sources: OneOrMany[File] = ()


class Program(Running):
    args: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    folder: Folder | None = None
    build: Command | None = None
    run: Command | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        own_system = self.folder, self.build, self.run
        if not (all(own_system) and not self.sources + self.args) and not (
            self.sources and not any(own_system)
        ):
            raise ValueError("needs either `sources` with any `args`, or all of `folder`, `build` and `run`.")
        if self.folder and not self.folder.is_dir():
            raise ValueError(f'"{self.folder.name}" is a file, and `folder` needs a folder.')
        return self

    @property
    def texts(self) -> list[str]:
        """Those that may have placeholders."""
        return [*self.flags, *self.args, *self.outputs, self.build or "", self.run or ""]


class Place(Section):
    """An entry of `environments`."""

    python: Annotated[File, BeforeValidator(_interpreter)] | None = None
    variables: Annotated[dict[Annotated[str, Field(pattern=r"^\w+$")], str], BeforeValidator(or_empty)] = {}  # noqa: RUF012
    revision: Name | None = None
    setup: Command | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.setup and not self.revision:
            raise ValueError("`setup` is used only with a `revision`. Add one, or remove `setup`.")
        if self.python and not os.access(self.python, os.X_OK):
            raise ValueError(f'"{self.python.name}" is not an executable program.')
        return self


class Study(Matrix, Running):
    file: Annotated[File, AfterValidator(_parses)] | None = None
    programs: Annotated[dict[Name, Program | None], BeforeValidator(or_empty)] = {}  # noqa: RUF012
    commands: Annotated[dict[Name, Command | None], BeforeValidator(or_empty)] = {}  # noqa: RUF012
    pytest: File | None = None
    axes: Axes = {}  # noqa: RUF012
    knobs: Axes = {}  # noqa: RUF012
    environments: Annotated[dict[Name, Place | None], BeforeValidator(or_empty), Field(max_length=20)] = {}  # noqa: RUF012
    threads: ThreadCounts | None = None
    tolerance: Annotated[float, Field(ge=0)] | None = None
    check: bool = True
    in_place: bool = False
    setup: Command | None = None

    @model_validator(mode="before")
    @classmethod
    def _handed_down(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(given.get("programs"), dict)):
            return given
        shared = {key: given[key] for key in SHARED if key in given}
        programs = {
            name: shared | own if isinstance(own, dict) else own for name, own in given["programs"].items()
        }
        return given | {"programs": programs}

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_kind()
        counts = {key: math.prod(map(len, enabled(getattr(self, key)).values())) for key in ("axes", "knobs")}
        if counts["axes"] > MAX_CELLS or len(self.programs) > MAX_CELLS:
            count = max(counts["axes"], len(self.programs))
            raise ValueError(f"its axes or programs make {count:,} groups; the limit is {MAX_CELLS}.")
        if (count := counts["knobs"] * max(len(self.sets), len(self.commands), 1)) > MAX_BUILDS:
            raise ValueError(
                f"its sets, commands and knobs make {count:,} variants; the limit is {MAX_BUILDS}."
            )
        if self.has_placeholders:
            self._check_placeholders()
        return self

    def _check_kind(self) -> None:
        given = {
            "file": self.file,
            "programs": enabled(self.programs),
            "commands": enabled(self.commands),
            "pytest": self.pytest,
        }
        kinds = [key for key, value in given.items() if value]
        if len(kinds) != 1:
            raise ValueError("needs exactly one of `file`, `programs`, `commands` and `pytest`.")
        if self.file and not self.sources and (self.sets or self.compilers or self.include or self.flags):
            raise ValueError(
                "`sets`, `compilers`, `flags` and `include` are for building `sources`, and this study has "
                "none."
            )
        for key, allowed in ONLY_FOR.items():
            if kinds[0] not in allowed and getattr(self, key) != Study.model_fields[key].default:
                raise ValueError(
                    f"`{key}` is for a study with `{'` or `'.join(allowed)}`, and this has `{kinds[0]}`."
                )

    def _check_placeholders(self) -> None:
        axes, knobs = enabled(self.axes), enabled(self.knobs)
        texts = [*self.flags, *self.outputs, *enabled(self.commands).values()]
        texts += [word for flags in enabled(self.sets).values() for word in flags]
        named = names_in(
            [*texts, *(text for program in enabled(self.programs).values() for text in program.texts)]
        )
        if both := [name for name in axes if name in knobs]:
            raise ValueError(f"{both[0]} is both an axis and a knob. Keep one.")
        if unknown := [name for name in named if name not in axes | knobs]:
            hint = suggestion(unknown[0], [*axes, *knobs])
            raise ValueError(
                f"{{{unknown[0]}}} is not an axis or a knob. {hint} For a literal brace, write it twice."
            )
        if not self.file and (unused := [name for name in axes | knobs if name not in named]):
            raise ValueError(f"nothing uses {unused[0]}. Write {{{unused[0]}}} where its value belongs.")

    @property
    def has_placeholders(self) -> bool:
        return bool(enabled(self.axes) or enabled(self.knobs))

    def cells(self, only: Collection[str] | None = None) -> list[dict[str, Any]]:
        return crossed(
            {name: values for name, values in enabled(self.axes).items() if only is None or name in only}
        )


class Studies(RootModel[Annotated[dict[str, Study | None], Field(max_length=MAX_STUDIES)]]):
    pass


def study_problems(values: dict[str, Any]) -> Findings:
    studies, found = values.get("studies"), []
    taken = {"studies", *registry(), *RULES, *SECTIONS}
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
                (("studies", name), "a study's name must be a letter, then up to 59 letters, digits, - or _.")
            )
        elif (
            isinstance(study, dict)
            and (study.get("sources") or study.get("programs"))
            and not (study.get("sets") or values.get("flags"))
        ):
            found.append((("studies", name), "needs `sets` of its own, since `flags` is switched off."))
    return list(found)
