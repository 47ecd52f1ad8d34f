"""A config and a machine to jobs and builds, each named by a fingerprint of all that it depends on.

Snakemake cannot see imported modules, compilers or the CPU, and forgets parameters along with .snakemake/.
A fingerprint in the output's name makes it rerun exactly what is out of date regardless.
"""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from convlab_base.paths import CSRC
from convlab_lab.analysis.experiment import Experiment
from convlab_lab.config.schema import Config
from convlab_lab.config.types import enabled
from convlab_lab.files import fingerprint, read_json, sha256, slug
from convlab_lab.imports import own_code, users_code
from convlab_lab.machine.host import CONDA_ENVIRONMENT, PACKAGES, Host
from convlab_lab.measure.model import Group, Search, modules_of
from convlab_lab.measure.setting import Setting
from convlab_lab.toolchain.dependencies import build_fingerprint, files_of
from convlab_lab.toolchain.own_builds import COMPILER, PROBES
from convlab_lab.toolchain.spec import Build

HARNESS = ("convlab_lab.measure.harness", "convlab_lab.measure.server")
BISECTION = "convlab_lab.diagnose.bisection"
CALLS_PROBES = "convlab_lab.convolution.native"
BISECT = "bisect"
MEASURED_FILES = ("samples.csv", "cases.csv", "job.json")  # in the order of store.job_files


@dataclass(frozen=True)
class PlannedBuild:
    build: Build
    files: list[Path]
    needs_torch: bool
    folder: Path


@dataclass(frozen=True)
class Job:
    name: str
    experiment: str
    groups: list[Group]
    builds: dict[Build, Path]  # each build's folder
    fingerprint: str
    sources: dict[str, str]  # the user's files that it depends on, each with its SHA-256
    family: str | None
    after: str | None  # for a bisection, the job whose gap it explains

    @property
    def folder(self) -> Path:
        """Of its outputs, within the run."""
        return Path("measured", BISECT if self.after else self.experiment, f"{self.name}.{self.fingerprint}")


def run_folder(name: str) -> Path:
    # Snakemake would take braces for a wildcard, and angle brackets for a path variable.
    return Path("results") / "".join(quote(c) if c in "{}<>" else c for c in name)


def compilers_of(config: Config, experiments: Iterable[Experiment]) -> list[str]:
    found = {COMPILER, *(kernel.compiler for kernel in enabled(config.kernels).values() if kernel.compiler)}
    for experiment in experiments:
        if section := experiment.section_of(config):
            found.update(experiment.compilers(section))
    return sorted(found)


class Plan:
    """An experiment is planned when it is first asked for."""

    def __init__(
        self, config: Config, experiments: Mapping[str, Experiment], host: Host, cores: int | None
    ) -> None:
        threads = config.timing.threads or min(cores or host.usable_cores, host.usable_cores)
        self.setting, self.experiments = Setting(config, host, threads), experiments
        self.run = run_folder(config.run)
        self._jobs: dict[str, list[Job]] = {}
        self._builds: dict[Build, PlannedBuild] = {}
        self._builds_by_folder: dict[str, PlannedBuild] = {}

    def jobs(self, experiments: Iterable[str]) -> list[Job]:
        return [job for name in experiments for job in self._jobs_of(name)]

    def job(self, name: str) -> Job:
        return next(
            job
            for experiment in self._likeliest(name)
            for job in self._jobs_of(experiment)
            if job.name == name
        )

    def build(self, folder: str) -> PlannedBuild:
        for experiment in self.experiments:
            if folder not in self._builds_by_folder:
                self._jobs_of(experiment)
        return self._builds_by_folder[folder]

    def _likeliest(self, job: str) -> list[str]:
        """A job's name mostly has its experiment's, which spares planning the others."""
        return sorted(self.experiments, key=lambda name: name not in job)

    def _jobs_of(self, name: str) -> list[Job]:
        if name not in self._jobs:
            experiment = self.experiments[name]
            section = experiment.section_of(self.setting.config)
            is_off = experiment.section and not section
            found = {} if is_off else experiment.jobs(section, self.setting)
            self._jobs[name] = [self._job(job, experiment, work) for job, work in found.items() if work]
        return self._jobs[name]

    def _plan_build(self, build: Build) -> PlannedBuild:
        files = files_of(build)
        digest = build_fingerprint(build, files, self.setting.host)
        folder = self.run / "builds" / f"{slug(build.name)}-{digest}"
        limit, record = self.setting.config.budget.compile_seconds, folder / "build.json"
        if record.exists() and read_json(record).get("timed_out_after", limit) < limit:
            folder = folder.with_name(f"{slug(build.name)}-{fingerprint(digest, limit)}")
        return PlannedBuild(build, files.paths, files.needs_torch, folder)

    def _folders_of(self, builds: list[Build]) -> dict[Build, Path]:
        with ThreadPoolExecutor() as pool:  # each may wait for a compiler to list its headers
            for planned in pool.map(self._plan_build, set(builds) - set(self._builds)):
                self._builds[planned.build] = self._builds_by_folder[planned.folder.name] = planned
        return {build: self._builds[build].folder for build in builds}

    def _job(self, name: str, experiment: Experiment, work: list[Group] | Search) -> Job:
        config, host = self.setting.config, self.setting.host
        after = work.after if isinstance(work, Search) else None
        groups = list(map(experiment.labelled, work.groups if isinstance(work, Search) else work))
        modules = [*HARNESS, *modules_of(groups)]
        needed = [case.build for group in groups for case in group.cases if case.build]
        if CALLS_PROBES in modules:
            needed.append(PROBES)
        if after:
            modules.append(BISECTION)
        builds, code = self._folders_of(needed), own_code(*modules)
        packages = ["python", CONDA_ENVIRONMENT]
        packages += [PACKAGES[module] for module in sorted(code.packages) if module in PACKAGES]
        users = [case for group in groups for case in group.cases if case.sources]
        files = {path for case in users for path in case.sources}
        files |= {path for case in users if case.build for path in self._builds[case.build].files}
        files |= {path for file in files if file.suffix == ".py" for path in users_code(file).files}
        sources = {str(path): sha256(path) for path in sorted(files) if not path.is_relative_to(CSRC)}
        digest = fingerprint(
            groups,
            sources,
            [folder.name for folder in builds.values()],
            (config.seed, config.timing.model_dump(exclude={"threads"}), config.budget),
            (host.cpu_id, [host.versions.get(package) for package in packages]),
            code.fingerprint,
        )
        return Job(name, experiment.name, groups, builds, digest, sources, experiment.family, after)
