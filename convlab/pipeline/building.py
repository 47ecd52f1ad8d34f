"""What the rules that describe the machine and compile run. It imports little, as there are many builds."""

import logging
import os
import subprocess
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from convlab.errors import UserError
from convlab.files import to_json, write_text
from convlab.machine.host import Host, describe
from convlab.machine.lock import machine_lock
from convlab.toolchain.build import run_build
from convlab.toolchain.spec import Build

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compilation:
    build: Build
    host: Host
    timeout: float


def check_cpu(planned: Host) -> None:
    here = describe()
    if here.cpu_id != planned.cpu_id:
        raise UserError(
            f"this job was planned for {planned.cpu} but landed on {here.cpu}. Keep all jobs on one "
            "type of node (docs/clusters.md), and run again with `--forcerun describe_machine` if that has "
            "changed."
        )


def describe_machine(compilers: list[str], output: Path) -> None:
    host = describe(compilers)
    # This job holds the whole node, but SLURM may have bound its one task to a single core.
    if job := os.environ.get("SLURM_JOB_ID"):
        cores = subprocess.check_output(["squeue", "--noheader", "--format=%C", "--jobs", job], timeout=120)
        host = replace(host, affinity=int(cores))
    write_text(output, to_json(asdict(host)))


def compile_build(task: Compilation, folder: Path) -> None:
    check_cpu(task.host)
    with machine_lock(timing=False):
        record = run_build(task.build, task.host, folder, task.timeout)
    logger.info("%s: %s. %s", task.build.name, record["status"], record["reason"])
    write_text(folder / "build.json", to_json(record))
