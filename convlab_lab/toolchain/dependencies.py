"""What a build depends on: its files, as the compiler lists them, and a fingerprint of everything."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from convlab_base.errors import UserError
from convlab_base.paths import CSRC, OPERATORS, cache_dir
from convlab_lab.files import content_fingerprint, fingerprint, read_json, to_json, write_text
from convlab_lab.imports import own_code
from convlab_lab.machine.host import CONDA_ENVIRONMENT, Host, split_compiler
from convlab_lab.toolchain import flags
from convlab_lab.toolchain.spec import STUDY, Build

_TORCH_HEADER = re.compile(rb'^\s*#\s*include\s*["<]((torch|ATen|c10|pybind11)/|Python\.h)', re.M)
_FOLDER_OPTIONS = ("-I", "-iquote", "-isystem", "-idirafter")
_PREPROCESSOR_OPTIONS = ("-D", "-U", "-O", "-f", "-m", "-std=", "-include", "-imacros", "-pthread")
SCAN_SECONDS = 30


@dataclass(frozen=True)
class Files:
    paths: list[Path]  # the sources, the user's headers, and objects named among the flags
    needs_torch: bool


def _include_folders(build: Build) -> list[Path]:
    texts = ["".join(flag) for flag in flags.parse(build.flags)]
    named = [
        Path(t.removeprefix(option)) for t in texts for option in _FOLDER_OPTIONS if t.startswith(option)
    ]
    # The versions of torch and Python stand for their thousands of headers.
    return [
        folder.absolute()
        for folder in (*named, *build.include, STUDY)
        if not any((folder / mark).exists() for mark in ("ATen", "torch/all.h", "Python.h"))
    ]


def _read_depfile(text: str) -> list[Path]:
    words = re.findall(r"(?:\\[ #]|\S)+", text.replace("\\\n", " "))
    paths = (Path(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$")) for word in words if word != "x:")
    return [path.resolve() for path in paths if path.is_file()]


def _ask_compiler(build: Build) -> list[Path]:
    """Passes over the headers that it cannot find, such as torch's, and flags that it refuses."""
    program, own_options = split_compiler(build.compiler)
    line = flags.parse([*own_options, *flags.expand_route(build.flags)])
    options = flags.words([flag for flag in line if flag[0].startswith(_PREPROCESSOR_OPTIONS)])
    # A cluster's login node may lack the compiler that its other nodes have.
    compiler = shutil.which(program) or flags.default_compiler()
    command = [compiler, "-MM", "-MG", "-MT", "x", *build.defines]
    for source in build.sources:
        command += ["-x", "c" if build.c_as_c and source.suffix == ".c" else "none", str(source)]
    command += [f"-I{folder}" for folder in _include_folders(build)]
    with suppress(OSError, subprocess.TimeoutExpired):
        for attempt in ([*command, *options], command):
            done = subprocess.run(
                attempt, capture_output=True, stdin=subprocess.DEVNULL, timeout=SCAN_SECONDS
            )
            if found := _read_depfile(os.fsdecode(done.stdout)):
                return found
    return []


def _stamps(paths: list[Path]) -> dict[str, int | None]:
    """A folder's time changes when a header appears in it."""
    return {str(path): path.stat().st_mtime_ns if path.exists() else None for path in paths}


def _headers(build: Build) -> list[Path]:
    """Remembered between runs, since a large matrix would otherwise take minutes to plan."""
    key = fingerprint(build.compiler, build.flags, build.defines, build.sources, build.include, Path.cwd())
    note = cache_dir() / "depfiles" / f"{key}.json"
    with suppress(OSError, ValueError):
        stamps, names = read_json(note)
        if stamps == _stamps(list(map(Path, stamps))):
            return list(map(Path, names))
    found = _ask_compiler(build)
    watched = [*found, *build.sources, *_include_folders(build), *(path.parent for path in found)]
    with suppress(UserError):  # the cache may be read-only
        write_text(note, to_json([_stamps(watched), found]))
    return found


def files_of(build: Build) -> Files:
    if build.kind == "tuned":
        patterns = ("tuned/**/*", "bindings/ops*", "bindings/*.h")
        found = {path for pattern in patterns for path in CSRC.glob(pattern) if path.is_file()}
        return Files([*sorted(found), *OPERATORS.glob("ops/*.json")], True)  # their prices choose the kernel
    code = list(dict.fromkeys([*(source.resolve() for source in build.sources), *_headers(build)]))
    linked = [Path(flag[0]) for flag in flags.parse(build.flags) if not flag[0].startswith("-")]
    needs_torch = build.kind in flags.ROUTES or any(_TORCH_HEADER.search(path.read_bytes()) for path in code)
    return Files([*code, *filter(Path.is_file, linked)], needs_torch)


@cache
def _building_code(kind: str) -> str:
    modules = ["convlab_lab.toolchain.build"]
    if kind == "tuned":
        modules.append("convlab.ops.library")
    return own_code(*modules).fingerprint


def build_fingerprint(build: Build, files: Files, host: Host) -> str:
    route = flags.route_flags(build.kind) if build.kind in flags.ROUTES else ()
    # Whether a build is skipped depends on the CPU's instruction sets even where its code does not.
    is_for_this_cpu = build.kind == "tuned" or any(flag.startswith("-m") for flag in build.flags)
    return fingerprint(
        (build.kind, build.compiler, flags.expand_route(build.flags), route, build.defines, build.c_as_c),
        build.parts,
        build.training if flags.PGO in build.flags else None,
        [source.name for source in build.sources],
        content_fingerprint(files.paths),
        host.compilers.get(build.compiler),
        host.versions.get(CONDA_ENVIRONMENT),
        host.cpu_id if is_for_this_cpu else host.architecture,
        (host.versions["torch"], host.versions["python"]) if files.needs_torch else None,
        host.versions["setuptools"] if build.kind == "setuptools" else None,
        _building_code(build.kind),
    )
