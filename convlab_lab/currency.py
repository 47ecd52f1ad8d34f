"""Whether a stored job is current. The plan, each job and the report all ask this one function."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convlab_lab import reads, store
from convlab_lab.machine.host import CONDA_ENVIRONMENT, Host


@dataclass(frozen=True)
class Expected:
    """What would go into the job today, as far as that is known."""

    fingerprint: str | None = None  # unless the config does not have the job's experiment
    host: Host | None = None  # unless the job is from a machine that cannot be seen from here
    is_remote: bool = False  # the host's system files are not this machine's

    def can_see(self, name: str) -> bool:
        if not self.host:
            return reads.is_users(name)
        if name.startswith(reads.ENVIRONMENT):
            return CONDA_ENVIRONMENT not in self.host.versions  # whose file stands for its packages
        return not (self.is_remote and name.startswith(("/usr/", "/lib")))


def _other_machine(job: Mapping[str, Any], host: Host) -> str | None:
    then, variables = job["host"], job.get("environment", {})
    if then["cpu_id"] != host.cpu_id:
        return f"it was timed on another type of CPU, {then['cpu']}"
    for name, what in (("python", "Python's version"), (CONDA_ENVIRONMENT, "the conda environment")):
        if then["versions"].get(name) != host.versions.get(name):
            return f"{what} has changed"
    changed = [name for name in variables | host.variables if variables.get(name) != host.variables.get(name)]
    return f"the variable {changed[0]} has changed" if changed else None


def why_outdated(job: Mapping[str, Any], expected: Expected, lab: Path) -> str | None:
    """None if today's inputs are those that gave the job's samples. Relative paths start at `lab`."""
    if expected.host and "reads" not in job:
        return "an earlier release timed it, and did not record what it read"
    if expected.host and (reason := _other_machine(job, expected.host)):
        return reason
    if expected.fingerprint not in (None, job["fingerprint"]):
        return "its settings, builds or compilers have changed"
    read = job.get("reads", job.get("sources", {}))
    return reads.first_change({name: read[name] for name in read if expected.can_see(name)}, lab)


def outdated_in(run: Path, jobs: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """For a reader who has no config: what the workflow last found, and what the user's files now show."""
    place = Path(os.path.abspath(run))  # noqa: PTH100  (results/ may be a link to another disk)
    lab, sources = place.parent.parent, [name for job in jobs.values() for name in job.get("sources", ())]
    is_in_its_lab = place.parent.name == "results" and (run / "builds").is_dir()
    is_in_its_lab = is_in_its_lab and any((lab / name).exists() for name in sources)
    changed = {name for name, job in jobs.items() if is_in_its_lab and why_outdated(job, Expected(), lab)}
    return changed | store.marked_outdated(run, jobs)
