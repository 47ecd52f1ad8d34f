"""A study's cases in each of its environments, and the check that all of those give one answer."""

import os
import pickle
import subprocess
from collections.abc import Callable, Mapping
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

from convlab_base.errors import UserError
from convlab_lab import reads
from convlab_lab.config.types import enabled
from convlab_lab.experiments.study.config import Place
from convlab_lab.experiments.study.planning import TEST, Planner, portable, subject, with_arguments
from convlab_lab.files import scratch_folder
from convlab_lab.machine.host import describe
from convlab_lab.measure.handed_over import error_of
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Case, Group
from convlab_lab.measure.subject import Call, CaseFailed, CaseWrong
from convlab_lab.revision import revisions
from convlab_lab.revision.copies import Copy
from convlab_lab.revision.working_tree import WorkingTree, check_own_code
from convlab_lab.toolchain.builder import Builder

Expand = Callable[[list[Group]], list[Group]]  # puts a file's variants or tests in place of their stand-in
_FOR_ANOTHER_INTERPRETER = {
    subject("cell:make").function: portable("other_interpreter:make").function,
    subject("subjects:variant").function: portable("other_interpreter:timed").function,
    subject("subjects:built").function: portable("other_interpreter:timed").function,
}


def _for_interpreter(call: Call) -> Call:
    return replace(call, function=_FOR_ANOTHER_INTERPRETER.get(call.function, call.function))


def _check_version(python: Path, key: str) -> None:
    asked = [str(python), "-c", "import sys; print(sys.implementation.name, *sys.version_info[:2])"]
    said = subprocess.run(asked, capture_output=True, text=True, timeout=60).stdout.split()
    if said[:1] != ["cpython"] or tuple(map(int, said[1:])) < (3, 9):
        raise UserError(f"{key}.python: {python} is not CPython 3.9 or later.")


def _placed(group: Group, name: str, place: Place) -> Group:
    """A command finds the environment's interpreter first on its PATH, and we start it from our own."""
    cases = []
    for case in group.cases:
        environment, setup, data = case.environment, case.setup, group.data_of(case)
        variables = dict(place.variables)
        if place.python:
            search = {**os.environ, **environment.variables, **variables}.get("PATH", os.defpath)
            variables["PATH"] = f"{place.python.parent}{os.pathsep}{search}"
        if run := setup.arguments.get("run"):
            setup = with_arguments(setup, run=replace(run, variables=variables))
        else:
            environment = replace(
                environment, python=place.python, variables={**environment.variables, **variables}
            )
            setup, data = map(_for_interpreter, (setup, data)) if place.python else (setup, data)
        facts = {**place.variables, **({"revision": place.revision} if place.revision else {})}
        facts |= {"interpreter": str(place.python)} if run and place.python else {}
        parameters = {**case.parameters, "environment": name, "environment_facts": facts}
        cases.append(replace(case, environment=environment, setup=setup, data=data, parameters=parameters))
    return replace(group, cases=tuple(cases))


def in_each(groups: list[Group], planner: Planner, harness: Harness, expanded: Expand) -> list[Group]:
    """One group of each id, which has its cases of every environment."""
    merged: dict[str, Group] = {}
    for name, place in enabled(planner.study.environments).items():
        key, own, copy = f"studies.{planner.name}.environments.{name}", groups, None
        if place.python:
            _check_version(place.python, key)
        if place.revision:
            own, copy = _at_revision(harness, planner, place, planner.commits[name], key)
        own = expanded([_placed(group, name, place) for group in own])
        environment = own[0].cases[0].environment
        facts = (
            harness.ask_server(environment, portable("other_interpreter:facts"))
            if environment.preloads
            else {}
        )
        if copy:
            harness.observe(own)
            _vouch_for(copy, harness, bool(place.setup or planner.study.setup))
        for group in own:
            first = merged.get(group.id, replace(group, cases=()))
            merged[group.id] = replace(
                first, cases=(*first.cases, *(_named(c, name, facts) for c in group.cases))
            )
    return list(merged.values())


def _named(case: Case, name: str, facts: dict[str, str]) -> Case:
    parameters = {**case.parameters, "environment_facts": facts | case.parameters["environment_facts"]}
    if "series" in parameters:
        parameters["series"] += f", {name}"
    id = f"variant:{name}" if case.id == TEST else f"{case.id}, {name}"
    return replace(case, id=id, parameters=parameters)


def _at_revision(
    harness: Harness, planner: Planner, place: Place, commit: str, key: str
) -> tuple[list[Group], Copy]:
    """Copies the revision, runs its `setup`, and plans and builds the study there."""
    scratch, limit = (
        Path(harness.stack.enter_context(scratch_folder())).resolve(),
        harness.budget.compile_seconds,
    )
    copy = Copy(WorkingTree(revisions.find(commit, key)[0]), scratch)
    revisions.check_out(copy.tree.root, commit, copy.root)
    copy.supply(copy.tree.extras(is_for_today=False))
    own = planner.study.file or planner.study.pytest
    if own and not copy.place_of(own).exists():  # a new study can still time the code that it imports
        copy.add([own])
    copy.prepare(filter(None, [place.setup or planner.study.setup]), commit, limit, str(place.revision))
    study = copy.relocated(planner.study.model_copy(update={"environments": {}}))
    with chdir(copy.here):
        if not (groups := study and replace(planner, study=study).groups()):
            raise UserError(f"{key}: the revision {place.revision} lacks the study's sources.")
        builds = {case.build for group in groups for case in group.cases if case.build}
        built = Builder(describe(build.compiler for build in builds), limit)(builds)

    def in_copy(case: Case) -> Case:
        case = case.built(*built[case.build]) if case.build else case
        return replace(case, environment=copy.environment(case.environment))

    return [replace(group, cases=tuple(map(in_copy, group.cases))) for group in groups], copy


def _vouch_for(copy: Copy, harness: Harness, has_setup: bool) -> None:
    """The commit stands for its files. Those that today's tree lent it are the job's reads."""
    seen = [(path, stamp) for path, stamp in harness.seen(copy.here) if stamp]
    read = {path.resolve() for path, _ in seen if path.is_file()}
    check_own_code(read, copy.tree, copy.root, copy.home, has_setup)
    lent = [path for path in copy.tree.extras(is_for_today=False) if copy.place_of(path).resolve() in read]
    harness.also_seen += [
        *((p, stamp) for p, stamp in seen if not p.is_relative_to(copy.home)),
        *((p, reads.stamp(p)) for p in lent),
    ]


def _answers_of(harness: Harness, group: Group, cases: list[Case]) -> tuple[str, list[bytes]]:
    candidates = [
        (c.setup.arguments.get("name"), c.artifact, c.setup.arguments.get("knobs", {})) for c in cases
    ]
    asked = portable("other_interpreter:answers", candidates=candidates, timeout=harness.budget.call_seconds)
    return harness.ask_data_apart(group, cases[0], asked)  # type: ignore[no-any-return]


def _hand_over(harness: Harness, group: Group, case: Case, answers: list[bytes]) -> None:
    if case.environment.python:
        file = harness.file_of(pickle.dumps(answers))
        harness.ask_data(group, case, portable("other_interpreter:adopt", answers=file))


def align_apart(harness: Harness, pair: Group) -> bool:
    """Under another interpreter, two revisions are alike only if their seeded inputs are equal."""
    (before, answers), (after, later) = (_answers_of(harness, pair, [case]) for case in pair.cases)
    for case in pair.cases:
        _hand_over(harness, pair, case, answers or later)
    return before == after


def with_one_answer(harness: Harness, group: Group) -> Group:
    """Environments that have the same inputs are held to the answer of the first of them."""
    members: dict[str, list[Case]] = {}
    for case in group.cases:
        if not case.refusal and "environment" in case.parameters:
            members.setdefault(case.parameters["environment"], []).append(case)
    leaders: dict[str, tuple[str, list[bytes]]] = {}
    changes: dict[str, Mapping[str, Any]] = {}
    for name, cases in members.items():
        inputs, answers = _answers_of(harness, group, cases)
        _hand_over(harness, group, cases[0], answers)
        leader, right = leaders.setdefault(inputs, (name, answers)) if answers else (name, [])
        if leader != name and (
            difference := _difference(answers, right, group.data_of(cases[0]).arguments["tolerance"])
        ):
            changes[name] = {
                "refusal": ("wrong", f"its answer is not that of the environment {leader}: {difference}")
            }
        elif leader == name and len(leaders) > 1:
            changes[name] = {
                "warning": "Its inputs differ from those of the first environment, so its result was not "
                "compared with that environment's"
            }

    def changed(case: Case) -> Case:
        change = dict(changes.get(case.parameters.get("environment", ""), {}))
        return replace(
            case,
            refusal=case.refusal or change.pop("refusal", None),
            parameters={**case.parameters, **change},
        )

    return replace(group, cases=tuple(map(changed, group.cases)))


def _difference(answers: list[bytes], right: list[bytes], tolerance: float | None) -> str:
    try:
        error, limit = error_of(answers, right, tolerance)
    except (CaseWrong, CaseFailed) as reason:
        return str(reason)
    return f"the error is {error:.2g}, and the tolerance is {limit:.2g}" if error > limit else ""
