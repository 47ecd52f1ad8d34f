"""The flags matrix: compilers × sets and axes × sources, less `exclude`, plus `include` and `also`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any

from pydantic import ValidationError

from convlab_lab.config.reading import Key
from convlab_lab.config.types import enabled, suggestion
from convlab_lab.experiments.flags.config import STUDY_SOURCES, Cell, Choice, FlagsSection

MAX_BUILDS = 5000
AXES = ("compiler", "set", "source")


def _blocks(flags: FlagsSection, kernels: Iterable[str]) -> list[list[list[str]]]:
    """The names along each axis, for the matrix itself and then for each entry of `include` and `also`."""
    whole = [list(enabled(flags.compilers)), list(enabled(flags.all_sets)), [*flags.sources, *kernels]]
    added = (*flags.include, *flags.also)
    included = [[list(getattr(choice, axis) or whole[i]) for i, axis in enumerate(AXES)] for choice in added]
    return [whole, *included]


def _matches(choice: Choice, names: tuple[str, ...]) -> bool:
    return all(name in (getattr(choice, axis) or [name]) for axis, name in zip(AXES, names, strict=True))


def cells(flags: FlagsSection, kernels: Iterable[str]) -> list[Cell]:
    kernels = list(kernels)
    whole, *included = _blocks(flags, kernels)
    chosen = [names for names in product(*whole) if not any(_matches(c, names) for c in flags.exclude)]
    chosen += [names for block in included for names in product(*block)]
    return [
        Cell(compiler=compiler, set=flag_set, source=source)
        for compiler, flag_set, source in dict.fromkeys(chosen)
        if flags.line(compiler, flag_set) and source in (*STUDY_SOURCES, *kernels)
    ]


def _references(flags: FlagsSection) -> Iterator[tuple[Key, str, str]]:
    for source in flags.sources:
        yield ("sources",), "source", source
    for rule in ("include", "also", "exclude"):
        for (index, choice), axis in product(enumerate(getattr(flags, rule)), AXES):
            yield from (((rule, index, axis), axis, name) for name in getattr(choice, axis))
    named: dict[Key, Cell] = {("baseline",): flags.baseline} if flags.baseline else {}
    if flags.bisect:
        named |= {("bisect", "fast"): flags.bisect.fast, ("bisect", "slow"): flags.bisect.slow}
    for (key, cell), axis in product(named.items(), AXES):
        yield (*key, axis), axis, getattr(cell, axis)


def _name_problems(flags: FlagsSection, kernels: Mapping[str, object]) -> list[tuple[Key, str]]:
    if (count := math.prod(len(enabled(axis)) for axis in enabled(flags.axes).values())) > MAX_BUILDS:
        return [
            (
                ("flags", "axes"),
                f"their combinations make {count:,} flag sets; the limit is {MAX_BUILDS:,} builds.",
            )
        ]
    known: dict[str, Mapping[str, object]] = {
        "compiler": flags.compilers,
        "set": flags.all_sets,
        "source": dict.fromkeys([*STUDY_SOURCES, *kernels]),
    }
    problems: list[tuple[Key, str]] = [
        (("flags", *key), f'there is no {axis} "{name}". {suggestion(name, list(known[axis]))}')
        for key, axis, name in _references(flags)
        if name not in known[axis]
    ]
    problems += [
        (
            ("flags", "routes", name, "source"),
            f"is not one of the built-in sources. {suggestion(route.source, STUDY_SOURCES)}",
        )
        for name, route in enabled(flags.routes).items()
        if route.source not in STUDY_SOURCES
    ]
    problems += [
        (("kernels", name), "is the name of a built-in source. Choose another.")
        for name in kernels
        if name in STUDY_SOURCES
    ]
    problems += [
        (("flags", "sets", name), "is also the name of a combination of flags.axes. Rename one of them.")
        for name in enabled(flags.sets)
        if name in flags.combinations
    ]
    size = sum(math.prod(map(len, block)) for block in _blocks(flags, enabled(kernels)))
    if size > MAX_BUILDS or len(flags.exclude) > 100:
        problems.append(
            (
                ("flags",),
                f"the matrix has {size:,} builds before `exclude` is applied; the limit is {MAX_BUILDS:,} "
                "builds and 100 entries under `exclude`.",
            )
        )
    elif not problems and not cells(flags, enabled(kernels)):
        problems.append((("flags",), "the matrix is empty. It needs a compiler, a flag set and a source."))
    return problems


def matrix_problems(values: dict[str, Any]) -> list[tuple[Key, str]]:
    """Checks the matrix's names even while its other keys are wrong, so that all problems show at once."""
    flags, kernels = values.get("flags"), values.get("kernels") or {}
    if isinstance(flags, dict) and isinstance(flags.get("sets"), dict) and isinstance(kernels, dict):
        names_only = {key: value for key, value in flags.items() if key in FlagsSection.model_fields} | {
            "sets": {name: None if given is None else [] for name, given in flags["sets"].items()},
            "workload": {"input": [1, 1, 1], "weight": [1, 1, 1]},
            "workloads": {},
        }
        with suppress(ValidationError):
            return _name_problems(FlagsSection.model_validate(names_only), kernels)
    return []
