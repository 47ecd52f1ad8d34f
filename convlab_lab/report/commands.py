"""A build's recorded lines, as one command that can be pasted into a shell where the run was made."""

import re
import shlex
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

REMARKS = ("-fopt-info", "-Rpass")  # the report's own, which change no code
# As the record shortens paths. `make` has its environment in .venv, and never activates it.
HOMES = {
    "$VIRTUAL_ENV/": '"${VIRTUAL_ENV:-.venv}"/',
    "$PYTHON/": """"$(python3 -c 'import sys; print(sys.base_prefix)')"/""",
    "~/": '"$HOME"/',
}
SCRATCH = re.compile(r"(\S*/\.?convlab-[^/]+|\$TMPDIR/build)(/objects)?")


def _quoted(word: str) -> str:
    for short, expanding in HOMES.items():
        if found := re.fullmatch(rf"(-[IL])?{re.escape(short)}(.+)", word):
            return f"{found[1] or ''}{expanding}{shlex.quote(found[2])}"
    return shlex.quote(word)


def _line(line: str, sources: Mapping[str, str]) -> str:
    words: list[str] = []
    given = shlex.split(line)
    if given[0] == "ccache":  # which the reader may not have
        del given[0]
    for before, word in zip(["", *given], given, strict=False):
        path = PurePosixPath(word)
        if word.startswith(REMARKS) or word in ("-MMD", "-MF") or before == "-MF":
            continue
        if word.startswith("-I") and SCRATCH.fullmatch(word[2:]):
            words += dict.fromkeys(f"-I{PurePosixPath(source).parent}" for source in sources.values())
        elif before == "-o" or SCRATCH.fullmatch(str(path.parent)):
            words.append(sources.get(path.name, path.name))
        else:
            words.append(word)
    return " ".join(map(_quoted, words))


def pasteable(build: Mapping[str, Any], sources: Mapping[str, str] = {}) -> str:
    """It writes into the working directory. `sources` says where a build's temporary copies came from."""
    return " && ".join(_line(line, sources) for line in build.get("commands", ()))
