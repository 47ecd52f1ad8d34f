"""Which flags undo a culprit or usually speed a build up, and what else they change."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from convlab_lab.diagnose.differences import COMPILER, Change
from convlab_lab.toolchain import flags
from convlab_lab.toolchain.command_lines import PIC, is_for_linker, is_for_preprocessor, is_inert
from convlab_lab.toolchain.flags import Flag
from convlab_lab.toolchain.spec import Recipe

_NO_INTERPOSITION = ("-fno-semantic-interposition", "-fvisibility=hidden", "-ftls-model=initial-exec")
# For culprits that a build cannot do without, or that have no "no-" form. The mildest comes first.
COUNTER_FLAGS = {
    **dict.fromkeys(PIC, _NO_INTERPOSITION),
    "-shared": (*_NO_INTERPOSITION, "-Wl,-Bsymbolic"),
    "-mtune": ("-mtune=generic",),
    "-fcf-protection": ("-fcf-protection=none",),
    "-ftrivial-auto-var-init": ("-ftrivial-auto-var-init=uninitialized",),
    "-ffp-contract": ("-ffp-contract=fast",),
}
# For a compiler that is slower than another at the same flags. One that it does not know is passed over.
AGAINST_A_COMPILER = ("-O3", "-ftree-vectorize", "-funroll-loops", "-march=native", "-mcpu=native")
# A build needs these, or they are there to make it fast, or a usual flag undoes them.
_NEVER_REMOVED = re.compile(
    r"-f(PI[CE]|pi[ce]|openmp|lto|fast-math|visibility|wrapv|no-strict-overflow|profile-use|use-ld)|-m(arch|cpu|avx|fma|sse)"
)
_CAVEATS = {
    r"-Ofast|-f(fast-math|(unsafe-math-optimizations|(associative|reciprocal)-math|finite-math-only)"
    r"|no-(signed-zeros|trapping-math|rounding-math|float-store)|cx-limited-range|fp-model=fast)": (
        "can change floating-point results"
    ),
    r"-m(arch=.*|cpu=.*|fma|avx512.*)": (
        "can change the last digits of floating-point results, and the build may not run on other CPUs"
    ),
    r"-m(avx2?|s?sse.*|bmi2?)": "makes a build that may not run on older CPUs",
    r"-ffp-contract=(fast|on)|-fopenmp(-simd)?": "can change the last digits of floating-point results",
    r"-f(no-wrapv|no-trapv|strict-overflow)": "can change results if the code lets signed integers overflow",
    r"-fstrict-aliasing": "can change results if the code reads memory through a pointer of another type",
    r"-fno-math-errno": "can change results if the code reads errno after a math function",
    r"-fno-semantic-interposition|-Wl,-Bsymbolic.*": "stops LD_PRELOAD from replacing its inner calls",
    r"-fvisibility=hidden": "exports only the functions that are marked for it",
    r"-ftls-model=initial-exec": "can keep a library with much thread-local data from loading",
    r"-DNDEBUG|-U_FORTIFY_SOURCE|-U_GLIBCXX_(ASSERTIONS|DEBUG)|-fno-(sanitize|stack-).*|-fcf-protection=none"
    r"|-ftrivial-auto-var-init=uninitialized": "turns checks off",
    r"-[DU].*": "changes which code is compiled, and so can change results",
}
_ALSO_WHEN_LINKING = re.compile(r"-(pthread|f(no-)?(openmp|sanitize|lto|fast-math|profile-arcs))")


def is_required(change: Change, slow: Recipe) -> bool:
    """A shared library must stay one."""
    return "-shared" in slow[-1].flags and change.family in (*PIC, "-shared") and bool(change.slow)


def remedies(change: Change, slow: Recipe) -> list[Flag]:
    """Flags of which each may undo the change when it is appended to the slow build."""
    if change.family in (COMPILER, flags.PGO):
        return []
    if not is_required(change, slow):
        if change.fast:
            return [] if change.family == "-shared" else [change.fast[-1]]
        if opposite := flags.opposite(change.flag):
            return [opposite]
    return [(counter,) for counter in COUNTER_FLAGS.get(change.family, ())]


def when_compiling(added: Sequence[Flag]) -> list[str]:
    return flags.words([flag for flag in added if not is_for_linker(flag)])


def when_linking(added: Sequence[Flag], slow: Recipe) -> list[str]:
    optimises = any(word.startswith("-flto") for word in slow[-1].flags)
    return flags.words(
        [
            flag
            for flag in added
            if is_for_linker(flag)
            or _ALSO_WHEN_LINKING.match(flag[0])
            or (optimises and not is_for_preprocessor(flag))
        ]
    )


def appended(recipe: Recipe, added: Sequence[Flag]) -> Recipe:
    """As a build system appends flags: to every source of the target, and to the link where it needs them."""
    *compiles, link = recipe
    if not compiles:
        return (replace(link, flags=(*link.flags, *flags.words(added))),)
    return (
        *(replace(line, flags=(*line.flags, *when_compiling(added))) for line in compiles),
        replace(link, flags=(*link.flags, *when_linking(added, recipe))),
    )


def usual_flags(recipe: Recipe, is_x86: bool) -> list[Flag]:
    """The optimisation flags that the build lacks. None of them lets the compiler reorder arithmetic."""
    lacking = []
    for line in recipe[:-1]:
        counting = {flags.family(flag): flag[0] for flag in flags.parse(line.flags)}
        present = set(counting.values())
        wanted = {
            "-O3": "-Ofast" not in present,
            "-march=native" if is_x86 else "-mcpu=native": True,
            "-fno-wrapv": "-fwrapv" in present,
            "-fstrict-overflow": "-fno-strict-overflow" in present,
            "-fno-semantic-interposition": bool(present & set(PIC)),
            "-fno-math-errno": True,
            "-flto": len(recipe) > 2 and not any(word.startswith("-flto") for word in present),
        }
        lacking += [(flag,) for flag, applies in wanted.items() if applies and flag not in present]
    return list(dict.fromkeys(lacking))


def doubtful_flags(recipe: Recipe) -> list[Flag]:
    """The build's own instructions to the optimiser, which may do more harm than good."""
    every = (flag for line in recipe[:-1] for flag in flags.parse(line.flags) if not is_inert(flag))
    steering = (flag for flag in every if flag[0].startswith(("-f", "-m", "--param", "-pg")))
    return list(dict.fromkeys(flag for flag in steering if not _NEVER_REMOVED.match(flag[0])))


def without(recipe: Recipe, removed: Sequence[Flag]) -> Recipe:
    kept = ([flag for flag in flags.parse(line.flags) if flag not in removed] for line in recipe)
    return tuple(replace(line, flags=tuple(flags.words(own))) for line, own in zip(recipe, kept, strict=True))


def finds_a_library(change: Change) -> bool:
    return not change.slow and change.flag[0].startswith(("-L", "-Wl,-rpath"))


def caveats(advised: Iterable[Flag]) -> list[str]:
    """What the flags change besides speed."""
    found = []
    for flag in advised:
        if text := next((text for key, text in _CAVEATS.items() if re.fullmatch(key, "".join(flag))), None):
            found.append(f"{' '.join(flag)} {text}")
    return found
