"""One compiler command as a build log prints it: its compiler, its files and its flags."""

import re
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import NamedTuple

from convlab_lab.config.typed_flags import split_flags
from convlab_lab.toolchain import flags

MOST_NESTED = 8  # response files within response files
PIC = ("-fPIC", "-fpic")
SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
COMPILER = re.compile(
    r"(?:[\w.+]+-)*(?P<driver>cc|c\+\+|gcc|g\+\+|clang|clang\+\+|icx|icpx|mpicc|mpicxx|mpic\+\+)"
    r"(?:-\d[\d.]*)?"
)
_LAUNCHERS = ("ccache", "sccache", "distcc")
# These say which files to make, not how.
_ABOUT_FILES = re.compile(r"-(c|M|MM|MD|MMD|MP|MG)$|-(o|MF|MT|MQ|Wp,-M|Wl,--dependency-file)")
_MAKES_NO_CODE = {("-E",), ("-S",), ("-M",), ("-MM",), ("-fsyntax-only",)}
_INERT = re.compile(
    r"-(W(?![lpa],)\S*|w|v|pedantic\S*|pipe|g(\d|gdb\d?|dwarf\S*|line-\S+|split-dwarf|z\S*)?"
    r"|f(no-)?(diagnostics|color-diagnostics|message-length|max-errors|(debug|file|macro)-prefix-map)\S*)"
)
_FOR_LINKER = re.compile(r"[^-]|-(l|L|Wl,|Xlinker|shared|static|rdynamic|fuse-ld=|(s|z|u|T|pie|no-pie)$)")
_FOR_PREPROCESSOR = re.compile(r"-([DUI]|i(system|quote|dirafter|nclude|macros)|Wp,|std=|x)")


class Command(NamedTuple):
    compiler: str
    flags: tuple[str, ...]
    sources: tuple[str, ...]
    objects: tuple[str, ...]
    output: str | None
    compiles_only: bool
    makes_code: bool


def _linker_words_joined(parsed: list[flags.Flag]) -> list[flags.Flag]:
    """`-Wl,-rpath -Wl,X` and its spelling with -Xlinker both become the one flag `-Wl,-rpath,X`."""
    joined: list[flags.Flag] = []
    for flag in parsed:
        if flag[0] == "-Xlinker" and len(flag) == 2:
            flag = (f"-Wl,{flag[1]}",)
        if joined and re.match(r"-Wl,[^-]", flag[0]) and re.fullmatch(r"-Wl,-[\w-]+", joined[-1][0]):
            flag = (joined.pop()[0] + flag[0].removeprefix("-Wl"),)
        joined.append(flag)
    return joined


def parse_command(words: list[str]) -> Command:
    compiler, *rest = words[1:] if words[1:] and PurePath(words[0]).name in _LAUNCHERS else words
    parsed = _linker_words_joined(flags.parse(rest))
    kept, sources, objects, output = [], [], [], None
    for flag in parsed:
        suffix = "" if flag[0].startswith("-") else PurePath(flag[0]).suffix
        if suffix in SOURCE_SUFFIXES:
            sources.append(flag[0])
        elif suffix == ".o":
            objects.append(flag[0])
        elif flag[0].startswith("-o"):
            output = "".join(flag)[2:]
        elif not _ABOUT_FILES.match(flag[0]):
            kept.append(flag)
    return Command(
        compiler,
        tuple(flags.words(kept)),
        tuple(sources),
        tuple(objects),
        output,
        ("-c",) in parsed,
        not _MAKES_NO_CODE.intersection(parsed),
    )


def with_response_files(words: list[str], find: Callable[[str], Path | None], depth: int = 0) -> list[str]:
    """A response file that is not here stays as its word."""
    expanded = []
    for word in words:
        if word.startswith("@") and depth < MOST_NESTED and (path := find(word[1:])) and path.is_file():
            inside = split_flags(path.read_text("utf-8-sig", errors="replace"))
            expanded += with_response_files(inside, find, depth + 1)
        else:
            expanded.append(word)
    return expanded


def is_inert(flag: flags.Flag) -> bool:
    """Whether the flag leaves the machine code as it is: it asks for warnings or debugging information."""
    return bool(_INERT.fullmatch(" ".join(flag)))


def is_for_linker(flag: flags.Flag) -> bool:
    return bool(_FOR_LINKER.match(flag[0]))


def is_for_preprocessor(flag: flags.Flag) -> bool:
    return bool(_FOR_PREPROCESSOR.match(flag[0]))


def is_cpp_driver(compiler: str) -> bool:
    return bool(re.search(r"\+\+|cxx|icpx", PurePath(compiler).name))
