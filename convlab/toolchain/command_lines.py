"""Compiler commands as a build log prints them."""

import re
import shlex
from pathlib import PurePath
from typing import NamedTuple

from convlab.toolchain import flags

SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
_COMPILER = re.compile(r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|icx|icpx)(-[\d.]+)?")
_LAUNCHERS = ("ccache", "sccache", "distcc")
# These say which files to make, not how.
_ABOUT_FILES = ("-c", "-o", "-M", "-MM", "-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ", "-shared")


class Command(NamedTuple):
    compiler: str
    flags: tuple[str, ...]
    sources: tuple[str, ...]
    compiles_only: bool


def _is_file_name(flag: flags.Flag) -> bool:
    return not flag[0].startswith("-") and PurePath(flag[0]).suffix in (*SOURCE_SUFFIXES, ".o")


def parse_command(words: list[str]) -> Command:
    compiler, *rest = words[1:] if PurePath(words[0]).name in _LAUNCHERS else words
    parsed = flags.parse(rest)
    kept = [
        flag
        for flag in parsed
        if flag[0] not in _ABOUT_FILES
        and not flag[0].startswith(("-MF", "-MT", "-o"))
        and not _is_file_name(flag)
    ]
    sources = tuple(flag[0] for flag in parsed if _is_file_name(flag) and not flag[0].endswith(".o"))
    return Command(compiler, tuple(flags.words(kept)), sources, ("-c",) in parsed)


def commands_in(log: str) -> list[list[str]]:
    """The compiler's command lines, without ninja's counters, prompts or chained shell commands."""
    found = []
    for line in re.sub(r"\\\r?\n", " ", log).splitlines():
        for part in re.sub(r"^\s*(\[\d+/\d+\]|\$) *", "", line).split(" && "):
            try:
                words = shlex.split(part)
            except ValueError:
                continue  # prose with an apostrophe
            programs = [PurePath(word).name for word in words[:2]]
            if len(words) > 1 and _COMPILER.fullmatch(programs[programs[0] in _LAUNCHERS]):
                found.append(words)
    return found
