"""The claims of the flags puzzle, judged from the matrix, and its answer, from the bisection."""

from contextlib import suppress
from typing import Any

from convlab_lab import stats, units
from convlab_lab.analysis import trust
from convlab_lab.analysis.checks import Check, is_equal, is_gap, is_slower, judged
from convlab_lab.analysis.claims import (
    REPRODUCED,
    Answer,
    Claim,
    Judgement,
    change,
    gap,
    within,
)
from convlab_lab.analysis.experiment import Numbers
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase
from convlab_lab.config.loading import Findings
from convlab_lab.convolution.names import shapes
from convlab_lab.diagnose.variants import FAST, SLOW, fixed_by, with_cause
from convlab_lab.experiments.flags import names
from convlab_lab.experiments.flags.cases import CAUSE, CAUSE_JOB, MATRIX, POST, SETUPTOOLS, WITHOUT_PRAGMA
from convlab_lab.experiments.flags.config import (
    DIRECT,
    DIRECT_O1,
    EXTENSION,
    EXTENSION_NO_O,
    EXTENSION_O1,
    MORE_FLAGS,
    FlagsSection,
    build_id,
)
from convlab_lab.experiments.flags.matrix import cells
from convlab_lab.experiments.limits.shares import peak_notes
from convlab_lab.stats import GAP, Interval

INSIDE = "inside_seconds"
REPORTED = 16 / 5
WITH_AND_WITHOUT_WRAPPING = {
    "the kernel of a real CppExtension": (SETUPTOOLS, "route:setuptools-no-wrapv"),
    "GCC's build with setuptools' flags": tuple(
        build_id("gcc", name, "rows-int-plain") for name in ("python", "python-no-wrapv")
    ),
}


def _build(run: Run, id: str) -> TimedCase:
    return run.group("flags", MATRIX).case(id)


def _over_direct(run: Run, id: str, name: str) -> Judgement:
    ratio = _build(run, id).over(_build(run, POST[DIRECT]), INSIDE)
    return judged(
        f"Timed inside C++, {name} takes {ratio} as long as the direct build.",
        is_gap(f"{name} over the direct build", ratio),
    )


def _extra_ignored(run: Run) -> Judgement:
    with_o1, without = (
        _build(run, POST[name]).over(_build(run, POST[EXTENSION]), INSIDE)
        for name in (EXTENSION_O1, EXTENSION_NO_O)
    )
    measured = (
        f"With -O1, the extension build takes {with_o1} as long as with -O3. With neither flag, it takes "
        f"{without} as long."
    )
    return judged(
        measured, is_equal("with -O1 over with -O3", with_o1), is_equal("with neither over with -O3", without)
    )


def _pragma(run: Run) -> Judgement:
    without, with_o1 = _build(run, WITHOUT_PRAGMA[DIRECT]), _build(run, WITHOUT_PRAGMA[DIRECT_O1])
    loss, recovery = without.over(_build(run, POST[DIRECT]), INSIDE), without.over(with_o1, INSIDE)
    measured = (
        f"Without the pragma, the direct build takes {loss} as long, and -O1 then makes it {recovery} as "
        "fast."
    )
    return judged(
        measured,
        is_gap("without the pragma over with it", loss),
        is_gap("without -O1 over with it", recovery),
    )


def _call_cost(run: Run) -> Judgement:
    case = _build(run, SETUPTOOLS)
    cost = stats.difference(case.series(), case.series(INSIDE)).of(case)
    least, most = 1e-3 / GAP, 2e-3 * GAP
    needed = f"{units.duration(least)} to {units.duration(most)}"
    return judged(
        f"A call spends {cost.duration_with_ends} outside C++.",
        Check("a call's time outside C++", cost, needed, within(cost, least, most), is_time=True),
    )


CLAIMS = [
    Claim(
        "flags-gap",
        "The kernel takes 16 ms when it is built as an extension, and 5 ms when g++ builds it directly.",
        "Is the extension build at least 1.5× slower than the direct build?",
        lambda run: _over_direct(run, POST[EXTENSION], "the extension build"),
    ),
    Claim(
        "flags-extra-ignored",
        "The extension takes 16 ms whether it is given -O3, -O1 or neither.",
        "With -O1, and with neither, is the extension build within 15% of its time with -O3?",
        _extra_ignored,
    ),
    Claim(
        "flags-pragma",
        "Without the source's O3 pragma the direct build takes 35 ms, and -O1 brings that down to 6 or 7 ms.",
        "Does dropping the pragma cost at least 1.5×, and does -O1 then gain at least 1.5×?",
        _pragma,
    ),
    Claim(
        "flags-more-flags",
        "More optimisation flags, such as -funroll-loops, do not close the gap.",
        "With those flags added, is the extension still at least 1.5× slower than the direct build?",
        lambda run: _over_direct(run, POST[MORE_FLAGS], "the extension build with those flags"),
    ),
    Claim(
        "flags-call-cost",
        "Calling the extension from Python costs 1 to 2 ms.",
        "Is the time that a call of a real extension spends outside C++ within 1.5× of that range?",
        _call_cost,
    ),
]


NEEDED_BUILDS = {
    "flags-gap": (POST[EXTENSION], POST[DIRECT]),
    "flags-extra-ignored": (POST[EXTENSION], POST[EXTENSION_O1], POST[EXTENSION_NO_O]),
    "flags-pragma": (POST[DIRECT], *WITHOUT_PRAGMA.values()),
    "flags-more-flags": (POST[MORE_FLAGS], POST[DIRECT]),
}


def claims_left_out(section: FlagsSection) -> Findings:
    built = {cell.id for cell in cells(section, ())}
    lost = [claim for claim, needed in NEEDED_BUILDS.items() if not built.issuperset(needed)]
    text = (
        f'lacks the builds behind {", ".join(lost)}, which will read "not measured". A list replaces the '
        "default one. To add builds and keep these, list yours under flags.also."
    )
    return [(("flags", "include"), text)] if lost else []


def bisection(run: Run) -> dict[str, Any]:
    if CAUSE_JOB not in run.jobs:
        raise NotMeasured("the run did not search for the cause, which needs flags.bisect in the config")
    return dict(run.jobs[CAUSE_JOB]["bisection"])


def searched(run: Run, id: str) -> TimedCase:
    bisection(run)
    return run.group("flags", CAUSE).case(id)


def cause(run: Run) -> str:
    if not bisection(run)["causes"]:
        raise NotMeasured("no flag explained a gap")
    return ", and also ".join(names.changes(run))


def _fix(run: Run) -> dict[str, Any]:
    if not (fix := bisection(run)["fix"]):
        raise NotMeasured("no fix was found")
    return dict(fix)


def fixed(run: Run) -> TimedCase:
    return searched(run, fixed_by(_fix(run)))


def cause_alone(run: Run, index: int = 0) -> TimedCase:
    cause(run)
    return searched(run, with_cause(index))


def gaps_by_source(run: Run) -> dict[str, Interval]:
    """The post's extension build over its direct build, for each way of writing the kernel."""
    gaps = {}
    for case in run.group("flags", MATRIX).listed():
        source = case.parameters.get("source", "")
        if case.ok and case.id == build_id("gcc", EXTENSION, source):
            with suppress(NotMeasured):
                name = ", ".join(names.source_parts(source))
                gaps[name] = case.over(_build(run, build_id("gcc", DIRECT, source)))
    return gaps


def _other_sources(run: Run) -> list[str]:
    gaps = gaps_by_source(run)
    present = [name for name, ratio in gaps.items() if gap(ratio) == REPRODUCED]
    text = (
        f"The extension build is clearly slower for {len(present)} of {len(gaps)} ways of writing the "
        f"kernel: {'; '.join(present) or 'none'}. A table below has them all."
    )
    return [text] if len(gaps) > 1 else []


def _wrapping(run: Run, case: TimedCase) -> str:
    """What the build's own line shows of the flags that make signed integers wrap."""
    job = run.jobs[case.job]
    python = f"Under this Python ({job['host']['versions']['python']}), setuptools passes"
    line = job["builds"].get(case.variant, {}).get("flags", ())
    passed = {flag["flag"] for flag in line if flag["origin"] != "user"}
    if "-fwrapv" in passed:
        return f"{python} -fwrapv."
    if "-fno-strict-overflow" in passed:
        return f"{python} -fno-strict-overflow, which implies -fwrapv."
    return f"{python} neither -fwrapv nor -fno-strict-overflow."


def _this_python(run: Run) -> list[str]:
    """The post's flags are those of its own Python, so these builds ask the same of the one that ran."""
    for what, ids in WITH_AND_WITHOUT_WRAPPING.items():
        with suppress(NotMeasured):
            before, after = (_build(run, id) for id in ids)
            gain = before.over(after, INSIDE)  # one of them may be built without its binding
            return [f"{_wrapping(run, before)} With -fno-wrapv added, {what} runs {gain} as fast."]
    return []


def _stops_vectorising(run: Run, case: TimedCase) -> bool:
    builds = run.jobs[CAUSE_JOB]["builds"]
    fast, slowed = (builds.get(c.variant, {}).get("vector_bits") for c in (searched(run, FAST), case))
    return bool(fast) and slowed == 0


def _explain(run: Run, result: Answer) -> None:
    found, fast, slow, first = bisection(run), searched(run, FAST), searched(run, SLOW), cause_alone(run)
    effect = " It stops the compiler from vectorising the loops." if _stops_vectorising(run, first) else ""
    alone = f"which alone costs {first.over(fast).factor}" if len(found["causes"]) == 1 else "each on its own"
    result.headline += f" The cause is {cause(run)}, {alone}.{effect}"
    for index, difference in enumerate(names.changes(run)):
        result.causes.append(
            f"With {difference} as its only change, the {fast.name} goes from "
            f"{change(fast, cause_alone(run, index))}. A search of "
            f"{units.plural(len(found['steps']), 'step')} found it. This explains the gap in our kernel. The "
            "post gave no source code, so its cause may have been different."
        )
    if fix := found["fix"]:
        line = (
            f"extra_compile_args=[..., {', '.join(map(repr, fix['append']))}]"
            if "append" in fix
            else "; ".join(fix["edits"])
        )
        sentence = f"The {slow.name} goes from {change(slow, fixed(run))}."
        sentence += " The dots stand for your extension's other flags." * ("append" in fix)
        trust.advise(result, "flags", [(line, sentence, slow.over(fixed(run)))])
        result.notes += peak_notes(run, fixed(run)) if result.fixes else []


def answer(run: Run) -> Answer:
    fast, slow = searched(run, FAST), searched(run, SLOW)
    ratio, is_the_posts = slow.over(fast), names.ends(run) == names.POSTS_ENDS
    result = Answer(
        f"{is_slower(ratio, REPORTED if is_the_posts else 1)} The {slow.name} takes {ratio} as long as the "
        f"{fast.name}{f' (the post: {REPORTED:.2g}×)' * is_the_posts}.",
        timed=f"This run times convolution kernels of our own ({shapes(fast.parameters)}) under each "
        "compiler and flag set. The direct build has the flags of the post's g++ command, and the extension "
        "build has those that setuptools passed in the post.",
    )
    if reason := trust.doubt(ratio):
        result.headline = trust.no_answer("flags", reason)
    elif bisection(run)["causes"]:
        _explain(run, result)
    elif gap(ratio) == REPRODUCED:
        result.headline += " No flag explained that on its own."
    if run.host["architecture"] != "x86_64":
        result.timed += (
            " The post's x86 flags are left out, because Arm needs no flags for its vector and multiply-add "
            "instructions."
        )
    with suppress(NotMeasured):
        result.notes += _other_sources(run)
    result.notes += _this_python(run)
    return result


NUMBERS: Numbers = {
    "gap": lambda run: searched(run, SLOW).over(searched(run, FAST)),
    "fast/time": lambda run: searched(run, FAST),
    "slow/time": lambda run: searched(run, SLOW),
    "cause/flag": cause,
    "cause/slowdown": lambda run: cause_alone(run).over(searched(run, FAST)),
    "fix/flag": lambda run: " ".join(_fix(run).get("append") or _fix(run)["edits"]),
    "fix/time": fixed,
    "fix/speedup": lambda run: searched(run, SLOW).over(fixed(run)),
    "builds": lambda run: str(len(run.group("flags", MATRIX).ranked())),
    "shapes": lambda run: shapes(run.group("flags", MATRIX).parameters),
}
