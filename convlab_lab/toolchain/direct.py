"""A build that calls the compiler directly: each source on its own, and then the link."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from convlab_lab.files import content_fingerprint, read_json
from convlab_lab.toolchain import dependencies, evidence, flags, torch_options
from convlab_lab.toolchain.command_lines import (
    PIC,
    SOURCE_SUFFIXES,
    is_cpp_driver,
    is_for_linker,
    is_for_preprocessor,
    is_inert,
    with_response_files,
)
from convlab_lab.toolchain.layouts import OWN_SECTIONS, link_in_layouts
from convlab_lab.toolchain.running import BuildFailed, run_step
from convlab_lab.toolchain.spec import STUDY, Build, Built, Line, Recipe

_CPP_STANDARD, _C_STANDARD = re.compile(r"-std=(c|gnu)\+\+"), re.compile(r"-std=(c|gnu|iso)\d")
# A main inside a shared library is reached through these two, whatever the library's visibility.
_ENTRY = """__attribute__((visibility("hidden"))) int main(int, char**, char**);
__attribute__((visibility("default"))) int convlab_main(int n, char** a, char** e) { return main(n, a, e); }
"""
_LAUNCHER = """int convlab_main(int, char**, char**);
int main(int n, char** a, char** e) { return convlab_main(n, a, e); }
"""


def _effective(line: Line) -> tuple[str, ...]:
    """Lines that differ in warnings alone share an object, and -g would double the time to compile."""
    return tuple(flags.words([flag for flag in flags.parse(line.flags) if not is_inert(flag)]))


def objects_of(build: Build) -> list[Build]:
    """A recipe's objects are builds of their own, so a search compiles only the lines that it changes."""
    return [
        replace(
            build, kind="object", compiler=line.compiler, flags=_effective(line), sources=(source,), recipe=()
        )
        for source, line in zip(build.sources, build.recipe[:-1], strict=False)
    ]


def _is_shared(recipe: Recipe) -> bool:
    """A line between a program's and a library's may have -shared without the -fPIC that it needs."""
    return (
        bool(recipe)
        and "-shared" in recipe[-1].flags
        and all(set(PIC) & set(line.flags) for line in recipe[:-1])
    )


def profile_merger(clang: str) -> str | None:
    """The llvm-profdata of this Clang's own version."""
    done = subprocess.run(
        [clang, "-print-prog-name=llvm-profdata"], capture_output=True, text=True, timeout=60
    )
    return shutil.which(done.stdout.strip())


class DirectBuild:
    """Makes `artifact`, and adds to `read` every file that the tools read."""

    def __init__(self, build: Build, artifact: Path, version: str, timeout: float, read: list[Path]) -> None:
        self._build, self._artifact, self._version, self._timeout = build, artifact, version, timeout
        self._entry = artifact.parents[1]
        # A recipe's flags may be a log's, so whatever else they write must not land in the user's folder.
        self._folder = self._entry if build.recipe or build.kind == "object" else Path.cwd()
        self._needs_torch = torch_options.is_included_by(build.sources)
        self._commands: list[list[str]] = []
        self._read = read

    def run(self, objects: Sequence[Built]) -> dict[str, Any]:
        """`objects` are those of a recipe."""
        if objects:
            return self._link_recipe(objects)
        typed = [word for word in self._build.flags if word != flags.PGO]
        line = with_response_files(list(flags.expand_route(typed)), self._noted)
        guided = self._train(line) if flags.PGO in self._build.flags else []
        self._commands.clear()
        made, output = self._compile([*line, *guided])
        route = typed[0] if typed and typed[0] in flags.ROUTES else None
        record = {
            "flags": flags.annotate(line, line[len(flags.route_flags(route)) :] if route else line, route),
            "ineffective": evidence.ineffective_flags(output),
            "needs_torch": self._needs_torch,
        }
        if self._build.kind == "object":
            self._artifact.parent.mkdir()
            made[0].rename(self._artifact)
            return record | self._evidence(output)
        return record | self._link(self._build.compiler, [*line, *guided], made, output)

    def _noted(self, name: str) -> Path:
        self._read.append(self._folder / name)
        return self._read[-1]

    def _run(self, command: list[str], unrecorded: Sequence[str] = ()) -> str:
        self._commands.append(command)
        return run_step([*command, *unrecorded], self._timeout, cwd=self._folder)

    def _compile(self, line: list[str]) -> tuple[list[Path], str]:
        parsed = flags.parse(line)
        named = [self._folder / flag[0] for flag in parsed if _is_source(flag)]
        options = flags.words([flag for flag in parsed if not is_for_linker(flag)])
        made, outputs = [], []
        for index, source in enumerate([*self._build.sources, *named]):
            made.append(self._entry / f"{source.stem}{f'-{index}' if index else ''}.o")
            try:
                outputs.append(self._compile_source(source, options, made[-1]))
            except BuildFailed as failure:
                if self._needs_torch or not torch_options.HEADER.search(str(failure)):
                    raise
                self._needs_torch = True  # one of the user's headers includes it
                self._commands.pop()
                outputs.append(self._compile_source(source, options, made[-1]))
        return made, "\n".join(outputs)

    def _compile_source(self, source: Path, options: list[str], made: Path) -> str:
        build, depfile = self._build, made.with_suffix(".d")
        # A recipe's compiler decides, as in the build that it comes from, and g++ takes a .c file for C++.
        is_as_typed = build.kind == "object"
        is_c = source.suffix == ".c" and not (is_as_typed and is_cpp_driver(build.compiler))
        if not is_as_typed:
            options = [word for word in options if not (_CPP_STANDARD if is_c else _C_STANDARD).match(word)]
        command = [
            build.compiler,
            *(torch_options.for_compiling(options, is_c) if self._needs_torch else []),
            OWN_SECTIONS, *options, *build.defines,
            *(f"-I{folder}" for folder in (*build.include, STUDY)),
            *(["-fPIC"] if build.kind == "library" else []),
            *(["-x", "c"] if is_c and not is_as_typed else []),
            "-c", str(source), "-o", str(made),
        ]  # fmt: skip
        output = self._run(command, [*evidence.remark_flags(self._version), "-MD", "-MF", str(depfile)])
        self._note(command, [self._folder / path for path in dependencies.in_depfile(depfile)])
        return output

    def _note(self, command: list[str], read: list[Path]) -> None:
        self._read += [*read, *dependencies.named_in(command, self._folder)]
        self._read += [path for path in dependencies.rivals(read, command, self._folder) if not path.exists()]

    def _link_recipe(self, objects: Sequence[Built]) -> dict[str, Any]:
        records, link = [record for record, _ in objects], self._build.recipe[-1]
        self._needs_torch = any(record["needs_torch"] for record in records)
        linked = self._link(link.compiler, list(_effective(link)), [path for _, path in objects], "")
        for key in ("commands", "remarks"):
            linked[key] = [item for record in (*records, linked) for item in record[key]]
        return {key: records[0][key] for key in ("compiler", "flags", "ineffective", "needs_torch")} | linked

    def _link_command(self, compiler: str, line: list[str], objects: list[Path]) -> list[str]:
        """Libraries count only after the code that needs them."""
        build = self._build
        kept = [flag for flag in flags.parse(line) if not is_for_preprocessor(flag) and not _is_source(flag)]
        command = [compiler, *map(str, objects), *flags.words([f for f in kept if f != ("-shared",)])]
        if build.recipe or any("ORIGIN" in word for word in line):  # what we link lies in another folder
            folders = ("".join(flag)[2:] for flag in kept if flag[0].startswith("-L"))
            command += [f"-Wl,-rpath,{self._folder / folder}" for folder in folders]
        if self._needs_torch:
            command += torch_options.for_linking(is_extension=build.kind == "library")
        if any(source.suffix != ".c" for source in build.sources) and not is_cpp_driver(compiler):
            command.append("-lstdc++")  # setuptools compiles C++ with gcc, and links with g++
        return [*command, "-lm", *(["-shared", "-fPIC"] if build.kind == "library" else [])]

    def _link(self, compiler: str, line: list[str], objects: list[Path], compiled: str) -> dict[str, Any]:
        command, in_library = self._link_command(compiler, line, objects), _is_shared(self._build.recipe)
        # With link-time optimisation the optimiser runs, and speaks, here.
        unrecorded = [OWN_SECTIONS, *evidence.remark_flags(self._version)]
        unrecorded += ["-Wno-unused-command-line-argument"] * ("clang" in self._version)

        def link(path: Path, options: list[str]) -> str:
            if in_library and self._build.kind == "program":
                return self._link_with_launcher(command, path, [*unrecorded, *options])
            return run_step([*command, "-o", str(path), *unrecorded, *options], self._timeout, self._folder)

        try:
            layouts, output = link_in_layouts(link, self._artifact, self._build.layouts)
        except BuildFailed as failure:
            raise type(failure)(str(failure).replace("did not compile", "did not link")) from failure
        self._commands.append([*command, "-o", self._artifact.name])
        self._note(command, dependencies.in_trace(output, self._folder))
        return self._evidence(f"{compiled}\n{output}") | {"layouts": layouts}

    def _link_with_launcher(self, command: list[str], program: Path, options: list[str]) -> str:
        compiler, library = command[0], program.with_name("library.so")
        (self._entry / "entry.c").write_text(_ENTRY)
        (self._entry / "launcher.c").write_text(_LAUNCHER)
        exporting_all = [word for word in command if "--version-script" not in word]
        runtimes = [
            word for word in command if word.startswith(("-fsanitize", "-fno-sanitize", "-L", "-Wl,-rp"))
        ]
        steps = (
            [compiler, "-fPIC", "-c", "-x", "c", "entry.c"],
            [*exporting_all, "entry.o", "-shared", "-Wl,-soname,library.so", "-o", str(library), *options],
            [compiler, *runtimes, "-x", "c", "launcher.c", "-x", "none", str(library),
             "-Wl,-rpath,$ORIGIN", "-o", str(program)],
        )  # fmt: skip
        return "\n".join(run_step(step, self._timeout, self._entry) for step in steps)

    def _evidence(self, output: str) -> dict[str, Any]:
        made = sorted(self._artifact.parent.iterdir())
        return {
            "commands": list(map(shlex.join, self._commands)),
            "remarks": evidence.read_remarks(output, self._build.sources),
            "vector_bits": evidence.vector_bits(made[0]) if self._build.kind != "object" else None,
            "code": content_fingerprint(made),
        }

    def _train(self, line: list[str]) -> list[str]:
        """Builds with counters and runs the workload. Returns the flags that build with those counts."""
        assert self._build.training
        counting, entry = [*line, "-fprofile-generate"], self._entry
        trainee, listing = entry / "counting.so", entry / "read.json"
        raw, merged = entry / "counts.profraw", entry / "counts.profdata"
        command = self._link_command(self._build.compiler, counting, self._compile(counting)[0])
        self._run([*command, "-o", str(trainee)])
        try:
            training = [sys.executable, *self._build.training.arguments, str(trainee), str(listing)]
            run_step(training, self._timeout, self._folder, {"LLVM_PROFILE_FILE": str(raw)})
        except BuildFailed as failure:
            raise type(failure)(
                str(failure).replace("did not compile", "its training did not run")
            ) from failure
        self._read += map(Path, read_json(listing))
        if "clang" not in self._version.lower():
            return ["-fprofile-use", "-fprofile-correction"]
        self._run([str(profile_merger(self._build.compiler)), "merge", "-o", str(merged), str(raw)])
        return [f"-fprofile-use={merged}"]


def _is_source(flag: flags.Flag) -> bool:
    return not flag[0].startswith("-") and flag[0].endswith(SOURCE_SUFFIXES)
