"""What readers call the builds and groups of the flags experiment."""

from convlab_lab.analysis.run import Run, TimedCase, TimedGroup
from convlab_lab.convolution.names import shapes, workload_name
from convlab_lab.diagnose.variants import APPENDED, FAST, REVERTED, SLOW
from convlab_lab.experiments.flags import config
from convlab_lab.experiments.flags.cases import CAUSE, CAUSE_JOB

COMPILERS = {"gcc": "GCC", "clang": "Clang"}
POST_SETS = {
    config.DIRECT: "the post's direct flags",
    config.DIRECT_O1: "the post's direct flags + -O1",
    config.EXTENSION: "the post's extension flags",
    config.EXTENSION_O1: "the post's extension flags, -O1 for -O3",
    config.EXTENSION_NO_O: "the post's extension flags, without -O3",
    config.MORE_FLAGS: "the post's extension flags + more options",
}
# The shipped sets, whose flags say more than their names. A name that a user chose stays.
SPELLED_OUT = ("no-O", "O1", "O2", "O3", "avx2", "native", "fast-math", "python", "python-no-wrapv")
LONGEST_SPELLING = 48
POSTS_ENDS = ("direct build", "extension build")
SOURCE_PARTS = {
    "rows": "row loops",
    "pixels": "pixel loops",
    "avx": "AVX code",
    "int": "int indices",
    "u32": "uint32 indices",
    "i64": "int64 indices",
    "pragmas": "all pragmas",
    "noO3": "no O3 pragma",
    "plain": "no pragmas",
}
ROUTES = {
    "setuptools": "setuptools extension",
    "setuptools-no-wrapv": "setuptools extension + -fno-wrapv",
    "jit": "cpp_extension.load",
}


def set_name(run: Run, name: str) -> str:
    flags = (run.config.get("flags") or {}).get("sets", {}).get(name)
    if name in SPELLED_OUT and flags is not None and len(spelled := " ".join(flags)) <= LONGEST_SPELLING:
        return spelled.replace("setuptools ", "setuptools' flags + ") or "no flags"
    return POST_SETS.get(name, name)


def source_parts(source: str) -> list[str]:
    return [SOURCE_PARTS[part] for part in source.split("-")] if source in config.STUDY_SOURCES else [source]


def compiler_name(name: str) -> str:
    return COMPILERS.get(name, name)


def route_name(name: str) -> str:
    return ROUTES.get(name, f"extension {name}")


def changes(run: Run) -> list[str]:
    """What the bisection found."""
    causes = run.jobs.get(CAUSE_JOB, {}).get("bisection", {}).get("causes", ())
    return [" together with ".join(change["change"] for change in cause) for cause in causes]


def ends(run: Run) -> tuple[str, str]:
    """What to call the fast and the slow build of the bisection."""
    cells = (run.config.get("flags") or {}).get("bisect") or {}
    sets = [cell["set"] for cell in cells.values()]
    is_the_posts = sets == [config.DIRECT, config.EXTENSION]
    return POSTS_ENDS if is_the_posts else ("fast build", "slow build")


def _in_bisection(run: Run, id: str) -> str | None:
    (fast, slow), found = ends(run), changes(run)
    fix = run.jobs.get(CAUSE_JOB, {}).get("bisection", {}).get("fix") or {}
    names = {
        FAST: fast,
        SLOW: slow,
        APPENDED: f"{slow} + {' '.join(fix.get('append', ['the fix']))}",
        REVERTED: f"{slow} with the cause undone",
    }
    return (names | {f"with-cause:{n}": f"{fast} + {change}" for n, change in enumerate(found, 1)}).get(id)


def case_name(run: Run, case: TimedCase) -> str | None:
    given = case.parameters
    if case.group_id == CAUSE:
        return _in_bisection(run, case.id)
    source = ", ".join(source_parts(given["source"]))
    if "route" in given:
        return f"{route_name(given['route'])}; {source}"
    return f"{compiler_name(given['compiler'])}, {set_name(run, given['set'])}; {source}"


def group_name(group: TimedGroup) -> str:
    kind = "the search for the cause" if group.id == CAUSE else "the builds"
    return workload_name(group.parameters) or f"{kind} ({shapes(group.parameters)})"
