"""Finds the compiler's commands in a build log, each with the folder that it ran in. Nothing is run."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from convlab_lab.toolchain.command_lines import COMPILER

# Stands for the folder that a build started in, deep enough for the ".." of its paths.
UNKNOWN_FOLDER = "/?" * 12

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# What CI services, Docker and uv put before every line, also before the lines that continue a command.
_PREFIX = re.compile(
    r"^(?:(?:[^\t]*\t[^\t]*\t)?\W?\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?\]?(?: \d\d[OE][ +])?"
    r"|\[?\d\d:\d\d:\d\d[\d.]*\]?|#\d+ \d+\.\d+|DEBUG\b|INFO:root:|[\w.-]+ +\||[│|>]|\s+)*"
)
_COMMAND = re.compile(
    rf"""(?:^|(?<=[\s(;&\]]))(?:cd\s|(?:"[^"]*/|[^\s="'(;&\]]*/|")?(?:{COMPILER.pattern}|(?:[\w.]+-)*ar)"?\s)"""
)
_ARCHIVER = re.compile(r"(?:[\w.]+-)*ar")
_WORD = re.compile(r"""(?:[^\s'"\\;&|<>]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+|\d?[<>]+&?|[;&|]+""")
_ARGUMENT = re.compile(r"-[\w-]|@.|.*\.\w+$")
_MAKE_FOLDER = re.compile(r"(?P<tool>\S+): (?P<move>Entering|Leaving) directory [`'‘\"](?P<folder>.*)['’\"]")
_BUILD_FOLDER = re.compile(r"(?:Build files have been written to|Change Dir|Build dir): '?(/.*?)'?$")
_AUTOMAKE_SOURCE = re.compile(r"`test -f '[^']*' \|\| echo '([^']*)'`")


class Logged(NamedTuple):
    words: list[str]
    folder: str

    @property
    def is_archiving(self) -> bool:
        return bool(_ARCHIVER.fullmatch(posixpath.basename(self.words[0])))

    def path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, name))


def _lines(log: str) -> Iterator[str]:
    begun = ""
    for raw in _COLOUR.sub("", log).splitlines():
        line = begun + _PREFIX.sub("", raw).rstrip().replace("\ufeff", "")
        begun = line[:-1] + " " if line.endswith("\\") else ""
        if not begun:
            yield _AUTOMAKE_SOURCE.sub(r"\1", line)
    yield begun


def _shell_commands(line: str) -> Iterator[list[str]]:
    """The commands that a line chains, without their redirections."""
    words: list[str] = []
    tokens = iter(_WORD.findall(re.sub(r"\s[12]>", " >", line)))
    for token in tokens:
        if token[0] in ";&|":
            yield words
            words = []
        elif token[0] in "<>":
            next(tokens, None)
        else:
            words += shlex.split(token) if re.search(r"""['"\\]""", token) else [token]
    yield words


def _from_the_tool_on(words: list[str]) -> list[str]:
    """Without launchers such as ccache, and without variables that are set for the command."""
    for index, word in enumerate(words[:-1]):
        name = posixpath.basename(word)
        if word == "echo" or word.startswith("--mode="):  # libtool goes on to print what it really runs
            break
        if "=" in word or words[index - 1 : index] in (["-x"], ["-ccbin"]):
            continue
        if _ARCHIVER.fullmatch(name) or (COMPILER.fullmatch(name) and _ARGUMENT.match(words[index + 1])):
            return words[index:]
    return []


def _read_text(log: str) -> Iterator[Logged]:
    folders, link_folder = [UNKNOWN_FOLDER], None
    for line in _lines(log):
        if move := _MAKE_FOLDER.search(line):
            folder = posixpath.normpath(posixpath.join(folders[-1], move["folder"]))
            if move["move"] == "Leaving":
                with suppress(ValueError):
                    folders.pop(len(folders) - 1 - folders[:0:-1].index(folder))
            elif move["tool"] != "ninja":
                folders.append(folder)
            elif not folders[-1].endswith("/" + posixpath.normpath(move["folder"])):
                folders[-1] = folder  # ninja never says that it leaves
        elif named := _BUILD_FOLDER.search(line):
            folders[-1] = named[1]
        elif start := _COMMAND.search(line):
            before, rest = line[: start.start()], line[start.start() :]
            if re.search(r"--mode=|\becho\s+$", before):
                continue
            rest = rest.removesuffix(")") if before.rstrip().endswith("(") else rest
            commands, folder, moved = list(_shell_commands(rest)), folders[-1], False
            for words in commands:
                if words[:1] == ["cd"] and len(words) == 2:
                    folder, moved = posixpath.normpath(posixpath.join(folder, words[1])), True
                elif tool := _from_the_tool_on(words):
                    # CMake prints a link script's commands after the line that runs it, without its cd.
                    yield Logged(tool, link_folder if link_folder and not moved else folder)
            if moved:
                link_folder = folder if "cmake_link_script" in line else None
                if len(commands) == 1:  # in a script, where it lasts
                    folders[-1] = folder
        elif "Built target" in line:
            link_folder = None


def _read_database(text: str) -> Iterator[Logged]:
    try:
        for entry in json.loads(text):
            words = entry.get("arguments") or shlex.split(entry["command"])
            if tool := _from_the_tool_on(words):
                yield Logged(tool, posixpath.join(UNKNOWN_FOLDER, entry.get("directory", "")))
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError('each entry must have a "command", or a list of "arguments".') from error


def read_log(log: str) -> list[Logged]:
    """The commands that compile, link or archive. `log` may also be a compile_commands.json."""
    is_database = re.match(r"\s*\[\s*\{", log)
    return list(_read_database(log) if is_database else _read_text(log))
