"""A config and a machine to jobs and builds, each with a fingerprint of what it declares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from convlab_lab.analysis.experiment import Experiment
from convlab_lab.config.schema import Config
from convlab_lab.config.types import enabled
from convlab_lab.declared import Declared
from convlab_lab.files import slug
from convlab_lab.machine.host import Host
from convlab_lab.measure.model import Group, Search, modules_of
from convlab_lab.measure.setting import Setting
from convlab_lab.toolchain.dependencies import build_fingerprint
from convlab_lab.toolchain.own_builds import COMPILER, PROBES
from convlab_lab.toolchain.spec import Build

CALLS_PROBES = "convlab_lab.convolution.native"
BISECT = "bisect"


@dataclass(frozen=True)
class Job:
    name: str
    experiment: str
    groups: list[Group]
    builds: dict[Build, str]  # each one's name among the run's files
    fingerprint: str
    files: list[Path]  # that the config names
    family: str | None
    after: str | None  # for a bisection, the job whose gap it explains

    @property
    def folder(self) -> str:
        """Of its rule's outputs and logs."""
        return BISECT if self.after else self.experiment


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
        self._jobs: dict[str, list[Job]] = {}
        self._names: dict[Build, str] = {}

    def jobs(self, experiments: Iterable[str]) -> list[Job]:
        return [job for name in experiments for job in self._jobs_of(name)]

    def job(self, name: str) -> Job:
        # A job's name mostly has its experiment's, which spares planning the others.
        likeliest = sorted(self.experiments, key=lambda experiment: experiment not in name)
        return next(job for each in likeliest for job in self._jobs_of(each) if job.name == name)

    def build(self, name: str) -> Build:
        jobs = (job for each in (*self._jobs, *self.experiments) for job in self._jobs_of(each))
        return next(build for job in jobs for build, known in job.builds.items() if known == name)

    def _jobs_of(self, name: str) -> list[Job]:
        if name not in self._jobs:
            experiment = self.experiments[name]
            section = experiment.section_of(self.setting.config)
            is_off = experiment.section and not section
            found = {} if is_off else experiment.jobs(section, self.setting)
            self._jobs[name] = [self._job(job, experiment, work) for job, work in found.items() if work]
        return self._jobs[name]

    def _name_of(self, build: Build) -> str:
        if build not in self._names:
            self._names[build] = f"{slug(build.name)}-{build_fingerprint(build, self.setting.host)}"
        return self._names[build]

    def _job(self, name: str, experiment: Experiment, work: list[Group] | Search) -> Job:
        config, after = self.setting.config, work.after if isinstance(work, Search) else None
        groups = list(map(experiment.labelled, work.groups if isinstance(work, Search) else work))
        needed = [case.build for group in groups for case in group.cases if case.build]
        if CALLS_PROBES in modules_of(groups):
            needed.append(PROBES)
        builds = {build: self._name_of(build) for build in needed}
        method = config.seed, config.timing.model_dump(exclude={"threads"}), config.budget
        declared = Declared((groups, list(builds.values()), method), Path.cwd(), within_text=True)
        return Job(
            name,
            experiment.name,
            groups,
            builds,
            declared.fingerprint,
            declared.files,
            experiment.family,
            after,
        )
