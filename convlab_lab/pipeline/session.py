"""One invocation of Snakemake, as the rules see it: their inputs, and what their scripts are handed."""

import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.io import ancient

from convlab_base.errors import UserError
from convlab_base.paths import WORKFLOW
from convlab_lab import store
from convlab_lab.analysis.experiment import Role, named_with, owners
from convlab_lab.currency import outdated_in
from convlab_lab.experiments import registry, unknown_target
from convlab_lab.files import content_fingerprint, fingerprint, read_json
from convlab_lab.machine.host import Host, describe
from convlab_lab.pipeline.building import Compilation, Description
from convlab_lab.pipeline.invocation import PLANNED, Invocation
from convlab_lab.pipeline.measuring import Measurement
from convlab_lab.pipeline.plan import BISECT, Job, compilers_of, run_folder
from convlab_lab.pipeline.reporting import Summary, is_drawn
from convlab_lab.pipeline.requests import Requests
from convlab_lab.pipeline.survey import Survey
from convlab_lab.report.settings import Settings
from convlab_lab.toolchain.builder import Builder, is_slow

FIGURE_FORMATS = ("pdf", "svg", "png", "csv")
LEAST_FREE_BYTES = 1_000_000  # with less, Snakemake fails on its own log before any job can say why
RETRY = ".retry"  # after a current job's name: it only tries its failed builds again
Inputs = Callable[[Any], list[Any]]


def check_run_folder(run: Path) -> None:
    if (run / "run.json").exists():
        store.read_header(run)
    for job, info in store.stored_jobs(run).items():
        store.check_whole(run, job, info)
    nearest = next(folder for folder in (run, *run.parents) if folder.exists()).absolute()
    if not os.access(nearest, os.W_OK):
        raise UserError(f"{nearest}: is read-only. Make it writable, or use --directory to work elsewhere.")
    if shutil.disk_usage(nearest).free < LEAST_FREE_BYTES:
        raise UserError(f"{nearest}: the disk is full. Free some space, then run the same command.")


class Session:
    def __init__(self, invocation: Invocation, checkpoints: Any) -> None:
        self._invocation, self._checkpoints, self.config = invocation, checkpoints, invocation.config
        self.run, self._request = run_folder(self.config.run), Requests()
        self._planned: dict[str, Any] = json.loads(os.environ.get(PLANNED, "{}"))
        try:
            if not self._planned:
                check_run_folder(self.run)
            self._stored = store.stored_jobs(self.run)
        except UserError as error:
            raise WorkflowError(str(error)) from None
        self.experiments = registry(self.config, self._stored.values())
        self.targets = [name for name, e in self.experiments.items() if e.role is not Role.YARDSTICK]
        self.default_experiments = [
            name
            for role in (Role.PUZZLE, Role.STUDY)
            for name in named_with(role, self.experiments)
            if not self.experiments[name].is_unnamed_in(self.config)
        ]
        self.measuring_rules = {f"measure_{name}": name for name in self.experiments} | {BISECT: BISECT}
        self.figure_settings = Settings.of(self.config)
        self._compilers = compilers_of(self.config, self.experiments.values())
        self._here = describe(self._compilers)
        self._is_copy = bool(self._stored) and not (self.run / "builds").exists()
        self._named: set[str] | None = None  # the experiments that target rules ask for
        self._unmeasured: set[str] = set()  # those without samples whose figures are asked for
        self._shows_page, self._first_stamps = False, self._last_outputs_stamps()

    def refuse_prefix(self, page: str) -> None:
        if Path(page).parent != self.run:
            raise WorkflowError("module: convlab takes no prefix. Name the folder under results/ with `run`.")

    # The machine that times

    def _surroundings(self, on_cluster: bool) -> str:
        """It is described again when what can be seen of it from here has changed."""
        here = self._here
        machine = None if on_cluster else (here.cpu_id, here.affinity, here.quota, here.memory_bytes)
        seen = here.versions, here.compilers, here.variables, here.search_paths
        return self._planned.get("surroundings") or fingerprint(self._conda_environment, seen, machine)

    @cached_property
    def _conda_environment(self) -> str | None:
        return content_fingerprint([WORKFLOW / "envs/convlab.yaml"]) if self._invocation.in_conda else None

    @cached_property
    def _on_cluster(self) -> bool:
        was_there = (self.run / "machines" / f"{self._surroundings(on_cluster=True)}.json").exists()
        return bool(
            self._invocation.submits() or self._planned or (self._invocation.has_job_limit and was_there)
        )

    def description(self, wildcards: Any) -> Description:
        return Description(self._compilers, self._on_cluster, self._conda_environment)

    @cached_property
    def survey(self) -> Survey:
        host, cores, name = self._here, self._invocation.cores, self._surroundings(self._on_cluster)
        if self._on_cluster and not self._invocation.submits():
            cores = None if cores == 1 else cores  # which `-n` stands in for a missing --cores
        cores = self._planned.get("cores", cores)
        if self._invocation.submits() and not self._planned:
            os.environ[PLANNED] = json.dumps({"surroundings": name, "cores": cores})
        if self._on_cluster or self._invocation.in_conda:
            if not self._planned:
                self._checkpoints.describe_machine.get(surroundings=name)  # raises until that job has run
            host = _described_host(self.run / "machines" / f"{name}.json")
        return Survey(self.config, self.experiments, host, cores, self._on_cluster)

    # What is asked for. Snakemake calls a target's input function before those of the rules that it needs.

    def after_measuring(self, experiments: Collection[str]) -> Inputs:
        def inputs(wildcards: Any) -> list[Path]:
            for name in experiments:
                if self.experiments[name].is_unnamed_in(self.config):
                    raise WorkflowError(unknown_target(name, self.config))
            self._named = {*(self._named or ()), *experiments}
            checked = [self.run / "sections/has-samples"] if experiments else []
            return [self.run / "report.html", *checked]

        return inputs

    def first_samples_of(self, experiment: str) -> Inputs:
        def inputs(wildcards: Any) -> list[Path]:
            if (
                any(job["experiment"] == experiment for job in self._stored.values())
                or experiment in self._wanted
            ):
                return []
            self._unmeasured.add(experiment)
            return list(map(self._output, self.survey.jobs(self._with_needs([experiment]))))

        return inputs

    def _with_needs(self, names: Collection[str]) -> list[str]:
        on = [self.experiments[name] for name in names if self.experiments[name].section_of(self.config)]
        needs = {need for experiment in on for need in experiment.needs}
        return [name for name in self.experiments if name in names or name in needs]

    @property
    def _wanted(self) -> list[str]:
        """The experiments whose jobs must be current."""
        is_for_parent = self._invocation.is_module and self._named is None and not self._is_copy
        names = {
            *(self._named or ()),
            *self._unmeasured,
            *(self.default_experiments if is_for_parent else ()),
        }
        return self._with_needs(names)

    def _ask_for_something(self) -> None:
        if not self._stored and not self._wanted:
            self._named = set(self.default_experiments)

    # Compiling

    def build_priority(self, wildcards: Any) -> int:
        """Builds go before measuring, which takes every core. Slow ones go first, so none ends up alone."""
        return 2 if is_slow(self.survey.plan.build(wildcards.build)) else 1

    def build_request(self, wildcards: Any) -> Any:
        needed = (job.builds.items() for job in self.survey.jobs(self._wanted) if self._reason(job))
        build = next((build for each in needed for build, name in each if name == wildcards.build), None)
        builder = Builder(self.survey.plan.setting.host, self.config.budget.compile_seconds)
        output = self._build_output(wildcards.build)
        is_new = build and not (builder.cached(build) and _says_built(output))
        return self._request(output, "the cache does not have it" if is_new else None)

    def _build_output(self, name: str) -> Path:
        return self.run / "builds" / f"{name}.json"

    def compilation(self, wildcards: Any) -> Compilation:
        plan = self.survey.plan
        return Compilation(plan.build(wildcards.build), plan.setting.host, self.config.budget.compile_seconds)

    # Measuring

    def _output(self, job: Job, suffix: str = "") -> Path:
        return self.run / "measured" / job.folder / f"{job.name}{suffix}.done"

    def _reason(self, job: Job) -> str | None:
        """Why its rule must run. With Snakemake's own reasons, lest they be taken for --forcerun."""
        output = self._output(job)
        before = [*map(self._build_output, job.builds.values())]
        before += [self._output(self.survey.job(job.after))] if job.after else []
        is_noted = all(map(Path.exists, [output, *before])) and output.stat().st_mtime >= self._script_time
        return self.survey.reason(job) or (
            None if is_noted else "the workflow's note of it is missing or old"
        )

    @cached_property
    def _script_time(self) -> float:
        return (Path(self._invocation.snakefile).parent / "scripts/measure.py").stat().st_mtime

    def _job(self, wildcards: Any) -> Job:
        return self.survey.job(wildcards.job.removesuffix(RETRY))

    def job_request(self, wildcards: Any) -> Any:
        if wildcards.job.endswith(RETRY):
            return self._request(self._output(self._job(wildcards), RETRY), "a build of it had failed")
        return self._request(self._output(self._job(wildcards)), self._reason(self._job(wildcards)))

    def _needed_first(self, job: Job, paths: list[Path]) -> list[Any]:
        """A current job is not run again because what it shares with another job is."""
        return paths if self._reason(job) else list(map(ancient, paths))

    def job_builds(self, wildcards: Any) -> list[Any]:
        job = self._job(wildcards)
        names = () if wildcards.job.endswith(RETRY) else dict.fromkeys(job.builds.values())
        return self._needed_first(job, list(map(self._build_output, names)))

    def earlier_job(self, wildcards: Any) -> list[Any]:
        if not (job := self._job(wildcards)).after:
            return []
        earlier = self.survey.job(job.after)
        if wildcards.job.endswith(RETRY):
            return [self._output(earlier, RETRY if self._retries(earlier) else "")]
        return self._needed_first(job, [self._output(earlier)])

    def whole_machine(self, wildcards: Any = None) -> int:
        """The threads of a job that must run alone."""
        return self.survey.plan.setting.cores if self._on_cluster else self._invocation.cores or 1

    def measurement(self, wildcards: Any) -> Measurement:
        job, setting = self._job(wildcards), self.survey.plan.setting
        is_as_planned = job is self.survey.plan.job(job.name)
        cores = setting.cores if is_as_planned else self._stored[job.name]["threads"]
        return Measurement(
            job, self.run, self._described, setting.host, self.survey.expected(job), cores, self._began
        )

    @cached_property
    def _described(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json", exclude={"figures"})

    @cached_property
    def _began(self) -> str:
        return store.time_as_name()

    # Reporting

    def _retries(self, job: Job) -> bool:
        return not self._reason(job) and bool(self._stored[job.name].get("retried"))

    def measured_jobs(self, wildcards: Any) -> list[Path]:
        self._ask_for_something()
        jobs = self.survey.jobs(self._wanted)
        return [*map(self._output, jobs), *(self._output(job, RETRY) for job in jobs if self._retries(job))]

    def summary(self, wildcards: Any = None) -> Summary:
        self._ask_for_something()
        wanted, survey = self._wanted, self.survey
        leaving = survey.leaving(wanted) if wanted else []
        # Of a record that came without its builds, only what this release timed is held against the config.
        is_only_read = self._is_copy and not wanted
        kept = [
            name
            for name, job in self._stored.items()
            if name not in leaving and job["experiment"] not in wanted
            if not is_only_read
            or (
                "reads" in job
                and not self._invocation.is_module
                and job["host"]["cpu_id"] == self._here.cpu_id
            )
        ]
        expected = {name: survey.expected_of_stored(name) for name in kept}
        expected |= {job.name: survey.expected(job) for job in survey.jobs(wanted)}
        return Summary(self.run, self.figure_settings, expected, leaving, wanted, self._began)

    def summary_request(self, wildcards: Any) -> Any:
        task = self.summary()
        is_same = not task.leaving and is_drawn(self.run, self.figure_settings, task.outdated())
        return self._request(self.run / "summary.csv", None if is_same else "the samples or settings differ")

    def samples_request(self, wildcards: Any) -> Any:
        empty = self.summary().without_samples()
        return self._request(self.run / "sections/has-samples", "no case was timed" if empty else None)

    def figures(self, experiment: str, formats: Sequence[str] = FIGURE_FORMATS) -> list[Path]:
        names = self.experiments[experiment].figures
        return [self.run / "figures" / f"{name}.{suffix}" for name in names for suffix in formats]

    def section(self, experiment: str) -> Path:
        return self.run / "sections" / f"{experiment}.json"

    def _plotted(self) -> list[str]:
        leaving = self.summary().leaving
        present = {job.experiment for job in self.survey.jobs(self._wanted)}
        present |= {job["experiment"] for name, job in self._stored.items() if name not in leaving}
        return [name for name in self.targets if name in present]

    def sections(self, wildcards: Any) -> list[Path]:
        self._shows_page = True
        return list(map(self.section, self._plotted()))

    def all_figures(self, wildcards: Any) -> list[Path]:
        return [path for name in self._plotted() for path in self.figures(name)]

    def sections_of_product(self, wildcards: Any) -> list[Path]:
        found = owners(wildcards.name, self.experiments)
        for name in found:
            self.first_samples_of(name)(wildcards)
        return list(map(self.section, found))

    @property
    def other_runs(self) -> str:
        """A pattern of their names."""
        folders = (path.parent for path in Path("results").glob("*/run.json"))
        return "|".join(re.escape(folder.name) for folder in folders if folder != self.run) or "(?!)"

    def redrawing_request(self, wildcards: Any) -> Any:
        run = Path("results", wildcards.other)
        is_same = is_drawn(run, self.figure_settings, outdated_in(run, store.stored_jobs(run)))
        return self._request(run / wildcards.product, None if is_same else "the samples or settings differ")

    def _last_outputs_stamps(self) -> list[int]:
        paths = self.run / "report.html", self.run / "sections/has-samples"
        return [path.stat().st_ctime_ns for path in paths if path.exists()]

    def print_outcome(self) -> None:
        """Unless only a single figure or table was asked for, or `--until` stopped short of the report."""
        if self._shows_page and self._last_outputs_stamps() != self._first_stamps:
            summary = (self.run / "summary.txt").read_text(encoding="utf-8")
            print(summary, f"Report: {self.run / 'report.html'}", sep="\n", flush=True)


def _described_host(path: Path) -> Host:
    try:
        return Host(**read_json(path))
    except (ValueError, TypeError) as error:
        raise WorkflowError(f"{path}: is damaged. Delete it, and it is made again.") from error


def _says_built(output: Path) -> bool:
    """A failure that is noted there would be taken for this invocation's."""
    return output.exists() and not output.stat().st_size
