"""How a build compiles each of the user's sources and links them, from a typed command or from a log."""

import posixpath
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from convlab_lab.config.typed_flags import check_typography, split_flags
from convlab_lab.toolchain import borrowed, flags
from convlab_lab.toolchain.command_lines import (
    MOST_NESTED,
    PIC,
    Command,
    is_for_linker,
    is_for_preprocessor,
    parse_command,
    with_response_files,
)
from convlab_lab.toolchain.folders import Folders, shared_ending
from convlab_lab.toolchain.logs import UNKNOWN_FOLDER, Logged, read_log
from convlab_lab.toolchain.spec import Line, Recipe

_PROBE = re.compile(r"conftest|cmTC_|CMakeScratch|CMakeTmp|CompilerId|meson-private")
_LISTS_NO_OPTIONS = re.compile(r"includes_\w+\.rsp$|\.modmap$")
VERBOSE = "Make it verbose: make V=1 VERBOSE=1, ninja -v, cmake --build --verbose, pip -v or uv -v."


@dataclass
class Reading:
    recipe: Recipe
    # cmake, meson, make, setuptools, jit; "typed" for a compiler with flags, and "" for any other log
    system: str
    target: str | None = None  # as the build system calls it
    route_flags: tuple[str, ...] | None = None  # what the user typed after a route's name
    notes: list[str] = field(default_factory=list)


def is_probe(folder: str, command: Command) -> bool:
    """Whether a build system only tries the compiler out."""
    return bool(_PROBE.search(" ".join([folder, *command.sources, command.output or ""])))


def _steps(compiler: str, options: list[flags.Flag]) -> tuple[Line, Line]:
    """A line that both compiles and links, as two."""
    compiling = [flag for flag in options if not is_for_linker(flag)]
    linking = [flag for flag in options if not is_for_preprocessor(flag)]
    return Line(compiler, tuple(flags.words(compiling))), Line(compiler, tuple(flags.words(linking)))


def _assumed_link(compiler: str, options: list[flags.Flag]) -> Line:
    """Code is compiled with -fPIC for a shared library."""
    is_library = any(flag[0] in PIC for flag in options) and ("-shared",) not in options
    return _steps(compiler, options + [("-shared",)] * is_library)[1]


def _typed(text: str, count: int) -> Reading:
    words = with_response_files(split_flags(text), Path)
    if not words or words[0].startswith("-"):
        raise ValueError('start with a compiler, "setuptools" or "jit", as in "g++ -O3".')
    route = words[0] if words[0] in flags.ROUTES else None
    command = parse_command([flags.default_compiler(), *flags.expand_route(words)] if route else words)
    if not shutil.which(command.compiler):
        raise ValueError(f"the compiler {command.compiler} is not installed.")
    compiler = str(Path(command.compiler).absolute()) if "/" in command.compiler else command.compiler
    options = borrowed.typed_flags(command.flags)
    recipe = (*[_steps(compiler, options)[0]] * count, _assumed_link(compiler, options))
    return Reading(recipe, route or "typed", route_flags=tuple(words[1:]) if route else None)


@dataclass
class _Step:
    logged: Logged
    command: Command

    @property
    def product(self) -> str:
        default = f"{PurePath(self.command.sources[0]).stem}.o" if self.command.compiles_only else "a.out"
        return self.command.output or default

    def takes(self, maker: "_Step") -> bool:
        """Lines of parallel jobs mingle and hide their folders, so a path that reads the same counts too."""
        made, name = maker.logged.path(maker.product), posixpath.basename(maker.product)
        inputs = [*self.command.objects, *self.command.flags]
        return (name.startswith("lib") and f"-l{name[3:].removesuffix('.a')}" in inputs) or any(
            self.logged.path(word) == made or word == maker.product for word in inputs if word.endswith(name)
        )


class _Log:
    def __init__(self, text: str, logged: list[Logged], sources: Sequence[Path], beside: Path) -> None:
        self._text, self._sources, self._starts = text, sources, [beside, Path.cwd()]
        self.notes: list[str] = []
        steps = [self._step(each) for each in logged]
        self._folders = self._folders_of(steps)
        steps = [self._expanded(step) for step in steps]
        self._folders = self._folders_of(steps)  # response files may have named more sources
        self._steps = [step for step in steps if step.command.makes_code and not is_probe("", step.command)]

    def _folders_of(self, steps: list[_Step]) -> Folders:
        anchors = dict.fromkeys(
            (step.logged.path(name), source)
            for step in steps
            for name in step.command.sources
            for source in self._sources
            if posixpath.basename(name) == source.name
        )
        return Folders(sorted(anchors, key=lambda pair: -shared_ending(*pair)), self._starts)

    @staticmethod
    def _step(logged: Logged) -> _Step:
        command = parse_command(logged.words)
        if logged.is_archiving:
            command = command._replace(output=next((w for w in logged.words if w.endswith(".a")), None))
        return _Step(logged, command)

    def _find(self, step: _Step) -> borrowed.Find:
        return lambda name: self._folders.find(step.logged.path(name))

    def _expanded(self, step: _Step) -> _Step:
        if not any(word.startswith("@") for word in step.logged.words):
            return step

        def find(name: str) -> Path | None:
            # With the source's name inside it, nothing says yet where the log's folder is.
            return self._find(step)(name) or self._folders.find(posixpath.join(UNKNOWN_FOLDER, name))

        return self._step(step.logged._replace(words=with_response_files(step.logged.words, find)))

    def _link_of(self, step: _Step, depth: int = 0) -> _Step | None:
        """The line that links what this one made, perhaps by way of a static library."""
        if not step.command.compiles_only and not step.logged.is_archiving:
            return step
        after = self._steps[next(index for index, each in enumerate(self._steps) if each is step) + 1 :]
        users = [each for each in after if not each.command.compiles_only and each.takes(step)]
        links = [self._link_of(user, depth + 1) for user in users if depth < MOST_NESTED]
        return max(filter(None, links), key=lambda link: "-shared" in link.command.flags, default=None)

    def _compile_of(self, source: Path) -> _Step | None:
        """Of several, the one with most of the source's path, then one that is linked, then the last."""
        found = [
            (shared_ending(step.logged.path(name), source), step)
            for step in self._steps
            for name in step.command.sources
            if posixpath.basename(name) == source.name
        ]
        if not found:
            return None
        longest = max(length for length, _ in found)
        steps = [step for length, step in found if length == longest]

        def rank(step: _Step) -> int:
            link = self._link_of(step)
            return 1 + ("-shared" in link.command.flags) if link else 0

        chosen = max(reversed(steps), key=rank)
        if (ways := len({step.command.flags for step in steps})) > 1:
            self.notes.append(
                f"it compiles {source.name} in {ways} ways. Taken is the one that makes {chosen.product}; "
                "for another, cut the log down to its lines"
            )
        return chosen

    def _stand_in(self, is_pasted: bool) -> _Step:
        """For a log that names none of the sources. A pasted line is meant for them all the same."""
        compiles = [step for step in self._steps if step.command.sources]
        if is_pasted and len({step.command.flags for step in compiles}) == 1:
            return compiles[0]
        names = sorted({posixpath.basename(name) for step in compiles for name in step.command.sources})
        unread = [word for step in self._steps for word in step.command.flags if word.startswith("@")]
        hint = f"It compiles {', '.join(names[:5])}{', …' * (len(names) > 5)}." if names else VERBOSE
        hint += f" The response file {unread[0][1:]} is not here; put it beside the log." if unread else ""
        raise ValueError(f"no line compiles {' or '.join(source.name for source in self._sources)}. {hint}")

    def _compiler(self, step: _Step) -> str:
        logged = step.command.compiler
        if not (local := borrowed.local_compiler(logged)):
            raise ValueError(f"the compiler {logged} is not installed, nor is another of its family.")
        if local != logged:
            self.notes.append(f"its compiler {logged} is not installed here, so the local {local} stands in")
        return local

    def _options(self, step: _Step, compiler: str, made_of_sources: Sequence[_Step] = ()) -> list[flags.Flag]:
        words: list[str] = []
        for flag in flags.parse(step.command.flags):
            check_typography(flag[0])
            if flag[0].startswith("@") and step.command.sources and not _LISTS_NO_OPTIONS.search(flag[0]):
                raise ValueError(
                    f"the response file {flag[0][1:]} holds flags, and is not here. Put it beside the log."
                )
            alone = _Step(step.logged, step.command._replace(flags=flag, objects=()))
            if not any(map(alone.takes, made_of_sources)):
                words += flag
        kept = borrowed.logged_flags(words, self._find(step), self.notes.append)
        return borrowed.usable_flags(compiler, kept, self.notes.append)

    def _system(self, step: _Step) -> tuple[str, str | None]:
        """By where the object goes, since pip and uv only call the system that builds."""
        if named := re.search(r"CMakeFiles/([^/]+)\.dir/", step.product):
            return "cmake", named[1]
        if named := re.search(r"([^/.]+)[^/]*\.p/", step.product):
            return "meson", named[1].removeprefix("lib")
        if re.search(r"/temp\.\w+-|\.build-temp/", step.product) or "running build_ext" in self._text:
            return "setuptools", None
        if any(word.startswith("-DTORCH_EXTENSION_NAME") for word in step.command.flags):
            return "jit", None
        return "make" if re.search(r"\bg?make(\[\d+\])?:|\blibtool:", self._text) else "", None

    def reading(self, is_pasted: bool) -> Reading:
        found = [self._compile_of(source) for source in self._sources]
        first = next(filter(None, found), None) or self._stand_in(is_pasted)
        model = PurePath(first.command.sources[0]).name
        self.notes += [
            f"no line compiles {source.name}, so it gets the flags of {model}"
            for source, step in zip(self._sources, found, strict=True)
            if not step
        ]
        steps, lines = [step or first for step in found], []
        for step in steps:
            compiler = self._compiler(step)
            lines.append(_steps(compiler, self._options(step, compiler))[0])
        if link := next(filter(None, map(self._link_of, steps)), None):
            archives = [s for s in self._steps if s.logged.is_archiving and any(map(s.takes, steps))]
            compiler = self._compiler(link)
            lines.append(_steps(compiler, self._options(link, compiler, archives))[1])
        else:
            self.notes.append("it has no link line, so the link gets the flags of the compile line")
            lines.append(_assumed_link(lines[0].compiler, flags.parse(lines[0].flags)))
        return Reading(tuple(lines), *self._system(first), notes=list(dict.fromkeys(self.notes)))


def from_log(text: str, sources: Sequence[Path], beside: Path) -> Reading:
    """`beside` is the log's own folder. Raises ValueError with a message for the user."""
    if "\0" in text[:100]:
        raise ValueError("the file is not UTF-8 text. Unpack it, or save it as UTF-8.")
    return _Log(text, read_log(text), sources, beside).reading(is_pasted=False)


def from_command(text: str, sources: Sequence[Path]) -> Reading:
    """A compiler with flags, a route's name with flags, or lines of a build log."""
    logged = read_log(text)
    text = re.sub(r"\\\r?\n|\r?\n(?=\s*-\w)", " ", text).strip().removeprefix("$ ")
    first, is_one_line = text.partition(" ")[0], "\n" not in text
    if is_one_line and "/" in first and not first.startswith("/") and shutil.which(first):
        return _typed(text, len(sources))  # the user's own choice, which a log's could not be
    if any(parse_command(each.words).sources for each in logged) or (logged and not is_one_line):
        return _Log(text, logged, sources, Path.cwd()).reading(is_pasted=True)
    if not is_one_line:
        raise ValueError(f"no line calls a compiler. {VERBOSE}")
    return _typed(text, len(sources))
