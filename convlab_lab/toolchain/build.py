"""Runs one build, and records how it went."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from convlab_base.paths import CSRC, OPERATORS, cache_dir
from convlab_lab import reads
from convlab_lab.files import scratch_folder
from convlab_lab.machine.host import Host, split_compiler
from convlab_lab.toolchain import evidence, flags, routes
from convlab_lab.toolchain.direct import DirectBuild, profile_merger
from convlab_lab.toolchain.layouts import OWN_SECTIONS, link_in_layouts
from convlab_lab.toolchain.own_system import FlagsIgnored, build_folder
from convlab_lab.toolchain.running import BuildFailed, run_step
from convlab_lab.toolchain.spec import STUDY, Build, Built
from convlab_lab.toolchain.torch_options import package_file

_INSTRUCTION_SET = re.compile(r"#define __((?:AVX|FMA|SSE|BMI|F16C|AMX|XOP|ARM_FEATURE_S[VM]E)\w*?)_* 1")
_ROUTE_COMMAND = re.compile(r"^.* -(?:c|shared) (?:.* )?-o .*$", re.M)  # whatever the compiler is called
_ABOUT_FILES = re.compile(r"-I|-isystem|-(c|o|MMD|MF|ffunction-sections|g0)$|[^-]")
_NO_DEBUG_INFO = "-g0"  # Python's own -g leaves the machine code as it is, and makes a binding slow to build
OWN_SOURCES = "CONVLAB_CSRC"  # in a cached command, since another installation may use the entry
_NO_MERGER = "pgo under Clang needs llvm-profdata, which is not installed"
_FILE_NAMES = {"program": "program", "object": "code.o", "tuned": "cache", "folder": "tree"}
_TUNED = """import gc, sys
gc.disable()
from convlab_base.errors import UserError
from convlab.ops.library import build_library
gc.freeze()
try:
    for library in [build_library(part) for part in sys.argv[1:]]: print(library)
except UserError as error: sys.exit(str(error))
"""


def _missing_instructions(build: Build) -> list[str]:
    def enabled(options: list[str]) -> set[str]:
        command = [build.compiler, *options, "-dM", "-E", "-x", "c", os.devnull]
        return set(_INSTRUCTION_SET.findall(subprocess.run(command, capture_output=True, text=True).stdout))

    options = [
        flag for flag in build.flags if flag.startswith("-m") and flag not in ("-mllvm", "-march=native")
    ]
    native = enabled(["-march=native"]) if options else None
    return sorted(enabled(options) - native) if native else []


def _with_plain_compiler(build: Build) -> Build:
    """Options in the compiler's command join the flags. The operators read CXX themselves."""
    program, options = split_compiler(build.compiler)
    if build.kind == "tuned":
        return replace(build, compiler=program)
    leading = tuple(takewhile((flags.PGO, *flags.ROUTES).__contains__, build.flags))
    return replace(build, compiler=program, flags=(*leading, *options, *build.flags[len(leading) :]))


def _reason_to_skip(build: Build, host: Host, version: str | None) -> str | None:
    if not version:
        return f"the compiler {build.compiler} is not installed"
    if build.x86_only and not host.is_x86:
        return "the source uses x86 intrinsics"
    if reason := flags.foreign_architecture(build.flags, host.is_x86):
        return reason
    if flags.PGO in build.flags:
        if build.kind == "folder":
            return "pgo needs a program that convlab compiles from `sources`, and not by a `build` command"
        if build.kind not in ("library", "program") or not build.training:
            return (
                "pgo works in a flag set of the matrix or of a study, where there is a workload to train on"
            )
        if "clang" in version and not profile_merger(build.compiler):
            return _NO_MERGER
    missing = _missing_instructions(build)
    return f"this CPU lacks {', '.join(missing)}" if missing else None


def _build_by_route(build: Build, artifact: Path, timeout: float, read: list[Path]) -> dict[str, Any]:
    own = [*build.sources, *STUDY.glob("*.h")]
    read += [*own, package_file("torch"), package_file("setuptools")]
    # Both routes paste paths into a ninja file unquoted, so they work on copies in a plainly named folder.
    with scratch_folder() as name:
        folder = Path(name)
        for path in own:
            shutil.copy(path, folder)
        user = [OWN_SECTIONS, _NO_DEBUG_INFO, *build.flags, *build.defines]
        arguments = {
            "sources": [source.name for source in build.sources],
            "include": [name],
            # setuptools' route quotes each flag for the shell; load does not.
            "flags": list(map(shlex.quote, user)) if build.kind == "jit" else user,
        }
        # Where pip put ninja, in case the environment is not activated.
        search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        command = [sys.executable, "-m", routes.__name__, build.kind, json.dumps(arguments)]
        # Torch uses ccache if it is installed, which never finds a build from a new folder in its cache.
        env = {"PATH": search, "MAX_JOBS": "1", "NINJA_STATUS": "", "CCACHE_DISABLE": "1"}
        if "CXX" in os.environ:
            env["CXX"] = build.compiler  # torch takes the whole of it for a program's name
        output = run_step(command, timeout, cwd=folder, env=env)
        lines = list(map(shlex.split, _ROUTE_COMMAND.findall(output)))

        def link(path: Path, options: list[str]) -> str:
            """By the route's own line, whose last -o counts."""
            return run_step([*lines[-1], "-o", str(path), *options], timeout, cwd=folder)

        kernel = next(line for line in lines if "-c" in line)
        shown = [flag for flag in flags.parse(kernel) if not _ABOUT_FILES.match(flag[0])]
        return {
            "commands": list(map(shlex.join, lines)),
            "flags": flags.annotate(flags.words(shown), user, build.kind),
            "vector_bits": evidence.vector_bits(next(folder.rglob(f"{build.sources[0].stem}.o"))),
            "layouts": link_in_layouts(link, artifact, build.layouts)[0],
        }


def _build_operators(build: Build, artifact: Path, timeout: float, read: list[Path]) -> dict[str, Any]:
    """Built in the user's cache, which runs share. `artifact` becomes a cache that holds them alone."""
    read += [package_file("torch"), *OPERATORS.glob("ops/*.json"), OPERATORS / "ops/library.py"]
    read += [
        path for pattern in ("tuned/**/*", "bindings/ops*", "bindings/*.h") for path in CSRC.glob(pattern)
    ]
    target = {"CONVLAB_ARCH_FLAGS": shlex.join(build.flags)}
    output = run_step([sys.executable, "-c", _TUNED, *build.parts], timeout, env=target)
    for library in map(Path, output.splitlines()[-len(build.parts) :]):
        copy = artifact / library.relative_to(cache_dir())
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
    return {"flags": flags.annotate(build.flags, build.flags, None)}


def _reads(read: Sequence[Path], build: Build, started: int) -> reads.Reads:
    """A file that changed once the build had started may have been read in either state."""
    stamps = {path: reads.stamp(path) for path in {*read, Path(shutil.which(build.compiler) or os.devnull)}}
    seen = [(path, (0,) if stamp and stamp[-1] > started else stamp) for path, stamp in stamps.items()]
    return reads.recorded(seen, Path.cwd())


def run_build(
    build: Build, host: Host, folder: Path, timeout: float, objects: Sequence[Built] = ()
) -> dict[str, Any]:
    """Builds into a new `folder`. A build that cannot work is a record with a status and a reason."""
    version = host.compilers.get(build.recipe[-1].compiler if build.recipe else build.compiler)
    record: dict[str, Any] = {"compiler": version, "status": "ok", "reason": "", "layouts": 1, "reads": {}}
    if unmade := next((part for part, _ in objects if part["status"] != "ok"), None):
        return unmade | {"is_retried": True}
    build = _with_plain_compiler(build)
    if reason := _reason_to_skip(build, host, version):
        return record | {"status": "skipped", "reason": reason, "is_retried": reason == _NO_MERGER}
    build = replace(build, sources=tuple(source.absolute() for source in build.sources))
    artifact, read = artifact_path(build, folder), list(build.sources)
    start, started = time.monotonic(), folder.stat().st_ctime_ns
    try:
        if build.kind == "tuned":
            record |= _build_operators(build, artifact, timeout, read)
        elif build.kind == "folder":
            record |= build_folder(build, artifact, timeout, read)
        elif build.kind in flags.ROUTES:
            record |= _build_by_route(build, artifact, timeout, read)
        else:
            record |= DirectBuild(build, artifact, str(version), timeout, read).run(objects)
    except FlagsIgnored as how:
        record |= {"status": "skipped", "reason": str(how)}
    except BuildFailed as failure:
        # The cause may be the machine's, such as a missing library, and nothing says when that is put right.
        return record | {"status": "failed", "reason": str(failure), "is_retried": True}
    places = re.compile(rf"{re.escape(str(folder.parent))}/[^/]+/|{re.escape(str(Path.cwd()))}/")
    return record | {
        "commands": [
            places.sub("", line.replace(str(CSRC), OWN_SOURCES)) for line in record.get("commands", ())
        ],
        "reads": reads.merged([_reads(read, build, started), *(part["reads"] for part, _ in objects)]),
        "seconds": round(time.monotonic() - start, 2),
    }


def artifact_path(build: Build, folder: Path) -> Path:
    return folder.absolute() / "layout-0" / _FILE_NAMES.get(build.kind, "library.so")
