"""Holds a run's stored jobs against today's config and machine: which are current, and which must leave."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from convlab_lab import store
from convlab_lab.analysis.experiment import Experiment
from convlab_lab.config.schema import Config
from convlab_lab.currency import Expected, why_outdated
from convlab_lab.machine.host import CONDA_ENVIRONMENT, Host
from convlab_lab.pipeline.plan import Job, Plan, run_folder

NOT_PLANNED = "no longer planned"  # in place of a fingerprint


class Survey:
    def __init__(
        self,
        config: Config,
        experiments: Mapping[str, Experiment],
        host: Host,
        cores: int | None,
        is_remote: bool,
    ) -> None:
        self._config, self._experiments, self._host, self._is_remote = config, experiments, host, is_remote
        self._has_chosen_cores = cores not in (None, 1)
        self.plan = Plan(config, experiments, host, cores)
        self.stored = store.stored_jobs(run_folder(config.run))
        self._plans = {(repr(host), self.plan.setting.cores): self.plan}
        self._reasons: dict[tuple[str, str | None], str | None] = {}

    def _as_stored(self, name: str, host: Host) -> Job | None:
        """Today's plan for the job, at the thread count that it was timed with."""
        stored = self.stored[name]
        key = repr(host), stored["threads"]
        plan = self._plans.setdefault(key, Plan(self._config, self._experiments, host, stored["threads"]))
        return next((job for job in plan.jobs([stored["experiment"]]) if job.name == name), None)

    def expected(self, job: Job) -> Expected:
        return Expected(job.fingerprint, self._host, self._is_remote)

    def reason(self, job: Job) -> str | None:
        """Why the job is to be timed, if it is."""
        if job.name not in self.stored:
            return "it has no samples"
        if (job.name, job.fingerprint) not in self._reasons:
            found = why_outdated(self.stored[job.name], self.expected(job), Path.cwd())
            self._reasons[job.name, job.fingerprint] = found
        return self._reasons[job.name, job.fingerprint]

    def job(self, name: str) -> Job:
        """`-n` and `--report` stand in one core for a missing --cores, so one core alone outdates nothing."""
        if name in self.stored and not self._has_chosen_cores:
            kept = self._as_stored(name, self._host)
            if kept and not self.reason(kept):
                return kept
        return self.plan.job(name)

    def jobs(self, experiments: Collection[str]) -> list[Job]:
        return [self.job(job.name) for job in self.plan.jobs(experiments)]

    def expected_of_stored(self, name: str) -> Expected:
        """For a job that was not asked for. It may be from another machine, or from another config file."""
        stored, expected = self.stored[name], Expected(None, self._host, self._is_remote)
        then, host = stored["host"], self._host
        if (then["cpu_id"], CONDA_ENVIRONMENT in then["versions"]) != (
            host.cpu_id,
            CONDA_ENVIRONMENT in host.versions,
        ):
            expected, host = Expected(), Host(**then)
        experiment = self._experiments.get(stored["experiment"])
        if not experiment or (experiment.section and not experiment.section_of(self._config)):
            return expected
        job = self._as_stored(name, host)
        return replace(expected, fingerprint=job.fingerprint if job else NOT_PLANNED)

    def leaving(self, wanted: Collection[str]) -> list[str]:
        """What the config has switched off leaves. A study that it merely does not name stays."""
        planned = {job.name for job in self.plan.jobs(wanted)}
        return [
            name
            for name, job in self.stored.items()
            if name not in planned
            and (
                job["experiment"] in wanted
                or job["host"]["cpu_id"] != self._host.cpu_id
                or self._is_switched_off(job["experiment"])
            )
        ]

    def _is_switched_off(self, name: str) -> bool:
        experiment = self._experiments.get(name)
        if not experiment or not experiment.section or experiment.section_of(self._config):
            return False
        return not experiment.is_unnamed_in(self._config)
