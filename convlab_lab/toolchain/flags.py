"""Command lines as lists of flags: what each flag competes with, where it came from, and how to undo it."""

import os
import re
import shlex
import sysconfig
from collections.abc import Sequence
from functools import cache
from typing import Any

from convlab_lab.machine.host import split_compiler

Flag = tuple[str, ...]  # one word, or a word and its separate argument

TAKES_ARGUMENT = {
    "-D", "-U", "-I", "-L", "-l", "-B", "-o", "-x", "-u", "-z", "-T", "-MF", "-MT", "-MQ", "-include",
    "-imacros", "-isystem", "-iquote", "-idirafter", "-isysroot", "--sysroot", "--param", "-mllvm", "-Xclang",
    "-Xlinker", "-Xassembler", "-Xpreprocessor", "-target", "-arch", "-framework", "-rpath",
}  # fmt: skip
ROUTES = ("setuptools", "jit")
PGO = "pgo"  # among the flags, asks for a profile-guided build
TORCH_STANDARD = "-std=c++20"
# Each use of these adds to the earlier ones, where other flags replace theirs.
_CUMULATIVE = (
    "-I",
    "-L",
    "-l",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-include",
    "-Wl,",
    "-Wp,",
    "-Wa,",
    "-X",
)
# A CPU that is in neither list is left for the compiler to judge.
_X86_CPUS = r"x86|core|intel|nocona|nehalem|westmere|znver|bdver|btver|\w*(bridge|well|lake|rapids|mont)\b"
_ARM_CPUS = r"arm|cortex|neoverse|ampere|a64fx|apple|thunderx|tsv|grace|oryon"
_X86_ONLY = re.compile(
    r"-m(no-)?(avx|sse|ssse|fma|bmi|f16c|amx|popcnt|vzeroupper|prefer-vector-width|fpmath"
    rf"|(arch|tune)=({_X86_CPUS}))"
)
_ARM_ONLY = re.compile(rf"-m((arch|tune)=({_ARM_CPUS})|cpu=|fpu=|sve-)")


def parse(words: Sequence[str]) -> list[Flag]:
    flags: list[Flag] = []
    rest = iter(words)
    for word in rest:
        argument = next(rest, None) if word in TAKES_ARGUMENT else None
        flags.append((word,) if argument is None else (word, argument))
    return flags


def words(flags: Sequence[Flag]) -> list[str]:
    return [word for flag in flags for word in flag]


def family(flag: Flag) -> str:
    """What the flag sets. Of two flags of one family, the later wins."""
    text = "".join(flag)
    if text.startswith("-O"):
        return "-O"
    if text.startswith(("-D", "-U")):
        return "-D" + text[2:].partition("=")[0]
    if text.startswith(("--param", "-mllvm")):
        return text.replace("--param=", "--param").partition("=")[0]
    if text.startswith(("-fsanitize", "-fno-sanitize", "-Werror=", *_CUMULATIVE)):
        return text
    if re.fullmatch(r"-g\d?", text):
        return "-g"
    text = re.sub(r"^(-[fmW])no-", r"\1", text).partition("=")[0]
    return re.sub(r"^(-fstack-protector)-.*", r"\1", text)


def opposite(flag: Flag) -> Flag | None:
    """The flag that cancels this one when appended."""
    text = "".join(flag)
    if text.startswith("-D"):
        return ("-U" + text[2:].partition("=")[0],)
    if text.startswith(("-fno-", "-mno-")):
        return (text.replace("no-", "", 1),)
    if text.startswith("-fsanitize="):
        return ("-fno-" + text[2:],)
    if text.startswith(("-f", "-m")) and "=" not in text and len(flag) == 1:
        return (text[:2] + "no-" + family(flag)[2:],)
    return None


def malformation(flag: Flag) -> str | None:
    """Why a flag that compilers may accept does not do what it appears to."""
    text = "".join(flag)
    if (hidden := re.search(r"\[(-[^\]]+)\]", text)) and not re.match(r"-D\w+=", text):
        return f"the brackets make it one word, so {hidden[1]} is never set"
    if text.startswith(("-D", "-U")) and not re.match(r"-[DU][A-Za-z_]\w*($|[=(])", text):
        return "this is no macro name"
    if re.match(r"-(D\w+|[OfmgW][\w=+-]*) +-", text):
        return "several flags in one word, of which only the first can count"
    return None


def foreign_architecture(flags: Sequence[str], is_x86: bool) -> str | None:
    """The reason why one of the flags cannot be used on this machine."""
    pattern, other = (_ARM_ONLY, "Arm") if is_x86 else (_X86_ONLY, "x86")
    return next((f"{flag} is for {other} only" for flag in flags if pattern.match(flag)), None)


def portable(flags: Sequence[str], is_x86: bool) -> tuple[str, ...]:
    """Without the flags that are for another architecture."""
    return tuple(flag for flag in flags if not foreign_architecture([flag], is_x86))


def compiler_command() -> str:
    """Perhaps with a launcher and options."""
    return os.environ.get("CXX", "").strip() or "c++"


def default_compiler() -> str:
    return split_compiler(compiler_command())[0]


@cache
def route_flags(route: str) -> tuple[str, ...]:
    """What the route passes to the compiler here, apart from include folders and the extension's name."""
    if route == "jit":
        return (TORCH_STANDARD, "-fPIC")
    from setuptools._distutils.ccompiler import new_compiler
    from setuptools._distutils.sysconfig import customize_compiler

    compiler: Any = new_compiler()
    customize_compiler(compiler)
    return (*compiler.compiler_so[1:], TORCH_STANDARD)


def expand_route(flags: Sequence[str]) -> tuple[str, ...]:
    if flags and flags[0] == PGO:
        return (PGO, *expand_route(flags[1:]))
    return (*route_flags(flags[0]), *flags[1:]) if flags and flags[0] in ROUTES else tuple(flags)


def interpreter_flags() -> list[Flag]:
    return parse(
        shlex.split(" ".join(sysconfig.get_config_var(name) or "" for name in ("CFLAGS", "CCSHARED")))
    )


def annotate(line: Sequence[str], user: Sequence[str], route: str | None) -> list[dict[str, Any]]:
    """Each flag of a line, with its origin, the later flag that overrides it, and any malformation."""
    variables = " ".join(os.environ.get(name, "") for name in ("CFLAGS", "CXXFLAGS", "CPPFLAGS"))
    unclaimed = {"user": parse(user)}
    if route == "setuptools":
        unclaimed |= {"environment": parse(shlex.split(variables)), "interpreter": interpreter_flags()}
    winners: dict[str, Flag] = {}
    notes = []
    for flag in reversed(parse(line)):  # backwards, as the user's flags come last and the last flag wins
        origin = next((origin for origin, flags in unclaimed.items() if flag in flags), None)
        if origin:
            unclaimed[origin].remove(flag)
        winner = winners.setdefault(family(flag), flag)
        notes.append(
            {
                "flag": " ".join(flag),
                "origin": origin or ("torch" if route else "convlab"),
                "overridden_by": " ".join(winner) if winner != flag else None,
                "malformed": malformation(flag),
            }
        )
    return notes[::-1]
