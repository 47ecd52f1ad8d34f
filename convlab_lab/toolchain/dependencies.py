"""What a build depends on: what it declares beforehand, and the files that its tools say they read."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from convlab_base.paths import CSRC, LAB
from convlab_lab.declared import Declared
from convlab_lab.files import content_fingerprint
from convlab_lab.machine.host import CONDA_ENVIRONMENT, Host
from convlab_lab.toolchain import flags
from convlab_lab.toolchain.spec import Build

_HEADER_FOLDERS = ("-I", "-iquote", "-isystem", "-idirafter")


@cache
def _building_code() -> str:
    return content_fingerprint([*sorted(LAB.glob("toolchain/*.py")), LAB / "reads.py"])


def build_fingerprint(build: Build, host: Host) -> str:
    """Of all but the files' contents, which a finished build records."""
    compilers = [build.compiler, *(line.compiler for line in build.recipe)]
    declared = (
        (build.kind, build.compiler, flags.expand_route(build.flags), build.recipe, build.defines),
        (build.sources, build.include, build.parts, build.layouts, build.command),
        flags.route_flags(build.kind) if build.kind in flags.ROUTES else (),
        build.training if flags.PGO in build.flags else None,
        [host.compilers.get(compiler) for compiler in compilers],
        (host.cpu_id, host.versions["python"], host.versions.get(CONDA_ENVIRONMENT), host.search_paths),
        _building_code(),
    )
    return Declared(declared, Path.cwd()).fingerprint


def in_depfile(path: Path) -> list[Path]:
    words = re.findall(r"(?:\\[ #]|\S)+", os.fsdecode(path.read_bytes()).replace("\\\n", " "))
    return [Path(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$")) for word in words if word[-1] != ":"]


def in_trace(output: str, folder: Path) -> list[Path]:
    """The files that a linker listed. Some write an archive's member after it, in parentheses."""
    names = {name for line in output.splitlines() for name in (line, line.rpartition("(")[0])}
    return [folder / name for name in names if os.path.isfile(folder / name)]  # noqa: PTH113


def named_in(words: Iterable[str], folder: Path) -> list[Path]:
    """The files that flags name, such as a profile or a linker script."""
    parts = (part.removeprefix("@") for word in words for part in (word, *re.split("[=,]", word)))
    return [folder / part for part in parts if os.path.isfile(folder / part)]  # noqa: PTH113


def _folders(words: Sequence[str], options: Sequence[str], folder: Path) -> list[Path]:
    texts = ["".join(flag) for flag in flags.parse(words)]
    return [
        folder / text.removeprefix(start) for text in texts for start in options if text.startswith(start)
    ]


def _is_users(path: Path) -> bool:
    return not str(path).startswith(("/usr/", "/lib", sys.prefix, sys.base_prefix, str(CSRC)))


def rivals(read: Sequence[Path], words: Sequence[str], folder: Path) -> Iterator[Path]:
    """Where a file of the same name could appear, and be taken in place of one that was read."""
    own = list(filter(_is_users, read))
    searched = {*filter(_is_users, _folders(words, _HEADER_FOLDERS, folder)), *(path.parent for path in own)}
    names = {path.relative_to(place) for path in own for place in searched if path.is_relative_to(place)}
    yield from (place / name for place in searched for name in names if name.suffix.startswith((".h", ".i")))
    libraries = ["".join(flag)[2:] for flag in flags.parse(words) if flag[0].startswith("-l")]
    for place in _folders(words, ["-L"], folder):
        yield from (place / f"lib{name}{suffix}" for name in libraries for suffix in (".so", ".a"))
