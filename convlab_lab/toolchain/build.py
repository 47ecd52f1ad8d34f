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
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from convlab_base.paths import cache_dir
from convlab_lab.files import read_json, scratch_folder, to_json, write_text
from convlab_lab.machine.host import Host, split_compiler
from convlab_lab.toolchain import evidence, flags, routes
from convlab_lab.toolchain.dependencies import build_fingerprint, files_of
from convlab_lab.toolchain.direct import build_directly, profile_merger
from convlab_lab.toolchain.running import BuildFailed, TimedOut, run_step
from convlab_lab.toolchain.spec import Build

_INSTRUCTION_SET = re.compile(r"#define __((?:AVX|FMA|SSE|BMI|F16C|AMX|XOP|ARM_FEATURE_S[VM]E)\w*?)_* 1")
_ROUTE_COMMAND = re.compile(r"^.* -(?:c|shared) (?:.* )?-o .*$", re.M)  # whatever the compiler is called
_ABOUT_FILES = re.compile(r"-I|-isystem|-(c|o|MMD|MF)$|[^-]")
_TUNED = """import sys
from convlab_base.errors import UserError
from convlab.ops.library import build_library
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
        if build.kind != "library" or not build.training:
            return (
                "pgo works in a flag set of the matrix or of a study, where there is a workload to train on"
            )
        if "clang" in version and not profile_merger(build.compiler):
            return "pgo under Clang needs llvm-profdata, which is not installed"
    missing = _missing_instructions(build)
    return f"this CPU lacks {', '.join(missing)}" if missing else None


def _build_by_route(build: Build, artifact: Path, timeout: float) -> dict[str, Any]:
    # Both routes paste paths into a ninja file unquoted, so they work on copies in a plainly named folder.
    with scratch_folder() as name:
        folder = Path(name)
        for path in files_of(build).paths:
            shutil.copy(path, folder)
        user = [*build.flags, *build.defines]
        arguments = {
            "sources": [source.name for source in build.sources],
            "include": [name],
            # setuptools' route quotes each flag for the shell; load does not.
            "flags": list(map(shlex.quote, user)) if build.kind == "jit" else user,
        }
        # Where pip put ninja, in case the environment is not activated.
        search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        command = [sys.executable, "-m", routes.__name__, build.kind, json.dumps(arguments)]
        env = {"PATH": search, "MAX_JOBS": "1", "NINJA_STATUS": ""}
        if "CXX" in os.environ:
            env["CXX"] = build.compiler  # torch takes the whole of it for a program's name
        output = run_step(command, timeout, cwd=folder, env=env)
        lines = list(map(shlex.split, _ROUTE_COMMAND.findall(output)))
        shutil.copy(next(folder.glob(f"{routes.MODULE}*.so")), artifact)
        kernel = next(line for line in lines if "-c" in line)
        shown = [flag for flag in flags.parse(kernel) if not _ABOUT_FILES.match(flag[0])]
        return {
            "commands": list(map(shlex.join, lines)),
            "flags": flags.annotate(flags.words(shown), user, build.kind),
            "vector_bits": evidence.vector_bits(next(folder.rglob(f"{build.sources[0].stem}.o"))),
        }


def _build_operators(build: Build, artifact: Path, timeout: float) -> dict[str, Any]:
    """Built in the user's cache, which runs share. `artifact` becomes a cache that holds them alone."""
    target = {"CONVLAB_ARCH_FLAGS": shlex.join(build.flags)}
    output = run_step([sys.executable, "-c", _TUNED, *build.parts], timeout, env=target)
    for library in map(Path, output.splitlines()[-len(build.parts) :]):
        copy = artifact / library.relative_to(cache_dir())
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
    return {"flags": flags.annotate(build.flags, build.flags, None)}


def run_build(build: Build, host: Host, folder: Path, timeout: float) -> dict[str, Any]:
    """Builds into `folder`. A build that cannot work is a record with a status and a reason, not an error."""
    record: dict[str, Any] = {"compiler": host.compilers.get(build.compiler), "status": "ok", "reason": ""}
    build = _with_plain_compiler(build)
    if reason := _reason_to_skip(build, host, record["compiler"]):
        return record | {"status": "skipped", "reason": reason}
    build = replace(build, sources=tuple(source.absolute() for source in build.sources))
    folder.mkdir(parents=True, exist_ok=True)
    artifact = artifact_path(build, folder)
    start = time.monotonic()
    try:
        if build.kind == "tuned":
            record |= _build_operators(build, artifact, timeout)
        elif build.kind in flags.ROUTES:
            record |= _build_by_route(build, artifact, timeout)
        else:
            record |= build_directly(build, artifact, record["compiler"], timeout)
    except BuildFailed as failure:
        record |= {"status": "failed", "reason": str(failure)}
        if isinstance(failure, TimedOut):
            record["timed_out_after"] = timeout
    return record | {"seconds": round(time.monotonic() - start, 2)}


def cached_build(build: Build, host: Host, timeout: float) -> tuple[dict[str, Any], Path]:
    """For searches, which meet the same build again. A failure is not kept, as it may be the machine's."""
    folder = cache_dir() / "builds" / build_fingerprint(build, files_of(build), host)
    if not (folder / "build.json").exists():
        record = run_build(build, host, folder, timeout)
        if record["status"] != "ok":
            return record, artifact_path(build, folder)
        write_text(folder / "build.json", to_json(record))
    return read_json(folder / "build.json"), artifact_path(build, folder)


def artifact_path(build: Build, folder: Path) -> Path:
    return folder.absolute() / {"program": "program", "object": "code.o", "tuned": "cache"}.get(
        build.kind, "library.so"
    )
