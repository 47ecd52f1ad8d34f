"""Imports a study's file, and says what is wrong with it."""

from __future__ import annotations

import inspect
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from convlab_base.errors import UserError
from convlab_lab.measure.subject import CaseFailed, CaseSkipped
from convlab_lab.measure.user_code import blamed_on, import_beside

MAX_VARIANTS = 100


@contextmanager
def stopping_the_job(file: Path) -> Iterator[None]:
    """For an error that no variant is to blame for."""
    try:
        with blamed_on(str(file)):
            yield
    except (CaseFailed, CaseSkipped) as failure:
        raise UserError(str(failure)) from failure


def load(file: Path) -> Any:
    """The study's server does this once, and its forks find the module here."""
    with stopping_the_job(file):
        return import_beside("convlab_study", file)


def variants_of(module: Any) -> dict[str, Any]:
    return {str(name): variant for name, variant in getattr(module, "variants", {}).items()}


def seeded_inputs(file: Path, values: dict[str, Any], seed: int) -> tuple[Any, ...]:
    random.seed(seed)
    with suppress(ImportError):  # even if the file has not imported it yet, as `inputs` may
        import_module("numpy.random").seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    made = load(file).inputs(**values)
    return made if isinstance(made, tuple) else (made,)


def knobs_of(function: Any, knobs: Iterable[str]) -> list[str]:
    """Those that it has parameters for."""
    with suppress(TypeError, ValueError):  # a built-in function may have no signature
        return [name for name in knobs if name in inspect.signature(function).parameters]
    return []


def check(module: Any, axes: list[str], has_builds: bool, knobs: Iterable[str] = ()) -> dict[str, list[str]]:
    """Returns the names of the variants, each with the knobs that it takes."""
    file, variants = Path(module.__file__), getattr(module, "variants", {})
    if not callable(getattr(module, "inputs", None)):
        raise UserError(
            f"{file.name}: defines no function inputs({', '.join(axes)}), which returns the arguments."
        )
    try:
        inspect.signature(module.inputs).bind(**dict.fromkeys(axes))
    except TypeError as error:
        line = f", line {module.inputs.__code__.co_firstlineno}" if inspect.isfunction(module.inputs) else ""
        raise UserError(
            f"{file.name}{line}: inputs must take the study's axes by name "
            f"({', '.join(axes) or 'it has none'}): {error}."
        ) from error
    if not isinstance(variants, dict) or not all(map(callable, variants.values())):
        raise UserError(f'{file.name}: variants must be a dict of functions, as in {{"name": function}}.')
    if len(variants) > MAX_VARIANTS:
        raise UserError(f"{file.name}: has {len(variants)} variants; the limit is {MAX_VARIANTS}.")
    if odd := [name for name in variants_of(module) if not (name.strip() and name.isprintable())]:
        raise UserError(f"{file.name}: the variant {odd[0]!r} needs a name of one line of visible text.")
    if has_builds and not callable(getattr(module, "make_call", None)):
        raise UserError(f"{file.name}: defines no make_call(library, *arguments), which `sources` needs.")
    if not has_builds and not variants:
        raise UserError(f'{file.name}: has nothing to time. Define variants = {{"name": function}}.')
    return {name: knobs_of(function, knobs) for name, function in variants_of(module).items()}
