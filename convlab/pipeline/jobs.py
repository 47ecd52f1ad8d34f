"""What the rules run."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil

from convlab import store
from convlab.convolution.cases import PROBES, Setting
from convlab.errors import UserError
from convlab.experiments.flags.cases import CAUSE_JOB
from convlab.files import read_json, to_json, write_text
from convlab.machine.conditions import Conditions
from convlab.machine.host import describe
from convlab.machine.lock import machine_lock
from convlab.measure.model import modules_of
from convlab.paths import WORKFLOW
from convlab.pipeline.plan import Job
from convlab.toolchain.build import artifact_path, run_build
from convlab.toolchain.spec import Build

SETTING_PREFIXES = (
    "OMP_",
    "GOMP_",
    "KMP_",
    "MKL_",
    "ONEDNN_",
    "DNNL_",
    "ATEN_",
    "MALLOC_",
    "GLIBC_TUNABLES",
    "LD_PRELOAD",
)


@contextmanager
def rule_script() -> Iterator[None]:
    """Ends with a message for what the user can fix, and does not outlive a killed Snakemake."""
    parents = psutil.Process().parents()[:2]  # a shell may stand between

    def watch() -> None:
        while all(parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE for parent in parents):
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"convlab: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _portable(value: Any) -> Any:
    """Shortens the paths of this machine, so that a run can be shared."""
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_portable, value))
    if not isinstance(value, str):
        return value
    environment = [(Path(sys.prefix), "$VIRTUAL_ENV/")] * (sys.prefix != sys.base_prefix)
    for folder, short in [*environment, (Path.cwd(), ""), (Path.home(), "~/")]:
        value = value.replace(f"{folder}/", short) if folder != folder.parent else value
    return value


def _check_cpu(setting: Setting) -> None:
    here = describe()
    if here.cpu_id != setting.host.cpu_id:
        raise UserError(
            f"this job was planned for {setting.host.cpu} but landed on {here.cpu}. Keep all jobs on one "
            "type of node (docs/clusters.md), and run again with `--forcerun describe_machine` if that has "
            "changed."
        )


def describe_machine(compilers: list[str], output: str) -> None:
    host = describe(compilers)
    # This job holds the whole node, but SLURM may have bound its one task to a single core.
    if job := os.environ.get("SLURM_JOB_ID"):
        cores = subprocess.check_output(["squeue", "--noheader", "--format=%C", "--jobs", job], timeout=120)
        host = replace(host, affinity=int(cores))
    write_text(Path(output), to_json(asdict(host)))


def compile_build(build: Build, setting: Setting, output: str) -> None:
    _check_cpu(setting)
    with machine_lock(timing=False):
        record = run_build(build, setting.host, Path(output).parent, setting.config.budget.compile_seconds)
    write_text(Path(output), to_json(record))


def _revision() -> str | None:
    if not (WORKFLOW / ".git").exists():
        return None
    command = "git describe --always --dirty"
    return (
        subprocess.run(command, shell=True, cwd=WORKFLOW, capture_output=True, text=True).stdout.strip()
        or None
    )


def time_job(job: Job, setting: Setting, run: Path, stamp: str) -> None:
    # Imported here, because every compile job would otherwise pay for NumPy and SciPy.
    from tqdm import tqdm

    from convlab.diagnose.bisection import Bisection
    from convlab.measure.harness import Harness, Result

    _check_cpu(setting)
    config, result = setting.config, Result()
    built = {
        build: (read_json(path), artifact_path(build, path.parent)) for build, path in job.builds.items()
    }
    probes = None
    if PROBES in built:
        record, artifact = built[PROBES]
        if record["status"] != "ok":
            raise UserError(
                f"convlab needs a working C++ compiler (install g++, or set CXX): {record['reason']}"
            )
        probes = str(artifact)
    groups = [
        replace(
            group, cases=tuple(case.built(*built[case.build]) if case.build else case for case in group.cases)
        )
        for group in job.groups
    ]
    info: dict[str, Any] = {"builds": {build.name: record for build, (record, _) in built.items()}}
    with machine_lock(timing=True):
        started, conditions = datetime.now(UTC), Conditions()
        options = modules_of(groups), setting.cores, probes, any(group.thread_cache for group in groups)
        with Harness(config.timing, config.budget, config.seed, *options) as harness:
            if job.name == CAUSE_JOB:
                outcome = Bisection(
                    harness, job.groups[0], setting.host, lambda text: print(text, file=sys.stderr)
                ).run()
                result, info = outcome.result, {"builds": outcome.builds, "bisection": outcome.as_json()}
            else:
                for group in tqdm(
                    groups, job.name, unit="group", mininterval=1 if sys.stderr.isatty() else 20
                ):
                    result.extend(harness.measure(group))
        info |= {
            "started": started.isoformat(),
            "finished": datetime.now(UTC).isoformat(),
            "conditions": conditions.read(),
        }
    environment = {key: value for key, value in os.environ.items() if key.startswith(SETTING_PREFIXES)}
    info |= {
        "experiment": job.experiment,
        "fingerprint": job.fingerprint,
        "revision": _revision(),
        "host": asdict(setting.host),
        "threads": setting.cores,
        "timing": config.timing.model_dump(),
        "environment": {key: value for key, value in environment.items() if not key.endswith("_NUM_THREADS")},
    }
    store.commit(
        run,
        _portable(config.model_dump(mode="json")),
        job.name,
        _portable(info),
        _portable(result.cases),
        result.samples,
    )
    write_text(Path(stamp), "")


def publish(run: Path, planned: list[str] | None) -> None:
    """Reports on the run. With `planned`, jobs that the config no longer has leave the record first."""
    from convlab.report.write import write_report

    if planned is not None:
        store.retire(run, [job for job in store.stored_jobs(run) if job not in planned])
    with machine_lock(timing=False):
        write_report(run)
