"""Makes a log's compiler and flags usable here. A log is data: it gets to run or write nothing else."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath

from convlab_lab.files import scratch_folder
from convlab_lab.toolchain import flags
from convlab_lab.toolchain.command_lines import COMPILER, is_cpp_driver, is_inert

Find = Callable[[str], Path | None]

_FOLDER = re.compile(r"(-I|-L|-isystem|-iquote|-idirafter|-Wl,-rpath(?:-link)?[,=])([^,]*)")
_FILE = re.compile(
    r"(-include|-imacros|-isysroot|--sysroot=?|-Wl,--(?:version-script|dynamic-list)[,=]"
    r"|-f(?:profile-use|profile-instr-use|auto-profile|sanitize-(?:black|ignore)list)=|(?=[^-]))([^,]*)"
)
_RUNS_OR_WRITES = re.compile(
    r"-(B|wrapper|-?specs|-?config|-ld-path|-prefix|-gcc-|gcc-toolchain|ccc-|-output|-?save-|-?dump|aux-info|MJ"
    r"|Xclang|Xassembler|Xpreprocessor|mllvm-+load|-serialize|f(pass-)?plugin|fmodule|fdeps-|fdump-|fopt-info"
    r"|ftime-|fsave-|fstack-usage|fcallgraph-info|fcrash-|fproc-stat|fcompare-debug)"
    r"|-W[lap].*,(@|-+(plugin|load|error-handling|Map|M$|o$|o,|output|out-implib|dependency-file|a\w*=))"
)
_SETTING = re.compile(r"-(f(?!use-ld)|m|O|std=|arch$|-param)")
_TORCH_LIBRARIES = ("-lc10", "-ltorch", "-ltorch_cpu", "-ltorch_python")


def local_compiler(logged: str) -> str | None:
    """The log's own compiler, or else one of its family. A relative path may be any script, so is not run."""
    name = PurePath(logged).name
    known = COMPILER.fullmatch(name)
    assert known
    if re.search(r"clang|icp?x", known["driver"]) or "apple" in name:
        family = ("clang", "clang++")
    elif known["driver"] in ("gcc", "g++") or "gnu" in name:
        family = ("gcc", "g++")
    else:
        family = ("cc", "c++")
    is_cross = re.match(r"(x86_64|aarch64|arm|i686|powerpc|s390x|riscv)", name) and not name.startswith(
        os.uname().machine
    )
    own = [] if is_cross else [logged, name] if logged.startswith("/") else [name]
    return next(filter(shutil.which, [*own, family[is_cpp_driver(name)]]), None)


def _has_library(compiler: str, name: str, folders: Sequence[Path]) -> bool:
    for file in [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]:
        if any((folder / file).exists() for folder in folders):
            return True
        asked = [compiler, f"-print-file-name={file}"]
        if subprocess.run(asked, capture_output=True, text=True, timeout=60).stdout.startswith("/"):
            return True
    return False


def _moved(flag: flags.Flag, found: re.Match[str], path: Path) -> flags.Flag:
    return (flag[0], str(path)) if len(flag) == 2 else (f"{found[1]}{path}",)


def typed_flags(words: Sequence[str]) -> list[flags.Flag]:
    """The user's own flags stay as they are, but builds run in another folder."""
    kept = []
    for flag in flags.parse(words):
        text = "".join(flag)
        found = _FOLDER.fullmatch(text) or _FILE.fullmatch(text) or re.fullmatch(r"(-B|-specs=|-T)(.+)", text)
        is_here = found and found[2] and os.path.exists(found[2])  # noqa: PTH110
        kept.append(_moved(flag, found, Path(found[2]).absolute()) if found and is_here else flag)
    return kept


def logged_flags(words: Sequence[str], find: Find, note: Callable[[str], object]) -> list[flags.Flag]:
    """With the user's paths for the log's. Builds run in a folder of their own, and get no other path."""
    kept: list[flags.Flag] = []
    for flag in flags.parse(words):
        text, shown = "".join(flag), " ".join(flag)
        folder, file = _FOLDER.fullmatch(text), _FILE.fullmatch(text)
        if _RUNS_OR_WRITES.match(text):
            note(f"left out {shown}, which could run a program or write a file")
        elif folder and "ORIGIN" in folder[2]:
            kept.append(flag)
        elif found := folder or file:
            path = find(found[2])
            if path and (folder or found[1] or re.search(r"\.(a|so[.\d]*)$", text)):
                kept.append(_moved(flag, found, path))
            elif flag[0] in ("-include", "-imacros") and "/" not in found[2]:
                kept.append(flag)  # the compiler looks for it among the headers
            elif not folder:  # compilers pass over a missing folder too
                note(f"left out {shown}, which is not here")
        elif "/" in text and not re.match(r"-[DU]|-Wp,-[DU][^,]*$", text):
            if not is_inert(flag):
                note(f"left out {shown}, which names a path on the log's machine")
        else:
            kept.append(flag)
    return kept


def _accepts(compiler: str, options: list[flags.Flag]) -> bool:
    """In C or in C++, since a standard is for one of them."""
    with scratch_folder() as folder:
        for language in ("c++", "c"):
            command = [compiler, *flags.words(options), "-E", "-x", language, os.devnull]
            if not subprocess.run(command, capture_output=True, cwd=folder, timeout=60).returncode:
                return True
    return False


def usable_flags(compiler: str, options: list[flags.Flag], note: Callable[[str], object]) -> list[flags.Flag]:
    """Without the libraries and linkers that are not here, and the flags for another compiler or CPU."""
    folders = [Path("".join(flag)[2:]) for flag in options if flag[0].startswith("-L")]
    settings = [flag for flag in options if _SETTING.match(flag[0]) and not is_inert(flag)]
    refused = [] if _accepts(compiler, settings) else [f for f in settings if not _accepts(compiler, [f])]
    usable = []
    for flag in options:
        text = "".join(flag)
        if text in _TORCH_LIBRARIES:
            continue  # this environment's are added, where the sources need them
        is_absent = (text.startswith("-l") and not _has_library(compiler, text[2:], folders)) or (
            text.startswith("-fuse-ld=") and not shutil.which(f"ld.{text.partition('=')[2]}")
        )
        if is_absent:
            note(f"left out {text}, which is not here")
        elif flag in refused:
            note(f"left out {' '.join(flag)}, which the local {compiler} refuses")
        else:
            usable.append(flag)
    return usable
