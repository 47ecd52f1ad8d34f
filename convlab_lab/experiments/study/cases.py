"""A study's jobs, and what they do with its groups before and while timing."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from convlab_base.errors import UserError
from convlab_lab import reads
from convlab_lab.analysis.experiment import Jobs
from convlab_lab.analysis.run import Run
from convlab_lab.config.matrix import Matrix, crossed
from convlab_lab.config.types import enabled
from convlab_lab.diagnose import variants
from convlab_lab.experiments.study import environments
from convlab_lab.experiments.study.config import Study
from convlab_lab.experiments.study.planning import (
    EVERY_VARIANT,
    Planner,
    at_knobs,
    portable,
    subject,
    with_arguments,
)
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Case, Group, Search
from convlab_lab.measure.programs import files_under
from convlab_lab.measure.setting import Setting
from convlab_lab.measure.stopping import Stopping
from convlab_lab.measure.timed import TimedGroup
from convlab_lab.revision import revisions
from convlab_lab.toolchain.own_builds import COMPILER

LABELS = (
    variants.LABELS | {"cause": "cause at {}"} | dict.fromkeys(("cell", "variant", "build", "command"), "{}")
)


def _planner(name: str, study: Study, setting: Setting) -> Planner:
    shared, matrix = getattr(setting.config, "flags", None), Matrix()
    if study.sources or study.programs:
        matrix = study.over(shared.for_other_code() if shared else Matrix(compilers={"c++": COMPILER}))
    commits = {
        key: revisions.find(place.revision, f"studies.{name}.environments.{key}.revision")[1]
        for key, place in enabled(study.environments).items()
        if place.revision
    }
    threads = setting.thread_counts(study.threads or ["all" if study.commands else 1])
    return Planner(name, study, matrix, setting.config.seed, tuple(threads), commits)


def jobs(name: str, study: Study, setting: Setting) -> Jobs:
    planner = _planner(name, study, setting)
    first, *others = planner.groups()
    groups = [replace(first, plan=planner), *others]
    # A search needs builds that differ only in their lines, and which we compile ourselves.
    builds = {case.build for case in first.cases if case.build}
    has_own_system = any(program.folder for program in enabled(study.programs).values())
    if len(builds) < 2 or has_own_system or any([*study.environments.values(), *study.knobs.values()]):
        return {f"study-{name}": groups}
    return {f"study-{name}": groups, f"bisect-{name}": Search(groups, f"study-{name}")}


def _with_variants(groups: list[Group], planner: Planner, harness: Harness) -> list[Group]:
    """Asks the file for them."""
    study, knobs = planner.study, enabled(planner.study.knobs)
    check = portable(
        "study_file:check", axes=list(study.cells()[0]), has_builds=bool(study.sources), knobs=list(knobs)
    )
    taken = harness.ask_server(groups[0].cases[0].environment, check)
    used = {name for case in groups[0].cases for name in case.parameters.get("knobs", ())}.union(
        *taken.values()
    )
    if unused := [name for name in knobs if name not in used]:
        raise UserError(
            f"studies.{planner.name}.knobs.{unused[0]}: nothing uses it. Write {{{unused[0]}}} in the "
            "flags, or give a variant a parameter of that name."
        )

    def cases_for(case: Case) -> list[Case]:
        if case.id != EVERY_VARIANT:
            return [case]
        return [
            at_knobs(
                replace(case, id=case.id + name, setup=with_arguments(case.setup, name=name, knobs=values)),
                values,
            )
            for name, own in taken.items()
            for values in crossed({knob: knobs[knob] for knob in own})
        ]

    found = []
    for group in groups:
        cases = [each for case in group.cases for each in cases_for(case)]
        # Without a reference or a variant, the answer is that of the first build that works.
        data = with_arguments(
            group.data_of(group.cases[0]),
            artifacts=tuple(dict.fromkeys(case.artifact for case in cases if case.artifact)),
            timeout=harness.budget.call_seconds,
            knobs=crossed(knobs)[0],
        )
        found.append(replace(group, data=data, cases=tuple(replace(case, data=data) for case in cases)))
    return found


def _with_tests(group: Group, harness: Harness) -> list[Group]:
    found = []
    for test in harness.ask_server(group.cases[0].environment, portable("pytest_file:tests_of")):
        data, parameters = with_arguments(group.data, test=test), {"part": "cell", "cell": {"test": test}}
        cases = tuple(replace(case, data=data) for case in group.cases)
        found.append(replace(group, id=f"cell:{test}", data=data, cases=cases, parameters=parameters))
    return found


def _expanded(groups: list[Group], planner: Planner, harness: Harness) -> list[Group]:
    if planner.study.file:
        return _with_variants(groups, planner, harness)
    return _with_tests(groups[0], harness) if planner.study.pytest else groups


def complete(groups: list[Group], harness: Harness) -> list[Group]:
    planner: Planner = groups[0].plan
    harness.also_seen += [
        (file, reads.stamp(file)) for path in planner.study.inputs for file in files_under(path)
    ]
    expanded = partial(_expanded, planner=planner, harness=harness)
    groups = environments.in_each(groups, planner, harness, expanded) or expanded(groups)
    return [
        replace(
            group,
            label=group.id.partition(":")[2],
            baseline=group.cases[0].id,
            cases=tuple(replace(case, label=case.id.partition(":")[2]) for case in group.cases),
            plan=planner,
        )
        for group in groups
    ]


def _share_output(harness: Harness, group: Group) -> None:
    place = harness.ask_data(group, group.cases[0], subject("program_subjects:place_of"))
    for case in {repr(case.environment): case for case in group.cases}.values():
        harness.ask_data(group, case, subject("program_subjects:share", place=place))


def _with_one_answer(harness: Harness, group: Group) -> Group:
    study = group.plan.study
    if study.programs or study.commands:
        _share_output(harness, group)
    return environments.with_one_answer(harness, group) if study.file else group


def measure(harness: Harness, groups: list[Group], stopping: Stopping) -> list[TimedGroup]:
    harness.observe(groups)
    return [
        harness.measure(_with_one_answer(harness, group), stopping=stopping.fixed())[0] for group in groups
    ]


def align(harness: Harness, pair: Group) -> bool:
    """Gives two revisions of a cell the same inputs and answer, if their own inputs are of the same kind."""
    if not pair.plan.study.file:
        _with_one_answer(harness, pair)
        return True
    if any(case.environment.python for case in pair.cases):
        return environments.align_apart(harness, pair)
    earlier, later = (harness.ask_data_apart(pair, case, subject("sharing:outline")) for case in pair.cases)
    if earlier.is_settled or later.is_settled:
        return True
    if earlier.shapes != later.shapes:
        return False
    # Without a reference the earlier answer counts, so that a lone variant which has changed it is wrong.
    giver, taker = reversed(pair.cases) if later.has_reference or not earlier.has_answers else pair.cases
    (inputs, answers), (own, _) = (
        harness.ask_data_apart(pair, case, subject("sharing:offer")) for case in (giver, taker)
    )
    shared = {"inputs": None if inputs and inputs == own else harness.file_of(inputs)}
    shared["answers"] = harness.file_of(answers)
    for case in pair.cases:  # the giver too, so that the two heaps stay alike
        harness.ask_data(pair, case, subject("sharing:adopt", **shared))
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
