"""A study's groups: one for each cell of its axes, with its variants and builds at each thread count."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from convlab_lab.analysis.experiment import Jobs
from convlab_lab.analysis.run import Run
from convlab_lab.config.matrix import Matrix
from convlab_lab.diagnose import variants
from convlab_lab.experiments.study.config import Study
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Case, Group, Need, Sampling, Search, calls_in
from convlab_lab.measure.setting import Setting
from convlab_lab.measure.stopping import Stopping
from convlab_lab.measure.subject import Call
from convlab_lab.measure.timed import TimedGroup
from convlab_lab.measure.training import trained_on
from convlab_lab.toolchain.own_builds import COMPILER
from convlab_lab.toolchain.spec import Build

LABELS = variants.LABELS | {"cell": "{}", "cause": "cause at {}", "variant": "{}", "build": "{}"}
EVERY_VARIANT = "variant:"  # stands for the file's variants, whose names are known only once it has run

subject, portable = calls_in(__package__), calls_in("convlab_lab.portable")


def _builds(name: str, study: Study, setting: Setting) -> dict[str, Build]:
    if not study.sources:
        return {}
    shared = getattr(setting.config, "flags", None)
    matrix = study.over(shared.for_other_code() if shared else Matrix(compilers={"c++": COMPILER}))
    return {
        label: Build(f"{name}: {label}", "library", *line, study.sources, study.include)
        for label, line in matrix.lines().items()
    }


def _with(call: Call, **arguments: Any) -> Call:
    return replace(call, arguments={**call.arguments, **arguments})


def jobs(name: str, study: Study, setting: Setting) -> Jobs:
    options = {"seed": setting.config.seed, "in_place": study.in_place, "tolerance": study.tolerance}
    data = {
        ", ".join(f"{axis}={value}" for axis, value in cell.items()) or "no axes": subject(
            "cell:make", file=study.file, values=cell, **options
        )
        for cell in study.cells()
    }
    cases = [Case(EVERY_VARIANT, subject("subjects:variant"), sources=(study.file,))]
    for label, build in _builds(name, study, setting).items():
        case = Case(
            f"build:{label}", subject("subjects:built"), build=build, sources=(*study.sources, study.file)
        )
        cases.append(trained_on([_with(call, is_checked=False) for call in data.values()], case))
    # The user asked for each of them, so none is skipped for time.
    counts = setting.thread_counts(study.threads)
    environment = Environment(preloads=(portable("study_file:load", file=study.file),))
    every = tuple(
        replace(
            case, threads=count, environment=environment, sampling=Sampling(watches=True), need=Need.REPORT
        )
        for count in counts
        for case in cases
    )
    groups = [
        Group(
            name,
            f"cell:{label}",
            EVERY_VARIANT,
            call,
            every,
            parameters={"part": "cell", "cell": call.arguments["values"]},
        )
        for label, call in data.items()
    ]
    if len(cases) <= 2:
        return {f"study-{name}": groups}
    return {f"study-{name}": groups, f"bisect-{name}": Search(groups, f"study-{name}")}


def complete(groups: list[Group], harness: Harness) -> list[Group]:
    """Asks the file for its variants."""
    given, planned = groups[0].data.arguments, groups[0].cases
    has_builds = any(case.build for case in planned)
    harness.prepare(groups)
    check = portable("study_file:check", axes=list(given["values"]), has_builds=has_builds)
    names = harness.ask_server(planned[0].environment, check)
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


def measure(harness: Harness, groups: list[Group], stopping: Stopping) -> list[TimedGroup]:
    return harness.measure(*groups, stopping=stopping.fixed())


def align(harness: Harness, pair: Group) -> bool:
    """Gives two revisions of a cell the same inputs and answer, if their own inputs are of the same kind."""
    earlier, later = (harness.ask_data(pair, case, subject("sharing:outline")) for case in pair.cases)
    if earlier.is_settled or later.is_settled:
        return True
    if earlier.shapes != later.shapes:
        return False
    # Without a reference the earlier answer counts, so that a lone variant which has changed it is wrong.
    giver, taker = reversed(pair.cases) if later.has_reference or not earlier.has_answers else pair.cases
    inputs, answers = harness.ask_data(pair, giver, subject("sharing:offer"))
    harness.ask_data(pair, taker, subject("sharing:adopt", inputs=inputs, answers=answers))
    return True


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
