"""Builds recipes as build systems do: each source on its own, and then the link."""

import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from convlab_lab.files import fingerprint, sha256
from convlab_lab.machine.host import Host
from convlab_lab.toolchain import evidence, flags
from convlab_lab.toolchain.build import cached_build
from convlab_lab.toolchain.command_lines import PIC, is_inert
from convlab_lab.toolchain.direct import implied_libraries
from convlab_lab.toolchain.running import BuildFailed, run_step
from convlab_lab.toolchain.spec import Build, Built, Line, Recipe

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


def is_shared(recipe: Recipe) -> bool:
    """A line between a program's and a library's may have -shared without the -fPIC that it needs."""
    *compiles, link = recipe
    return "-shared" in link.flags and all(set(PIC) & set(line.flags) for line in compiles)


class Stepwise:
    """`template` has the sources, and says whether a driver loads the result or it runs as a program."""

    def __init__(self, template: Build, host: Host, folder: Path, timeout: float) -> None:
        self._template, self._host, self._folder, self._timeout = template, host, folder, timeout
        self._objects: dict[Build, Built] = {}

    def __call__(self, recipes: Sequence[Recipe]) -> list[Built]:
        wanted = dict.fromkeys(part for recipe in recipes for part in self._parts(recipe))
        new = [part for part in wanted if part not in self._objects]
        with ThreadPoolExecutor(self._host.usable_cores) as pool:
            self._objects |= zip(new, pool.map(self._compile, new), strict=True)
            return list(pool.map(self._link, recipes))

    def _parts(self, recipe: Recipe) -> list[Build]:
        return [
            replace(
                self._template,
                kind="object",
                compiler=line.compiler,
                flags=_effective(line),
                sources=(source,),
            )
            for source, line in zip(self._template.sources, recipe[:-1], strict=True)
        ]

    def _compile(self, part: Build) -> Built:
        return cached_build(part, self._host, self._timeout)

    def _link_commands(self, recipe: Recipe, objects: list[str]) -> list[list[str]]:
        link = recipe[-1]
        options = [word for word in _effective(link) if word != "-shared"]
        whole = replace(self._template, compiler=link.compiler, flags=recipe[0].flags)
        # Libraries count only after the code that needs them.
        line = [link.compiler, *objects, *options, *implied_libraries(whole)]
        if self._template.kind == "library":
            return [[*line, "-shared", "-o", "library.so"]]
        if not is_shared(recipe):
            return [[*line, "-o", "program"]]
        runtimes = [
            word for word in options if word.startswith(("-fsanitize", "-fno-sanitize", "-L", "-Wl,-rp"))
        ]
        exporting_all = [word for word in line[1:] if "--version-script" not in word]
        return [
            [link.compiler, "-fPIC", "-c", "-x", "c", "entry.c"],
            [
                link.compiler,
                "entry.o",
                *exporting_all,
                "-shared",
                "-Wl,-soname,library.so",
                "-o",
                "library.so",
            ],
            [
                link.compiler,
                *runtimes,
                "-x",
                "c",
                "launcher.c",
                "-L.",
                "-l:library.so",
                "-Wl,-rpath,$ORIGIN",
                "-o",
                "program",
            ],
        ]

    def _link(self, recipe: Recipe) -> Built:
        records, objects = zip(*(self._objects[part] for part in self._parts(recipe)), strict=True)
        folder = self._folder / fingerprint(recipe)
        artifact = folder / ("library.so" if self._template.kind == "library" else "program")
        if failed := next((record for record in records if record["status"] != "ok"), None):
            return failed, artifact
        folder.mkdir()
        (folder / "entry.c").write_text(_ENTRY)
        (folder / "launcher.c").write_text(_LAUNCHER)
        commands = self._link_commands(recipe, list(map(str, objects)))
        if any(word.startswith("-flto") for word in recipe[0].flags):  # the optimiser runs, and speaks, here
            remarks = evidence.remark_flags(str(self._host.compilers[recipe[-1].compiler]))
            commands = [[*command, *remarks] for command in commands]
        try:
            output = "\n".join(run_step(command, self._timeout, cwd=folder) for command in commands)
        except BuildFailed as failure:
            reason = str(failure).replace("did not compile", "did not link")
            return records[0] | {"status": "failed", "reason": reason}, artifact
        made = [path for path in (folder / "library.so", folder / "program") if path.exists()]
        remarks_at_link = evidence.read_remarks(output, self._template.sources)
        return records[0] | {
            "commands": [*(c for record in records for c in record["commands"]), *map(shlex.join, commands)],
            "remarks": [*(r for record in records for r in record["remarks"]), *remarks_at_link],
            "vector_bits": evidence.vector_bits(made[0]),
            "code": fingerprint(*map(sha256, made)),
        }, artifact
