"""A build by the program's own Make, CMake or Meson files, in a copy of its folder.

Small scripts stand in for the compilers and note every call. So we know whether our flags arrived, and can
repeat the links in each layout.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from convlab_lab.files import content_fingerprint, is_compiled, sha256
from convlab_lab.toolchain import dependencies, evidence, flags
from convlab_lab.toolchain.borrowed import typed_flags
from convlab_lab.toolchain.command_lines import (
    Command,
    is_for_linker,
    is_for_preprocessor,
    is_inert,
    parse_command,
    with_response_files,
)
from convlab_lab.toolchain.layouts import OWN_SECTIONS, link_in_layouts
from convlab_lab.toolchain.recipes import is_probe
from convlab_lab.toolchain.running import BuildFailed, run_step
from convlab_lab.toolchain.spec import Build

_SIBLINGS = (("clang", "clang++"), ("gcc", "g++"), ("icx", "icpx"), ("mpicc", "mpicxx"), ("cc", "c++"))
# A folder with one of these was made by a tool, and works only where it was made.
_LEFT_BEHIND = ("CMakeCache.txt", "meson-private", "pyvenv.cfg")
_STAND_IN = '#!/bin/sh\nprintf \'%s\\0\' "$PWD" {0} "$@" >"$(mktemp {1}/XXXXXXXX)"\nexec {0} "$@"\n'
Call = tuple[Path, list[str]]  # of a compiler: its working directory and its words


class FlagsIgnored(Exception):
    pass


def siblings(compiler: str) -> tuple[str, str]:
    """The C and the C++ compiler of one family and version, such as gcc-14 and g++-14."""
    folder, slash, name = compiler.rpartition("/")
    for pair in _SIBLINGS:
        for driver in reversed(pair):
            if found := re.fullmatch(rf"(.*-)?{re.escape(driver)}(-[\d.]+)?", name):
                first, second = (f"{folder}{slash}{found[1] or ''}{each}{found[2] or ''}" for each in pair)
                return first, second
    return compiler, compiler


def _copy(source: Path, target: Path, lab: Path, read: list[Path]) -> None:
    def left_out(folder: str, names: list[str]) -> list[str]:
        own = {
            ".git",
            ".snakemake",
            "__pycache__",
            *(("results", "comparison") if Path(folder) == lab else ()),
        }
        made = [name for name in names if any(Path(folder, name, mark).exists() for mark in _LEFT_BEHIND)]
        gone = [name for name in names if name in (*own, *made, "CMakeCache.txt") or name.endswith(".o")]
        read.extend([Path(folder), *(Path(folder, name) for name in names if name not in gone)])
        return gone

    shutil.copytree(source, target, ignore=left_out, ignore_dangling_symlinks=True)
    for path in filter(Path.is_file, target.rglob("*")):
        if is_compiled(path):  # so that the build makes it again, if it can
            os.utime(path, (0, 0))


def _calls(log: Path) -> Iterator[tuple[Call, Command]]:
    for path in sorted(log.iterdir(), key=lambda path: path.stat().st_mtime_ns):
        folder, *words = os.fsdecode(path.read_bytes()).split("\0")[:-1]
        command = parse_command(with_response_files(words, Path(folder).joinpath))
        if command.makes_code and (command.sources or command.objects) and not is_probe(folder, command):
            yield (Path(folder), words), command


def _check_flags(wanted: list[str], commands: list[Command], compiler: str) -> None:
    """Each flag must take effect on some line that compiles."""
    lines = [flags.annotate(command.flags, (), None) for command in commands if command.sources]
    if not lines:
        raise FlagsIgnored(f"its build compiled nothing with {compiler}. It must use $CC or $CXX")
    own = (note for note in flags.annotate(wanted, (), None) if not note["overridden_by"])
    for flag in (note["flag"] for note in own):
        uses = [note["overridden_by"] for line in lines for note in line if note["flag"] == flag]
        if None not in uses and not is_inert((flag,)):
            how = (
                f"it passes {uses[0]} afterwards"
                if uses
                else "no line has it. It must use $CFLAGS or $CXXFLAGS"
            )
            raise FlagsIgnored(f"its build ignores {flag}: {how}")


def _in_layouts(
    tree: Path, links: dict[Path, Call], build: Build, artifact: Path, timeout: float
) -> tuple[int, str]:
    def link(path: Path, options: list[str]) -> str:
        listings = [Path(word.removeprefix("-Map=")) for word in options if word.startswith("-Map=")]
        output, maps = "", b""
        for folder, words in links.values():
            output += run_step([*words, *options], timeout, cwd=folder)
            maps += b"".join(listing.read_bytes() for listing in listings)
        for listing in listings:
            listing.write_bytes(maps)
        shutil.copytree(tree, path, symlinks=True, copy_function=lambda source, target: (
            shutil.copy2 if Path(source) in links else os.link
        )(source, target))  # fmt: skip
        return output

    made = {sha256(path) for path in links}
    others = (
        path for path in tree.rglob("*") if path.is_file() and not path.is_symlink() and path not in links
    )
    # Linking again would not change a copy that the build made of a linked file.
    has_copies = any(is_compiled(path) and sha256(path) in made for path in others)
    # A failed link removes its output.
    as_built = shutil.copytree(tree, tree.with_name("as built"), symlinks=True)
    try:
        return link_in_layouts(link, artifact, build.layouts if links and not has_copies else 1)
    except BuildFailed:  # the build has removed what its links read
        shutil.copytree(as_built, artifact, symlinks=True)
        return 1, ""
    finally:
        shutil.rmtree(as_built)


def build_folder(build: Build, artifact: Path, timeout: float, read: list[Path]) -> dict[str, Any]:
    entry, line = (
        artifact.parents[1],
        with_response_files(list(flags.expand_route(build.flags)), Path.cwd().joinpath),
    )
    tree, log, stand_ins = entry / "tree", entry / "calls", entry / "bin"
    _copy(build.sources[0], tree, Path.cwd(), read)
    log.mkdir()
    stand_ins.mkdir()
    variables = {"PATH": os.pathsep.join([str(stand_ins), os.environ.get("PATH", "")]), "CCACHE_DISABLE": "1"}
    for name, compiler in zip(("CC", "CXX"), siblings(build.compiler), strict=True):
        if real := shutil.which(compiler):
            script = stand_ins / Path(compiler).name
            script.write_text(
                _STAND_IN.format(shlex.quote(str(Path(real).absolute())), shlex.quote(str(log)))
            )
            script.chmod(0o755)
            variables[name] = script.name
    parsed = typed_flags([*(f"-I{folder}" for folder in build.include), *line])
    compiling = flags.words([flag for flag in parsed if not is_for_linker(flag)])
    variables |= dict.fromkeys(("CFLAGS", "CXXFLAGS"), shlex.join([OWN_SECTIONS, *compiling]))
    # Most builds put these before their objects, where a library would otherwise be dropped.
    linking = [flag for flag in parsed if not is_for_preprocessor(flag)]
    variables["LDFLAGS"] = shlex.join(["-Wl,--no-as-needed", *flags.words(linking)])
    run_step(["sh", "-c", build.command], timeout, cwd=tree, env=variables)
    calls = list(_calls(log))
    _check_flags(compiling, [command for _, command in calls], build.compiler)
    links = {
        Path(os.path.normpath(call[0] / (c.output or "a.out"))): call
        for call, c in calls
        if not c.compiles_only
    }
    links = {path: call for path, call in links.items() if path.is_file() and path.is_relative_to(tree)}
    layouts, trace = _in_layouts(tree, links, build, artifact, timeout)
    read += [*dependencies.in_trace(trace, tree), *dependencies.named_in(build.flags, Path.cwd())]
    read += [path for folder in build.include for path in (folder, *folder.rglob("*"))]
    made = [artifact / path.relative_to(tree) for path in links]
    for folder in (tree, log, stand_ins):
        shutil.rmtree(folder)
    settings = " ".join(
        f"{name}={shlex.quote(variables[name])}"
        for name in ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS")
        if name in variables
    )
    return {
        "commands": [f"env {settings} sh -c {shlex.quote(build.command)}"],
        "flags": flags.annotate(line, line, None),
        "remarks": [],
        "vector_bits": max((evidence.vector_bits(path) or 0 for path in made), default=None),
        "code": content_fingerprint(made),
        "layouts": layouts,
    }
