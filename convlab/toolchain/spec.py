"""A build as plain data, and what it depends on."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from convlab.files import content_fingerprint, fingerprint
from convlab.machine.host import Host
from convlab.paths import CSRC, PACKAGE
from convlab.toolchain import flags

STUDY = CSRC / "study"
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.M)


@dataclass(frozen=True)
class Build:
    """`library` and `program` call the compiler directly; `tuned` is convlab's operators."""

    name: str
    kind: Literal["library", "program", "setuptools", "jit", "tuned"]
    compiler: str
    flags: tuple[str, ...] = ()  # as the user typed them, perhaps after a route's name
    sources: tuple[Path, ...] = ()
    include: tuple[Path, ...] = ()
    defines: tuple[str, ...] = ()
    x86_only: bool = False


@cache
def _included_names(path: Path, modified: int) -> list[str]:
    return [name.decode(errors="replace") for name in _INCLUDE.findall(path.read_bytes())]


def _flag_arguments(build: Build, options: Iterable[str]) -> list[Path]:
    texts = ["".join(flag) for flag in flags.parse(build.flags)]
    return [
        Path(text.removeprefix(option)) for text in texts for option in options if text.startswith(option)
    ]


def scan(build: Build) -> tuple[list[Path], bool]:
    """The sources and every header of the user's that they may include, and whether they need torch."""
    if build.kind == "tuned":
        patterns = ("tuned/*", "bindings/ops*", "bindings/*.h")
        return sorted({path for pattern in patterns for path in CSRC.glob(pattern)}), True
    folders = [*build.include, *_flag_arguments(build, ("-I", "-iquote", "-isystem")), STUDY]
    linked = [Path(flag[0]) for flag in flags.parse(build.flags) if not flag[0].startswith("-")]
    found = [*build.sources, *filter(Path.is_file, _flag_arguments(build, ("-include",)) + linked)]
    needs_torch = False
    for path in found:  # grows as headers turn up
        for name in _included_names(path, path.stat().st_mtime_ns):
            if name.startswith(("torch/", "ATen/", "c10/", "pybind11/")) or name == "Python.h":
                needs_torch = True  # torch's version stands for its thousands of headers
            elif header := next((f / name for f in (path.parent, *folders) if (f / name).is_file()), None):
                found += [header.resolve()] if header.resolve() not in found else []
    return found, needs_torch


@cache
def _own_code() -> str:
    return content_fingerprint(sorted((PACKAGE / "toolchain").glob("*.py")))


def build_fingerprint(build: Build, host: Host) -> str:
    files, needs_torch = scan(build)
    route = flags.route_flags(build.kind) if build.kind in flags.ROUTES else ()
    return fingerprint(
        (build.kind, build.compiler, flags.expand_route(build.flags), route, build.defines),
        [source.name for source in build.sources],
        content_fingerprint(files),
        host.compilers.get(build.compiler),
        # Whether a build is skipped depends on the CPU's instruction sets even where its code does not.
        host.cpu_id
        if build.kind == "tuned" or any(f.startswith("-m") for f in build.flags)
        else host.architecture,
        (host.versions["torch"], host.versions["python"]) if needs_torch else None,
        host.versions["setuptools"] if build.kind == "setuptools" else None,
        _own_code(),
    )
