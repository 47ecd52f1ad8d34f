"""A study's groups in one environment: one for each cell or program, with all its variants."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from convlab_lab.config.matrix import Matrix, crossed
from convlab_lab.config.types import enabled
from convlab_lab.experiments.study.config import Program, Study
from convlab_lab.experiments.study.placeholders import Values, described, filled, filled_flags, names_in
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.model import USERS_CALL, Case, Group, Need, Sampling, calls_in
from convlab_lab.measure.programs import Run
from convlab_lab.measure.subject import Call
from convlab_lab.measure.training import trained_on
from convlab_lab.toolchain.spec import Build

# These stand for a file's variants and tests, whose names are known only once it has run.
EVERY_VARIANT, EVERY_TEST = "variant:", "cell:"
TEST = "variant:test"
OF_A_RUN = Sampling(warming="unneeded")

subject, portable = calls_in(__package__), calls_in("convlab_lab.portable")


def with_arguments(call: Call, **arguments: Any) -> Call:
    return replace(call, arguments={**call.arguments, **arguments})


def at_knobs(case: Case, knobs: Mapping[str, Any]) -> Case:
    if not knobs:
        return case
    id, parameters = (
        ", ".join([case.id, *described(knobs)]),
        {"knobs": knobs, "series": case.id.partition(":")[2]},
    )
    return replace(case, id=id, parameters={**case.parameters, **parameters})


@dataclass(frozen=True)
class Planner:
    name: str
    study: Study
    matrix: Matrix
    seed: int
    threads: tuple[int, ...]
    commits: Mapping[str, str]  # of the environments that have a revision

    def groups(self) -> list[Group]:
        """The user asked for each case, so none is skipped for time."""
        study = self.study
        kind = self._of_file if study.file else self._of_tests if study.pytest else self._of_commands
        return [
            replace(
                group,
                baseline=group.cases[0].id,
                cases=tuple(
                    replace(c, threads=n, need=Need.REPORT) for n in self.threads for c in group.cases
                ),
            )
            for group in (self._of_programs() if study.programs else kind())
        ]

    def _group(
        self, cell: dict[str, Any], data: Call, cases: Iterable[Case], program: str | None = None
    ) -> Group:
        label = ", ".join([*filter(None, [program]), *described(cell)]) or "no axes"
        parameters = {"part": "cell", "cell": ({"program": program} if program else {}) | cell}
        return Group(self.name, f"cell:{label}", "", data, tuple(cases), parameters=parameters)

    def _settings(
        self, texts: Iterable[str], cell: Mapping[str, Any]
    ) -> Iterator[tuple[dict[str, Any], Values]]:
        """Each combination of the knobs that the texts name, and all the values that then fill them."""
        named, study = names_in(texts), self.study
        for knobs in crossed(
            {name: values for name, values in enabled(study.knobs).items() if name in named}
        ):
            yield knobs, {**cell, **knobs} if study.has_placeholders else None

    def _builds(
        self, template: Build, flags: tuple[str, ...], texts: Iterable[str], cell: Mapping[str, Any]
    ) -> Iterator[tuple[str, dict[str, Any], Values, Build]]:
        for label, (compiler, own) in self.matrix.lines().items():
            for knobs, values in self._settings([*own, *flags, *texts], cell):
                used = {name: (values or {}).get(name) for name in names_in([*own, *flags, template.command])}
                name = ", ".join([f"{template.name}: {label}", *described(used if values else {})])
                line, command = filled_flags([*own, *flags], values), filled(template.command, values)
                yield (
                    label,
                    knobs,
                    values,
                    replace(template, name=name, compiler=compiler, flags=line, command=command),
                )

    def _of_file(self) -> Iterator[Group]:
        study, file = self.study, self.study.file
        assert file
        options = {"file": file, "seed": self.seed, "in_place": study.in_place, "tolerance": study.tolerance}
        shared: dict[str, Any] = {
            "environment": Environment(preloads=(portable("study_file:load", file=file),)),
            "sampling": USERS_CALL,
        }
        cells, template = study.cells(), Build(self.name, "library", "", (), study.sources, study.include)
        data = [subject("cell:make", values=cell, **options) for cell in cells]
        builds = [
            list(self._builds(template, study.flags, (), cell)) if study.sources else [] for cell in cells
        ]
        trainings: dict[Build, list[Call]] = {}
        for call, own in zip(data, builds, strict=True):
            for *_, build in own:
                trainings.setdefault(build, []).append(with_arguments(call, is_checked=False))
        for cell, call, own in zip(cells, data, builds, strict=True):
            cases = [Case(EVERY_VARIANT, subject("subjects:variant"), sources=(file,), **shared)]
            for label, knobs, _, build in own:
                case = Case(
                    f"build:{label}",
                    subject("subjects:built"),
                    build=build,
                    sources=(*study.sources, file),
                    **shared,
                )
                cases.append(at_knobs(trained_on(trainings[build], case), knobs))
            yield self._group(cell, call, cases)

    def _of_tests(self) -> Iterator[Group]:
        file = self.study.pytest
        assert file
        environment = Environment(preloads=(portable("pytest_file:collect", file=file),))
        case = Case(
            TEST, portable("pytest_file:test"), sources=(file,), environment=environment, sampling=USERS_CALL
        )
        yield Group(self.name, EVERY_TEST, TEST, portable("pytest_file:make", file=file), (case,))

    def _running(self, id: str, knobs: Mapping[str, Any], run: Run, sources: tuple[Path, ...]) -> Case:
        study, case = self.study, at_knobs(Case(id, Call("")), knobs)
        options = {"label": case.id.partition(":")[2], "tolerance": study.tolerance, "check": study.check}
        return replace(
            case,
            setup=subject("program_subjects:program", run=run, **options),
            sources=sources,
            environment=Environment(),
            sampling=OF_A_RUN,
            parameters={**case.parameters, **({"clock": "own"} if run.own_time else {})},
        )

    def _of_commands(self) -> Iterator[Group]:
        study = self.study
        for cell in study.cells():
            cases = []
            for name, text in enabled(study.commands).items():
                for knobs, values in self._settings([text], cell):
                    outputs = tuple(filled(output, values) for output in study.outputs)
                    run = Run((), filled(text, values), study.stdin, outputs, study.own_time)
                    cases.append(self._running(f"command:{name}", knobs, run, (Path.cwd(),)))
            yield self._group(cell, subject("program_subjects:make", group=str(cell)), cases)

    def _of_programs(self) -> Iterator[Group]:
        sets = [word for _, flags in self.matrix.lines().values() for word in flags]
        for name, program in enabled(self.study.programs).items():
            for cell in self.study.cells(names_in([*program.texts, *sets])):
                data = subject("program_subjects:make", group=f"{name} {cell}")
                yield self._group(cell, data, self._program_cases(name, program, cell, data), name)

    def _program_cases(self, name: str, program: Program, cell: dict[str, Any], data: Call) -> Iterator[Case]:
        sources = (program.folder,) if program.folder else program.sources
        template = Build(
            f"{self.name}: {name}",
            "folder" if program.folder else "program",
            "",
            (),
            sources,
            program.include,
            command=program.build or "",
        )
        for label, knobs, values, build in self._builds(template, program.flags, program.texts, cell):
            run = Run(
                tuple(filled(word, values) for word in program.args),
                program.run and filled(program.run, values),
                program.stdin,
                tuple(filled(output, values) for output in program.outputs),
                program.own_time,
                program.inputs,
            )
            yield trained_on(
                [data], replace(self._running(f"build:{label}", knobs, run, sources), build=build)
            )
