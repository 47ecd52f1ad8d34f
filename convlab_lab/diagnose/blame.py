"""Which flag made this code slow? The pipeline's bisection, on any C or C++ code."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from convlab_base.errors import UserError
from convlab_lab.config.schema import Config
from convlab_lab.diagnose import hot_spot
from convlab_lab.diagnose.bisection import Bisection, Ends, Fix, Outcome
from convlab_lab.diagnose.hot_spot import HotSpot
from convlab_lab.diagnose.program import difference
from convlab_lab.diagnose.remedies import appended, doubtful_flags, usual_flags, without
from convlab_lab.diagnose.variants import APPENDED, FAST, SLOW, fixed_by
from convlab_lab.files import scratch_folder
from convlab_lab.machine.host import Host, describe
from convlab_lab.machine.lock import machine_lock
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import USERS_CALL, Case, Group, Sampling, calls_in
from convlab_lab.measure.programs import Run
from convlab_lab.measure.subject import Call
from convlab_lab.toolchain import flags, recipes
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.command_lines import PIC, is_cpp_driver
from convlab_lab.toolchain.own_builds import COMPILER
from convlab_lab.toolchain.recipes import Reading
from convlab_lab.toolchain.spec import Build, Line, Recipe
from convlab_lab.toolchain.torch_options import is_included_by

NOTICEABLE = 4  # times the start of an empty process, which a run must take to be judged

subject = calls_in(__package__)


@dataclass
class Blame:
    outcome: Outcome
    sources: list[Path]
    readings: dict[str, Reading]  # of FAST and SLOW
    tried: list[flags.Flag] | None  # without a fast build, the flags that were added to make one
    removed: list[flags.Flag]  # and those that were taken out
    is_torch_extension: bool
    needs_torch: bool
    hot_spot: HotSpot | str | None  # or why it was not measured, or None without a gap
    is_too_short: bool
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


def _ways_to_speed_up(
    slow: Recipe, usual: list[flags.Flag]
) -> list[tuple[list[flags.Flag], list[flags.Flag]]]:
    """Each is flags to add and flags to take out. One leaves out -flto, which may not work."""
    doubtful, safe = doubtful_flags(slow), [flag for flag in usual if flag != ("-flto",)]
    ways = [(usual, []), (safe, []), (usual, doubtful), ([], doubtful)]
    return [way for index, way in enumerate(ways) if way not in ways[:index] and (any(way) or not index)]


def _hint(reason: str) -> str:
    if "`main'" in reason:
        return " Code without main needs --driver."
    if "undefined" in reason:
        return " Name the source that defines it too."
    return ""


def blame(
    sources: list[Path],
    fast: str | Path | None,
    slow: str | Path,
    driver: Path | None,
    config: Config,
    say: Callable[[str], object],
    run: Run = Run(),  # noqa: B008
) -> Blame:
    """A build is a command, or the path of a log. Without `fast`, it is `slow` with the usual flags."""
    if driver and run != Run():
        raise UserError(
            "--args, --stdin and --own-time are for timing a whole program, so they cannot be used with "
            "--driver."
        )
    for path in [*sources, driver, fast, slow, run.stdin]:
        if isinstance(path, Path) and (path.is_dir() or not path.exists()):
            raise UserError(f"{path}: no such file.")
    sources = [Path(os.path.abspath(source)) for source in sources]  # noqa: PTH100  (links keep their names)
    given = {FAST: fast, SLOW: slow}
    readings = {name: read_build(name, build, sources) for name, build in given.items() if build is not None}
    for reading in readings.values() if driver else ():
        _as_library(reading)
    host = describe([COMPILER, *(line.compiler for reading in readings.values() for line in reading.recipe)])
    slow_recipe, tried = readings[SLOW].recipe, None
    removed: list[flags.Flag] = []
    if fast is None:
        tried = usual_flags(slow_recipe, host.is_x86)
        readings[FAST] = Reading(appended(slow_recipe, tried), readings[SLOW].system)
    fast_recipe = _with_compilers_of(slow_recipe, readings[FAST].recipe, sources, host)
    kind: Literal["library", "program"] = "library" if driver else "program"
    include = _include_folders(fast_recipe, slow_recipe)
    template = Build("blame", kind, slow_recipe[0].compiler, (), tuple(sources), include)
    setup = (
        subject("program:driven", driver=driver.absolute()) if driver else subject("program:main", run=run)
    )
    needs_torch = is_included_by(sources)
    uses_torch = driver and (needs_torch or b"torch" in driver.read_bytes())
    environment = Environment(
        preloads=(Call("importlib:import_module", {"name": "torch"}),) if uses_torch else ()
    )
    sampling = USERS_CALL if driver else Sampling(warming="unneeded")
    cases = tuple(
        Case(name, setup, host.usable_cores, environment=environment, sampling=sampling) for name in given
    )
    with scratch_folder() as folder, machine_lock(timing=True):
        group = Group("blame", "blame", FAST, subject("program:make", folder=Path(folder)), cases, twin=False)
        ends = Ends(fast_recipe, slow_recipe, template, is_costly=needs_torch)
        with Harness(config.timing, config.budget, config.seed, host.usable_cores) as harness:
            harness.prepare([group])
            search = partial(Bisection, harness, group, host, say, stopping=harness.stopping.fixed())
            if tried is not None and len(options := _ways_to_speed_up(slow_recipe, tried)) > 1:
                candidates = [appended(without(slow_recipe, less), more) for more, less in options]
                best = search(ends).fastest(candidates)
                (tried, removed), ends = options[best], replace(ends, fast=candidates[best])
            outcome = search(ends).run()
            builder = Builder(host, config.budget.compile_seconds)
            spot = hot_spot.locate(harness, group, ends, builder) if outcome.has_gap else None
        for name in (SLOW, FAST):
            if (case := outcome.result.variant(name)).status != "ok":
                notes = "".join(f"\nNote on its log: {note}." for note in readings[name].notes)
                raise UserError(f"the {name} build: {case.reason}.{_hint(case.reason)}{notes}")
        kept = {
            c.id: pickle.loads(Path(c.parameters["output"]).read_bytes()) for c in outcome.result.ranked()
        }
    outputs = {name: difference(kept[FAST], output, FAST).text for name, output in kept.items()}
    is_extension = any(word.startswith("-DTORCH_EXTENSION_NAME") for word in slow_recipe[0].flags)
    fixed_as = fixed_by(outcome.fix) if outcome.fix else None
    if (
        tried and not removed and not outcome.fix and outcome.has_gap
    ):  # whichever of them gains, together they do
        outcome.take(Fix(ends.fast, tried), APPENDED)
        fixed_as = FAST
    fix_output, keeps_output = difference(kept[SLOW], kept[fixed_as], SLOW) if fixed_as else (None, True)
    timed = outcome.result.variant(SLOW)
    is_too_short = not run.own_time and timed.seconds < NOTICEABLE * timed.parameters.get("start_seconds", 0)
    return Blame(
        outcome, sources, readings, tried, removed, is_extension, needs_torch, spot, is_too_short, outputs,
        fixed_as, fix_output, keeps_output,
    )  # fmt: skip
