"""Which flag made this code slow? The pipeline's bisection, on any C or C++ code."""

import json
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from convlab_base.errors import UserError
from convlab_lab.config.schema import Config
from convlab_lab.diagnose.bisection import Bisection, Ends, Fix, Outcome
from convlab_lab.diagnose.remedies import appended, usual_flags
from convlab_lab.diagnose.variants import APPENDED, FAST, SLOW, fixed_by
from convlab_lab.files import scratch_folder
from convlab_lab.machine.host import Host, describe
from convlab_lab.machine.lock import machine_lock
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Case, Group, calls_in, modules_of
from convlab_lab.toolchain import flags, recipes
from convlab_lab.toolchain.command_lines import PIC, is_cpp_driver
from convlab_lab.toolchain.dependencies import files_of
from convlab_lab.toolchain.recipes import Reading
from convlab_lab.toolchain.spec import Build, Line, Recipe
from convlab_lab.toolchain.stepwise import Stepwise

ROUNDING = 1e-4  # of a returned value: what another order of summation may change

subject = calls_in(__package__)


@dataclass
class Blame:
    outcome: Outcome
    sources: list[Path]
    readings: dict[str, Reading]  # of FAST and SLOW
    tried: list[flags.Flag] | None  # without a fast build, the flags that were added to make one
    is_torch_extension: bool
    outputs: dict[str, str]  # for each final build, how its output compares with the fast build's
    fixed_as: str | None  # the variant that the fix was timed as
    fix_output: str | None  # how the fixed build's compares with the slow build's
    keeps_output: bool  # if not, what was timed is another program, and no fix


def read_build(name: str, given: str | Path, sources: list[Path]) -> Reading:
    """`given` is a command, or the path of a log."""
    try:
        if isinstance(given, str):
            return recipes.from_command(given, sources)
        return recipes.from_log(
            given.read_text("utf-8-sig", errors="replace"), sources, given.absolute().parent
        )
    except ValueError as error:
        raise UserError(f"{f'--{name}' if isinstance(given, str) else given}: {error}") from error


def _as_library(reading: Reading) -> None:
    """A driver can load nothing else."""
    *compiles, link = reading.recipe
    if "-shared" not in link.flags:
        if reading.system != "typed":
            reading.notes.append(
                "it makes no shared library, which a driver needs, so -fPIC -shared are added"
            )
        link = replace(link, flags=(*link.flags, "-shared"))
    compiles = [c if set(PIC) & set(c.flags) else replace(c, flags=(*c.flags, "-fPIC")) for c in compiles]
    reading.recipe = (*compiles, link)


def _with_compilers_of(slow: Recipe, fast: Recipe, sources: list[Path], host: Host) -> Recipe:
    """cc, gcc, c++ and g++ are often one compiler, and then differ only in the language of a .c file."""

    def identity(line: Line, source: Path | None) -> tuple[str, bool]:
        name, _, version = str(host.compilers[line.compiler]).partition(" ")
        is_c_as_cpp = bool(source and source.suffix == ".c" and is_cpp_driver(line.compiler))
        return version or name, is_c_as_cpp

    steps = list(zip(fast, slow, [*sources, None], strict=True))
    if any(identity(ours, source) != identity(theirs, source) for ours, theirs, source in steps):
        return fast
    return tuple(replace(ours, compiler=theirs.compiler) for ours, theirs, _ in steps)


def _include_folders(*builds: Recipe) -> tuple[Path, ...]:
    """A log's include folders serve the other build too, which may have been typed without them."""
    every = ["".join(flag) for recipe in builds for line in recipe for flag in flags.parse(line.flags)]
    named = [
        text.removeprefix(option)
        for text in every
        for option in ("-I", "-isystem")
        if text.startswith(option)
    ]
    return tuple(map(Path, dict.fromkeys(named)))


def _hint(reason: str) -> str:
    if "`main'" in reason:
        return " Code without main needs --driver."
    if "undefined" in reason:
        return " Name the source that defines it too."
    return ""


def _compare_outputs(first: Any, second: Any, first_name: str = FAST) -> str:
    if all(isinstance(output, bytes | None) and not output for output in (first, second)):
        return "not compared: there is none"
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and first.shape == second.shape:
        if np.array_equal(first, second, equal_nan=True):
            return "same"
        return (
            f"differs by {np.abs(first - second).max() / (np.abs(first).max() or 1):.2g} of the largest value"
        )
    if isinstance(first, bytes) and isinstance(second, bytes) and first != second:
        pairs = zip([*first.split(b"\n"), b"<end>"], [*second.split(b"\n"), b"<end>"], strict=False)
        before, after = next(
            ([line.decode(errors="replace")[:80] for line in pair] for pair in pairs if pair[0] != pair[1]),
            ["", ""],
        )
        return f"differs: {after!r} where the {first_name} build prints {before!r}"
    return "same" if repr(first) == repr(second) else "differs"


def _is_same_answer(first: Any, second: Any) -> bool:
    """Text and whole numbers must be equal. Other numbers that a call returns may differ by rounding."""
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return repr(first) == repr(second)
    if first.shape != second.shape:
        return False
    sizes = np.abs(first[np.isfinite(first)])
    if np.array_equal(sizes, sizes.round()):
        return np.array_equal(first, second, equal_nan=True)
    return np.allclose(second, first, ROUNDING, ROUNDING * float(np.median(sizes)), equal_nan=True)


def blame(
    sources: list[Path],
    fast: str | Path | None,
    slow: str | Path,
    driver: Path | None,
    config: Config,
    say: Callable[[str], object],
) -> Blame:
    """A build is a command, or the path of a log. Without `fast`, it is `slow` with the usual flags."""
    for path in [*sources, driver, fast, slow]:
        if isinstance(path, Path) and (path.is_dir() or not path.exists()):
            raise UserError(f"{path}: no such file.")
    sources = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100  (links keep their names)
    given = {FAST: fast, SLOW: slow}
    readings = {name: read_build(name, build, sources) for name, build in given.items() if build is not None}
    for reading in readings.values() if driver else ():
        _as_library(reading)
    host = describe(line.compiler for reading in readings.values() for line in reading.recipe)
    slow_recipe, tried = readings[SLOW].recipe, None
    if fast is None:
        tried = usual_flags(slow_recipe, host.is_x86)
        readings[FAST] = Reading(appended(slow_recipe, tried), readings[SLOW].system)
    fast_recipe = _with_compilers_of(slow_recipe, readings[FAST].recipe, sources, host)
    kind: Literal["library", "program"] = "library" if driver else "program"
    include = _include_folders(fast_recipe, slow_recipe)
    template = Build("blame", kind, slow_recipe[0].compiler, (), tuple(sources), include)
    setup = subject("program:driven", driver=driver.absolute()) if driver else subject("program:main")
    cases = tuple(Case(name, setup, host.usable_cores) for name in given)
    needs_torch = files_of(template).needs_torch
    with scratch_folder() as folder, machine_lock(timing=True):
        group = Group(
            "blame",
            "blame",
            FAST,
            subject("program:make", folder=Path(folder)),
            cases,
            twin=False,
            stops_early=False,
        )
        modules = modules_of([group])
        if driver and (needs_torch or b"torch" in driver.read_bytes()):
            modules.append("torch")
        builder = Stepwise(template, host, Path(folder), config.budget.compile_seconds)
        ends = Ends(fast_recipe, slow_recipe, builder, is_costly=needs_torch)
        with Harness(config.timing, config.budget, config.seed, modules, host.usable_cores) as harness:
            outcome = Bisection(harness, group, host, say, ends).run()
        for name in (SLOW, FAST):
            if (case := outcome.result.case(name))["status"] != "ok":
                notes = "".join(f"\nNote on its log: {note}." for note in readings[name].notes)
                raise UserError(f"the {name} build: {case['reason']}.{_hint(case['reason'])}{notes}")
        kept = {
            case["variant_id"]: pickle.loads(Path(json.loads(case["parameters"])["output"]).read_bytes())
            for case in outcome.result.cases
            if case["status"] == "ok"
        }
    outputs = {name: _compare_outputs(kept[FAST], output) for name, output in kept.items()}
    is_extension = any(word.startswith("-DTORCH_EXTENSION_NAME") for word in slow_recipe[0].flags)
    fixed_as = fixed_by(outcome.fix) if outcome.fix else None
    if tried and not outcome.fix and outcome.has_gap:  # whichever of them gains, together they do
        outcome.take(Fix(fast_recipe, tried), APPENDED)
        fixed_as = FAST
    fix_output = _compare_outputs(kept[SLOW], kept[fixed_as], SLOW) if fixed_as else None
    keeps_output = not fixed_as or _is_same_answer(kept[SLOW], kept[fixed_as])
    return Blame(outcome, sources, readings, tried, is_extension, outputs, fixed_as, fix_output, keeps_output)
