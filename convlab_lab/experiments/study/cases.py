"""A study's groups: one for each cell of its axes, with its variants and builds at each thread count."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

from convlab_lab.analysis.experiment import Jobs
from convlab_lab.analysis.run import Run
from convlab_lab.config.types import enabled
from convlab_lab.diagnose import variants
from convlab_lab.experiments.study.config import Study
from convlab_lab.imports import users_code
from convlab_lab.measure.model import Case, Group, Search, calls_in
from convlab_lab.measure.setting import Setting
from convlab_lab.measure.subject import Call
from convlab_lab.measure.training import trained_on
from convlab_lab.toolchain.own_builds import COMPILER
from convlab_lab.toolchain.spec import Build

if TYPE_CHECKING:
    from convlab_lab.measure.harness import Harness

LABELS = variants.LABELS | {"cell": "{}", "cause": "cause at {}", "variant": "{}", "build": "{}"}
EVERY_VARIANT = "variant:"  # stands for the file's variants, whose names are known only once it has run

subject = calls_in(__package__)
_distributions = cache(metadata.packages_distributions)


def _version(package: str) -> str:
    return " ".join(map(metadata.version, _distributions().get(package, ())))


def _builds(name: str, study: Study, setting: Setting) -> dict[str, Build]:
    if not study.sources:
        return {}
    matrix = getattr(setting.config, "flags", None)
    compilers = enabled(study.compilers or (matrix.compilers if matrix else {"c++": COMPILER}))
    sets = enabled(study.sets or {}) if study.sets or not matrix else matrix.sets_for_other_code()
    return {
        f"{compiler} | {flag_set}": Build(
            f"{name}: {compiler} | {flag_set}",
            "library",
            program,
            flags,
            study.sources,
            study.include,
            c_as_c=True,
        )
        for compiler, program in compilers.items()
        for flag_set, flags in sets.items()
    }


def _with(call: Call, **arguments: Any) -> Call:
    return replace(call, arguments={**call.arguments, **arguments})


def jobs(name: str, study: Study, setting: Setting) -> Jobs:
    code = users_code(study.file, setting.relocate)
    files = (study.file, *(path for path in code.files if path != study.file))
    options = {"seed": setting.config.seed, "in_place": study.in_place, "tolerance": study.tolerance}
    data = {
        ", ".join(f"{axis}={value}" for axis, value in cell.items()) or "no axes": subject(
            "subjects:make", file=study.file, roots=code.roots, values=cell, **options
        )
        for cell in study.cells()
    }
    cases = [Case(EVERY_VARIANT, subject("subjects:variant"), sources=files)]
    for label, build in _builds(name, study, setting).items():
        case = Case(
            f"build:{label}", subject("subjects:built"), build=build, sources=(*study.sources, *files)
        )
        cases.append(trained_on([_with(call, is_checked=False) for call in data.values()], case))
    # The user asked for each of them, so none is skipped for time.
    counts = setting.thread_counts(study.threads)
    every = tuple(replace(case, threads=count, essential=True) for count in counts for case in cases)
    packages = {package: _version(package) for package in sorted(code.packages)}
    groups = [
        Group(
            name,
            f"cell:{label}",
            EVERY_VARIANT,
            call,
            every,
            stops_early=False,
            packages=packages,
            parameters={"part": "cell", "cell": call.arguments["values"]},
        )
        for label, call in data.items()
    ]
    if len(cases) <= 2:
        return {f"study-{name}": groups}
    return {f"study-{name}": groups, f"bisect-{name}": Search(groups, f"study-{name}")}


def complete(groups: list[Group], harness: "Harness") -> list[Group]:
    """Asks the file for its variants."""
    given, planned = groups[0].data.arguments, groups[0].cases
    has_builds = any(case.build for case in planned)
    names = harness.summary_of(
        subject(
            "study_file:check",
            file=given["file"],
            roots=given["roots"],
            axes=list(given["values"]),
            has_builds=has_builds,
        )
    )
    cases: list[Case] = []
    for case in planned:
        if case.id == EVERY_VARIANT:
            cases += [
                replace(case, id=case.id + name, label=name, setup=_with(case.setup, name=name))
                for name in names
            ]
        else:
            cases.append(case)
    # Without a reference or a variant, the answer is that of the first build that works.
    artifacts = tuple(dict.fromkeys(case.artifact for case in cases if case.artifact))
    extras = {"artifacts": artifacts, "timeout": harness.budget.call_seconds}
    return [
        replace(g, cases=tuple(cases), baseline=cases[0].id, data=_with(g.data, **extras)) for g in groups
    ]


def widest_gap(groups: list[Group], open_run: Callable[[], Run]) -> Group:
    """The fastest and the slowest build of the cell where they are surely furthest apart."""
    run, widest = open_run(), 0.0
    chosen, ends = groups[0], [case for case in groups[0].cases if case.build][:2]
    for group in groups:
        timed = run.group(group.experiment, group.id)
        for threads in timed.thread_counts:
            ranked = [case for case in timed.ranked(threads) if case.id.startswith("build:")]
            if len(ranked) > 1 and (gap := ranked[-1].over(ranked[0]).low) > widest:
                planned = {(case.id, case.threads): case for case in group.cases}
                chosen, widest, ends = group, gap, [planned[c.id, threads] for c in (ranked[0], ranked[-1])]
    fast, slow = ends
    return replace(
        chosen,
        id=f"cause:{chosen.label}",
        label=LABELS["cause"].format(chosen.label),
        baseline=variants.SLOW,
        cases=(replace(fast, id=variants.FAST), replace(slow, id=variants.SLOW)),
        parameters={"part": "cause", "at": chosen.label, "fast": fast.label, "slow": slow.label},
    )
