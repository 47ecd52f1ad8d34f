"""A build that calls the compiler directly: once, or twice around a training run."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from convlab_lab.toolchain import evidence, flags, routes
from convlab_lab.toolchain.command_lines import is_cpp_driver
from convlab_lab.toolchain.dependencies import files_of
from convlab_lab.toolchain.running import BuildFailed, run_step
from convlab_lab.toolchain.spec import STUDY, Build

_CPP_STANDARD, _C_STANDARD = re.compile(r"-std=(c|gnu)\+\+"), re.compile(r"-std=(c|gnu|iso)\d")


def _torch_folder() -> Path:
    spec = find_spec("torch")  # found, not imported
    assert spec and spec.origin
    return Path(spec.origin).parent


def _torch_options(build: Build, line: list[str]) -> list[str]:
    if not files_of(build).needs_torch:
        return []
    torch = _torch_folder()
    folders = (torch / "include", torch / "include/torch/csrc/api/include", sysconfig.get_path("include"))
    is_c = build.kind == "object" and build.sources[0].suffix == ".c" and not is_cpp_driver(build.compiler)
    is_named = any(word.startswith("-DTORCH_EXTENSION_NAME") for word in line)
    return [
        *([] if is_c else [flags.TORCH_STANDARD]),
        *(f"-I{folder}" for folder in folders),
        *([] if is_named else [f"-DTORCH_EXTENSION_NAME={routes.MODULE}"]),
    ]


def implied_libraries(build: Build) -> list[str]:
    """What the sources need on the link line, whether or not the user's flags name it."""
    libraries = []
    if files_of(build).needs_torch:
        folder = _torch_folder() / "lib"
        libraries += [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lc10", "-ltorch_cpu", "-ltorch"]
        libraries += ["-ltorch_python"] * (build.kind == "library")  # which only Python can load
    if any(source.suffix != ".c" for source in build.sources) and not is_cpp_driver(build.compiler):
        libraries.append("-lstdc++")  # setuptools compiles C++ with gcc, and links with g++
    return [*libraries, "-lm"]


def _commands(build: Build, line: list[str], artifact: Path, version: str) -> list[list[str]]:
    libraries = [
        flag for flag in flags.parse(line) if flag[0].startswith("-l") or not flag[0].startswith("-")
    ]
    options = [
        *_torch_options(build, line),
        *flags.words([flag for flag in flags.parse(line) if flag not in libraries]), *build.defines,
        *(f"-I{folder}" for folder in (*build.include, STUDY)),
        *(["-shared", "-fPIC"] if build.kind == "library" else []),
        *evidence.remark_flags(version),
    ]  # fmt: skip
    commands, inputs = [], list(map(str, build.sources))
    if build.kind == "object":
        return [[build.compiler, *options, "-c", *inputs, "-o", str(artifact)]]
    for index, source in enumerate(build.sources):
        if build.c_as_c and source.suffix == ".c":
            inputs[index] = str(artifact.with_name(f"{index}.o"))
            own = [word for word in options if word != "-shared" and not _CPP_STANDARD.match(word)]
            commands.append([build.compiler, *own, "-x", "c", "-c", str(source), "-o", inputs[index]])
    if commands:
        options = [word for word in options if not _C_STANDARD.match(word)]
    # Libraries count only after the code that needs them.
    last = [*flags.words(libraries), *implied_libraries(build)]
    return [*commands, [build.compiler, *options, *inputs, "-o", str(artifact), *last]]


def profile_merger(clang: str) -> str | None:
    """The llvm-profdata of this Clang's own version."""
    done = subprocess.run(
        [clang, "-print-prog-name=llvm-profdata"], capture_output=True, text=True, timeout=60
    )
    return shutil.which(done.stdout.strip())


def _train(build: Build, line: list[str], artifact: Path, version: str, timeout: float) -> list[list[str]]:
    """Builds with counters and runs the workload. Returns the commands that build with those counts."""
    assert build.training
    raw, merged = artifact.with_name("counts.profraw"), artifact.with_name("counts.profdata")
    for old in artifact.parent.glob("*.gcda"):
        old.unlink()
    for command in _commands(build, [*line, "-fprofile-generate"], artifact, version):
        run_step(command, timeout)
    try:
        training = [sys.executable, *build.training.arguments, str(artifact)]
        run_step(training, timeout, env={"LLVM_PROFILE_FILE": str(raw)})
    except BuildFailed as failure:
        raise type(failure)(str(failure).replace("did not compile", "its training did not run")) from failure
    if "clang" not in version.lower():
        return _commands(build, [*line, "-fprofile-use", "-fprofile-correction"], artifact, version)
    run_step([str(profile_merger(build.compiler)), "merge", "-o", str(merged), str(raw)], timeout)
    return _commands(build, [*line, f"-fprofile-use={merged}"], artifact, version)


def build_directly(build: Build, artifact: Path, version: str, timeout: float) -> dict[str, Any]:
    typed = [word for word in build.flags if word != flags.PGO]
    line = list(flags.expand_route(typed))
    if flags.PGO in build.flags:
        commands = _train(build, line, artifact, version, timeout)
    else:
        commands = _commands(build, line, artifact, version)
    # An object's flags may be a log's, so whatever else they write must not land in the user's folder.
    folder = artifact.parent if build.kind == "object" else None
    outputs = [run_step(command, timeout, cwd=folder) for command in commands]
    if build.c_as_c and all(source.suffix == ".c" for source in build.sources):
        outputs.pop()  # a line that only links calls the flags for compiling unused
    output = "\n".join(outputs)
    route = typed[0] if typed and typed[0] in flags.ROUTES else None
    return {
        "commands": list(map(shlex.join, commands)),
        "flags": flags.annotate(line, typed[1:] if route else typed, route),
        "remarks": evidence.read_remarks(output, build.sources),
        "ineffective": evidence.ineffective_flags(output),
        "vector_bits": evidence.vector_bits(artifact),
    }
