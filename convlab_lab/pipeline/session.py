"""One invocation of Snakemake, as the rules see it: their inputs, and what their scripts are handed."""

import os
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.io import ancient
from snakemake.settings.types import DeploymentMethod

from convlab_base.errors import UserError
from convlab_base.paths import LAB, WORKFLOW
from convlab_lab import store
from convlab_lab.analysis.experiment import Role, owners
from convlab_lab.experiments import registry
from convlab_lab.files import content_fingerprint, fingerprint, read_json
from convlab_lab.imports import own_code
from convlab_lab.machine.host import Host, describe
from convlab_lab.pipeline.building import Compilation, Description
from convlab_lab.pipeline.invocation import check_run_folder, config_of, names_cluster_executor
from convlab_lab.pipeline.measuring import Measurement
from convlab_lab.pipeline.plan import BISECT, MEASURED_FILES, Job, Plan, compilers_of, run_folder
from convlab_lab.pipeline.reporting import Update
from convlab_lab.pipeline.targets import REDRAWING_RULES, Request, request_of
from convlab_lab.report.settings import Settings

EVERY_MEASURING_RULE = "time"  # in --set-resources, --set-threads and --forcerun
FIGURE_FORMATS = ("pdf", "svg", "png", "csv")
# How a cluster's jobs learn what they were planned for. Each is given its own CPUs as --cores.
PLANNED_CORES = "CONVLAB_PLANNED_CORES"


class Session:
    def __init__(self, workflow: Any, checkpoints: Any, given: Mapping[str, Any]) -> None:
        self._workflow, self._checkpoints = workflow, checkpoints
        self._named = workflow.modifier.modify_rulename  # a parent workflow may rename the rules
        self._is_main = workflow.modifier.is_main_snakefile()
        self._plan: Plan | None = None
        try:
            self.config = config_of(workflow, given)
            self.run = run_folder(self.config.run)
            if not workflow.remote_exec:
                check_run_folder(self.run)
            self.stored = store.stored_jobs(self.run)
            self._last_drawn = Settings.stored_in(self.run)
        except UserError as error:
            print(error, file=sys.stderr, flush=True)
            os._exit(1)  # Snakemake would bury any exception, SystemExit too, under a traceback
        self.experiments = registry(self.config, self.stored.values())
        self.targets = [name for name, e in self.experiments.items() if e.role is not Role.YARDSTICK]
        self.measuring_rules = {f"measure_{name}": name for name in self.experiments} | {BISECT: BISECT}
        self.compilers = compilers_of(self.config, self.experiments.values())
        self._here = describe(self.compilers)
        self._names_cluster = names_cluster_executor()
        self.in_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
        self.machine_file = self.run / "machine.json"
        self.figure_settings = Settings.of(self.config)
        self._spread_settings()

    @cached_property
    def _request(self) -> Request:
        """Snakemake has no targets until it has read the whole Snakefile."""
        if self._named(EVERY_MEASURING_RULE) in self._workflow.dag_settings.forcerun:
            self._force(*self.measuring_rules)
        # Snakemake notices new settings only for files that it made itself, and while it has .snakemake/.
        if self._last_drawn != self.figure_settings:
            self._force("summarise")
        rules = ("all", *self.targets, *REDRAWING_RULES, *(f"plot_{name}" for name in self.targets))
        own_names = {self._named(rule): rule for rule in rules}
        default = "all" if self._is_main else "the parent's default"
        return request_of(
            [
                own_names.get(target, target)
                for target in map(str, self._workflow.dag_settings.targets or [default])
            ],
            self.experiments,
            {job["experiment"] for job in self.stored.values()},
            is_copy=bool(self.stored) and not (self.run / "builds").exists(),
        )

    def _spread_settings(self) -> None:
        """What the command line says of `time` holds for each measuring rule that it says nothing else of."""
        rules = list(map(self._named, self.measuring_rules))
        alias, settings = self._named(EVERY_MEASURING_RULE), self._workflow.resource_settings
        resources, threads = settings._parsed_overwrite_resources, settings._parsed_overwrite_threads
        for rule in rules:
            if alias in resources:
                own, resources[rule] = resources.get(rule, {}), resources[alias].copy()
                resources[rule].update(own)
            if alias in threads:
                threads.setdefault(rule, threads[alias])

    def _force(self, *rules: str) -> None:
        """As --forcerun does, but without making them targets. It works while the DAG is being built."""
        names = set(map(self._named, rules))
        self._workflow.dag.forcerules.update(rule for rule in self._workflow.rules if rule.name in names)

    @property
    def on_cluster(self) -> bool:
        return bool(self._names_cluster or self._workflow.non_local_exec or self._workflow.remote_exec)

    @property
    def plan(self) -> Plan:
        if not self._plan:
            host, cores = self._here, self._workflow.resource_settings.cores
            if self.on_cluster or self.in_conda:
                if not self._workflow.remote_exec:
                    self._checkpoints.describe_machine.get()  # raises until a job has described it
                host = Host(**read_json(self.machine_file))
            if self._workflow.remote_exec:
                cores = int(os.environ.get(PLANNED_CORES, host.usable_cores))
            elif cores in (None, 1) and (self._workflow.dryrun or not self._workflow.executor_plugin):
                # `-n` and `--report` stand in one core for a missing --cores, which would outdate the run.
                latest = max(self.stored.values(), key=lambda job: job["finished"], default={})
                cores = latest.get("threads")
            self._plan = Plan(self.config, self.experiments, host, cores)
            os.environ[PLANNED_CORES] = str(self._plan.setting.cores)
        return self._plan

    def description(self, wildcards: Any) -> Description:
        environment = content_fingerprint([WORKFLOW / "envs/convlab.yaml"]) if self.in_conda else None
        return Description(self.compilers, self.on_cluster, environment)

    def surroundings(self, wildcards: Any) -> str:
        """The machine that times is described again when what can be seen of it from here has changed."""
        here = self._here
        machine = None if self.on_cluster else (here.cpu_id, here.affinity, here.quota, here.memory_bytes)
        return fingerprint(self.description(wildcards), here.versions, here.compilers, machine)

    # Compiling. A change that matters changes the output's name, so the inputs' times are ignored.

    def build_files(self, wildcards: Any) -> list[Any]:
        paths = map(str, self.plan.build(wildcards.build).files)
        return [ancient(path) for path in paths if not {"{", "<"} & set(path)]  # Snakemake would expand those

    def compilation(self, wildcards: Any) -> Compilation:
        build = self.plan.build(wildcards.build).build
        return Compilation(build, self.plan.setting.host, self.config.budget.compile_seconds)

    # Measuring

    def measured(self, folder: str) -> list[Path]:
        return [self.run / "measured" / folder / "{job}.{fingerprint}" / name for name in MEASURED_FILES]

    def _outputs(self, job: Job) -> list[Path]:
        return [self.run / job.folder / name for name in MEASURED_FILES]

    def job_inputs(self, wildcards: Any) -> list[Any]:
        job = self.plan.job(wildcards.job)
        earlier = self._outputs(self.plan.job(job.after)) if job.after else []
        return [ancient(path) for path in (*job.builds.values(), *earlier)]

    def whole_machine(self, wildcards: Any = None) -> int:
        """The threads of a job that must run alone."""
        return self.plan.setting.cores if self.on_cluster else self._workflow.cores

    def measurement(self, wildcards: Any) -> Measurement:
        job, setting, dag = self.plan.job(wildcards.job), self.plan.setting, self._workflow.dag
        forced = {*(rule.name for rule in dag.forcerules), *map(str, dag.forcefiles)}
        names = {
            self._named(BISECT if job.after else f"measure_{job.experiment}"),
            *map(str, self._outputs(job)),
        }
        is_forced = self._workflow.remote_exec or not names.isdisjoint(forced)
        return Measurement(job, self.run, self._described, setting.host, setting.cores, is_forced)

    @cached_property
    def _described(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json", exclude={"figures"})

    # Reporting

    @property
    def _wanted_jobs(self) -> list[Job]:
        return self.plan.jobs(self._request.experiments) if self._request.experiments else []

    def _planned(self) -> dict[str, str]:
        present = {job["experiment"] for job in self.stored.values()} | set(self._request.experiments)
        return {
            job.name: job.fingerprint
            for job in self.plan.jobs(filter(present.__contains__, self.experiments))
        }

    def _kept_jobs(self) -> list[str]:
        """The stored jobs that this invocation leaves as they are."""
        wanted = {job.name for job in self._wanted_jobs}
        cpu = self.plan.setting.host.cpu_id if wanted else None
        planned = self._planned() if self._request.updates else self.stored
        return [
            name
            for name, job in self.stored.items()
            if name in planned and name not in wanted and cpu in (None, job["host"]["cpu_id"])
        ]

    def samples(self, wildcards: Any) -> list[Path]:
        """A job that is not to be brought up to date is read from the record, which no rule makes."""
        measured = [path for job in self._wanted_jobs for path in self._outputs(job)]
        return measured + [path for job in self._kept_jobs() for path in store.job_files(self.run, job)]

    def update(self, wildcards: Any) -> Update | None:
        return Update(self._described, self._wanted_jobs, self._planned()) if self._request.updates else None

    def record_state(self, wildcards: Any) -> str:
        return self._record_state

    @cached_property
    def _record_state(self) -> str:
        """Changes when the record needs attention that no input shows. It is read before any job has run."""
        unpublished = [
            job.name
            for job in self._wanted_jobs
            if job.name not in self.stored and (self.run / job.folder).exists()
        ]
        return fingerprint(self._planned() if self._request.updates else None, unpublished)

    @cached_property
    def report_code(self) -> str:
        packages = [f"convlab_lab.experiments.{name}" for name in self.experiments]
        drawing = [e.parts.partition(":")[0] for e in self.experiments.values() if e.parts]
        templates = sorted((LAB / "report/templates").iterdir())
        return content_fingerprint(
            [*own_code("convlab_lab.pipeline.reporting", *packages, *drawing).files, *templates]
        )

    def figures(self, experiment: str, formats: Sequence[str] = FIGURE_FORMATS) -> list[Path]:
        names = self.experiments[experiment].figures
        return [self.run / "figures" / f"{name}.{suffix}" for name in names for suffix in formats]

    def section(self, experiment: str) -> Path:
        return self.run / "sections" / f"{experiment}.json"

    def _plotted(self) -> list[str]:
        present = {job.experiment for job in self._wanted_jobs}
        present |= {self.stored[job]["experiment"] for job in self._kept_jobs()}
        return [name for name in self.targets if name in present]

    def sections(self, wildcards: Any) -> list[Path]:
        return list(map(self.section, self._plotted()))

    def all_figures(self, wildcards: Any) -> list[Path]:
        return [path for name in self._plotted() for path in self.figures(name)]

    def sections_of_product(self, wildcards: Any) -> list[Path]:
        return list(map(self.section, owners(wildcards.name, self.experiments)))

    def print_outcome(self) -> None:
        """Unless only a single figure or table was asked for."""
        page = self.run / "report.html"
        if page.exists() and any(job.rule.name == "report" for job in self._workflow.dag.jobs):
            print((self.run / "summary.txt").read_text(encoding="utf-8"), f"Report: {page}", sep="\n")
