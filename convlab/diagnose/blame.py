"""Which flag made this code slow? The pipeline's bisection, on any C or C++ code."""

import json
import pickle
import re
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from convlab.config.schema import Config
from convlab.config.types import split_flags
from convlab.diagnose.bisection import Bisection, Outcome
from convlab.diagnose.differences import Line
from convlab.diagnose.variants import FAST, SLOW
from convlab.errors import UserError
from convlab.files import scratch_folder
from convlab.machine.host import describe
from convlab.machine.lock import machine_lock
from convlab.measure.harness import Harness
from convlab.measure.model import Case, Group, calls_in, modules_of
from convlab.toolchain import flags
from convlab.toolchain.command_lines import commands_in, parse_command
from convlab.toolchain.dependencies import files_of
from convlab.toolchain.spec import Build

_NEEDED_WHEN_LINKING = re.compile(r"-(l|Wl,|pthread|f(no-)?(openmp|sanitize|lto|fast-math))")

subject = calls_in(__package__)


@dataclass
class Blame:
    outcome: Outcome
    slow_command: Line
    outputs: dict[str, str]  # for each final build, how its output compares with the fast build's

    @property
    def fix_lines(self) -> list[str]:
        """What to write in setup.py, or in the call to load."""
        fix = self.outcome.fix
        if not fix:
            return []
        if "append" not in fix:
            return ["; ".join(fix["edits"]) + (f" (set CXX={fix['compiler']})" if fix["compiler"] else "")]
        route, *own = self.slow_command.flags or ("",)
        given = [*map(repr, own)] if route in flags.ROUTES else ["..."]
        compiling = ", ".join([*given, *map(repr, fix["append"])])
        linking = [flag for flag in fix["append"] if _NEEDED_WHEN_LINKING.match(flag)]
        calls = {
            "setuptools": f"CppExtension(..., extra_compile_args=[{compiling}]"
            + f", extra_link_args={linking}" * bool(linking)
            + ")",
            "jit": f"load(..., extra_cflags=[{compiling}]"
            + f", extra_ldflags={linking}" * bool(linking)
            + ")",
        }
        return [calls[route]] if route in calls else list(calls.values())


def read_command(option: str, text: str, sources: list[Path]) -> Line:
    """A compiler with flags, a route's name with flags, or one or more lines of a build log."""
    try:
        logged = commands_in(text)
        lines = logged if "\n" in text.strip() and logged else logged[:1] or [split_flags(text)]
        for words in lines:
            split_flags(shlex.join(words))  # refuses typographic dashes
    except ValueError as error:
        raise UserError(f"{option}: {error}") from error
    if not lines[0] or lines[0][0].startswith("-"):
        raise UserError(f'{option}: start with a compiler, "setuptools" or "jit", as in "g++ -O3".')
    if lines[0][0] in flags.ROUTES:
        return Line(flags.default_compiler(), tuple(lines[0]))
    commands, names = list(map(parse_command, lines)), {source.name for source in sources}
    ours = [command for command in commands if names & {Path(name).name for name in command.sources}]
    chosen = (ours or commands)[0]
    options = flags.parse(chosen.flags)
    for link in (command for command in commands if not command.sources and not command.compiles_only):
        options += [flag for flag in flags.parse(link.flags) if flag not in options]
    if not shutil.which(chosen.compiler):
        raise UserError(f"{option}: the compiler {chosen.compiler} is not installed.")
    return Line(chosen.compiler, tuple(flags.words(options)))


def _compare_outputs(first: Any, second: Any) -> str:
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
        return f"differs: {after!r} where the fast build prints {before!r}"
    return "same" if repr(first) == repr(second) else "differs"


def blame(
    sources: list[Path],
    fast: str,
    slow: str,
    driver: Path | None,
    config: Config,
    say: Callable[[str], object],
) -> Blame:
    for path in [*sources, *filter(None, [driver])]:
        if not path.is_file():
            raise UserError(f"{path}: no such file.")
    lines = {FAST: read_command("--fast", fast, sources), SLOW: read_command("--slow", slow, sources)}
    # A pasted line's include folders serve the other build too, which was typed without them.
    every = ["".join(flag) for line in lines.values() for flag in flags.parse(line.flags)]
    include = tuple(dict.fromkeys(Path(flag[2:]) for flag in every if flag.startswith("-I")))
    template = Build(
        "blame", "library" if driver else "program", "", (), tuple(s.absolute() for s in sources), include
    )
    host = describe(line.compiler for line in lines.values())
    setup = subject("program:driven", driver=driver.absolute()) if driver else subject("program:main")
    cases = tuple(
        Case(
            name, setup, host.usable_cores, build=replace(template, compiler=line.compiler, flags=line.flags)
        )
        for name, line in lines.items()
    )
    uses_torch = driver and (
        files_of(replace(template, compiler=lines[FAST].compiler)).needs_torch
        or b"torch" in driver.read_bytes()
    )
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
        if uses_torch:
            modules.append("torch")
        with Harness(config.timing, config.budget, config.seed, modules, host.usable_cores) as harness:
            outcome = Bisection(harness, group, host, say).run()
        for name in lines:
            if (case := outcome.result.case(name))["status"] != "ok":
                hint = " Code without main needs --driver." if "`main'" in case["reason"] else ""
                raise UserError(f"the {name} build: {case['reason']}.{hint}")
        kept = {
            case["variant_id"]: pickle.loads(Path(json.loads(case["parameters"])["output"]).read_bytes())
            for case in outcome.result.cases
            if case["status"] == "ok"
        }
    return Blame(
        outcome, lines[SLOW], {name: _compare_outputs(kept[FAST], output) for name, output in kept.items()}
    )
