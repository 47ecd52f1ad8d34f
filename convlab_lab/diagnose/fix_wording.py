"""A verified fix, as it is written for the build system that made the slow build."""

import re
import shlex
from pathlib import Path

from convlab_lab.diagnose.blame import Blame
from convlab_lab.diagnose.remedies import when_compiling, when_linking
from convlab_lab.diagnose.variants import SLOW
from convlab_lab.toolchain import flags

SYSTEMS = ("cmake", "meson", "make", "setuptools", "jit")


def _cmake_arguments(words: list[str]) -> str:
    """CMake drops a repeated word, so a flag of two words must be one argument."""
    texts = [f"SHELL:{shlex.join(flag)}" if flag[1:] else flag[0] for flag in flags.parse(words)]
    return " ".join(
        '"{}"'.format(re.sub(r'(["\\$])', r"\\\1", text)) if re.search(r'[\s"\\$#();]', text) else text
        for text in texts
    )


def _cmake(target: str | None, compiling: list[str], linking: list[str]) -> str:
    # A static library is not linked itself, so it must pass its link options on.
    steps = [("compile", "PRIVATE", compiling), ("link", "PUBLIC", linking)]
    calls = [
        f"target_{step}_options({target} {scope} {_cmake_arguments(words)})"
        for step, scope, words in steps
        if words
    ]
    return f"In CMakeLists.txt, after all else that sets up {target}: {' '.join(calls)}"


def _meson(target: str | None, languages: list[str], compiling: list[str], linking: list[str]) -> str:
    given = dict.fromkeys(languages, compiling) | {"link": linking}
    lists = [f"{name}_args: [..., {', '.join(map(repr, words))}]" for name, words in given.items() if words]
    return f"In meson.build, among the arguments of the target {target}: {', '.join(lists)}"


def _make(languages: list[str], compiling: list[str], linking: list[str]) -> str:
    given = {"CFLAGS" if language == "c" else "CXXFLAGS": compiling for language in languages}
    given["LDFLAGS"] = linking
    lines = [f"override {name} += {shlex.join(words)}" for name, words in given.items() if words]
    return f"At the end of the Makefile: {' and '.join(lines)}"


def _call(
    function: str, keywords: tuple[str, str], own: list[str], compiling: list[str], linking: list[str]
) -> str:
    arguments = [f"{keywords[0]}=[{', '.join([*own, *map(repr, compiling)])}]"] * bool(compiling)
    arguments += [f"{keywords[1]}={linking}"] * bool(linking)
    return f"{function}(..., {', '.join(arguments)})"


def _appending(blame: Blame, compiling: list[str], linking: list[str]) -> list[str]:
    slow = blame.readings[SLOW]
    languages = sorted({"c" if source.suffix == ".c" else "cpp" for source in blame.sources})
    own = ["..."] if slow.route_flags is None else list(map(repr, slow.route_flags))
    is_torch = blame.is_torch_extension or slow.system == "typed" or slow.route_flags is not None
    extension = "CppExtension" if is_torch else "Extension"
    setuptools = _call(extension, ("extra_compile_args", "extra_link_args"), own, compiling, linking)
    jit = _call("load", ("extra_cflags", "extra_ldflags"), own, compiling, linking)
    steps = {"compile": compiling, "link": linking}
    plainly = [f"{shlex.join(words)} to the {step} line" for step, words in steps.items() if words]
    return {
        "cmake": [_cmake(slow.target, compiling, linking)],
        "meson": [_meson(slow.target, languages, compiling, linking)],
        "make": [_make(languages, compiling, linking)],
        "setuptools": [setuptools],
        "jit": [jit],
        "typed": [setuptools, jit],
    }.get(slow.system, [f"Append {', and '.join(plainly)}."])


def _editing(blame: Blame, edits: list[str], compiler: str | None) -> list[str]:
    system = blame.readings[SLOW].system
    text = "; ".join(edits)
    if compiler:
        is_c = all(source.suffix == ".c" for source in blame.sources)
        if system == "cmake":
            text += f" (configure anew with -DCMAKE_{'C' if is_c else 'CXX'}_COMPILER={compiler})"
        else:
            text += f" (set {'CC' if is_c else 'CXX'}={compiler})"
    places = {
        "cmake": "CMakeLists.txt",
        "meson": "meson.build",
        "make": "the Makefile",
        "setuptools": "setup.py",
    }
    if system in places and not compiler:
        text += f" (in {places[system]}, or else in CFLAGS, CXXFLAGS or LDFLAGS)"
    return [text]


def fix_lines(blame: Blame) -> list[str]:
    """Each line is the whole fix. A typed compiler gets its own line, or for torch's code, torch's."""
    fix = blame.outcome.fix
    if not fix:
        return []
    if "append" not in fix:
        return _editing(blame, fix["edits"], fix["compiler"])
    if blame.readings[SLOW].system == "typed" and not blame.needs_torch:
        compiler, *words = shlex.split(fix["line"])
        sources = [str(path).removeprefix(f"{Path.cwd()}/") for path in blame.sources]
        shared = ["-shared"] * ("-shared" in blame.outcome.fixed[-1].flags)
        return [shlex.join([compiler, *sources, *words, *shared])]
    added = flags.parse(fix["append"])
    return _appending(blame, when_compiling(added), when_linking(added, blame.readings[SLOW].recipe))
