"""What the rules that describe the machine and compile run. It imports little, as there are many builds."""

import logging
import os
import subprocess
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from convlab_base.errors import UserError
from convlab_lab import units
from convlab_lab.files import to_json, write_text
from convlab_lab.machine.host import CONDA_ENVIRONMENT, Host, describe
from convlab_lab.machine.lock import machine_lock
from convlab_lab.pipeline.script import packages_of
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.spec import Build

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compilation:
    build: Build
    host: Host
    timeout: float


@dataclass(frozen=True)
class Description:
    compilers: list[str]
    on_cluster: bool
    conda_environment: str | None  # a fingerprint of its file


def check_cpu(planned: Host) -> None:
    here = describe()
    if here.cpu_id != planned.cpu_id:
        raise UserError(
            f"this job was planned for {planned.cpu} but landed on {here.cpu}. Keep all jobs on one "
            "type of node (docs/clusters.md), and run again with `--forcerun describe_machine` if that has "
            "changed."
        )


def check_threads(planned: Host, threads: int) -> None:
    """More threads than the whole machine has can only be on purpose."""
    if (given := describe().usable_cores) < min(threads, planned.usable_cores):
        raise UserError(
            f"this job was planned for {threads} threads but may use only {units.plural(given, 'CPU')}. "
            f"Give it more, or plan for fewer with `--cores {given}` and no `timing.threads`."
        )


def describe_machine(task: Description, output: Path) -> None:
    count = 0
    # This job holds the whole node, but SLURM may have bound its one task to a single core.
    if task.on_cluster and (job := os.environ.get("SLURM_JOB_ID")):
        command = ["squeue", "--noheader", "--format=%C", "--jobs", job]
        count = int(subprocess.check_output(command, timeout=120))
    with packages_of(bool(task.conda_environment)):
        host = describe(task.compilers, range(count))
    if task.conda_environment:
        host = replace(host, versions=host.versions | {CONDA_ENVIRONMENT: task.conda_environment})
    write_text(output, to_json(asdict(host)))


def compile_build(task: Compilation, output: Path) -> None:
    """The output is empty, unless the build failed. Then it says why, so that the next job need not try."""
    check_cpu(task.host)
    with packages_of(CONDA_ENVIRONMENT in task.host.versions), machine_lock(timing=False):
        record, _ = Builder(task.host, task.timeout)([task.build])[task.build]
    logger.info("%s: %s. %s", task.build.name, record["status"], record["reason"])
    write_text(output, to_json(record) if record.get("is_retried") else "")
