"""What the rules that measure and bisect run."""

import logging
import os
import shutil
import sys
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from convlab_base.errors import UserError
from convlab_base.paths import WORKFLOW
from convlab_lab import store
from convlab_lab.config.schema import Budget, Timing
from convlab_lab.diagnose.bisection import Bisection
from convlab_lab.experiments import open_run, registry
from convlab_lab.files import read_json, write_text
from convlab_lab.machine.conditions import Conditions
from convlab_lab.machine.host import Host
from convlab_lab.machine.lock import machine_lock
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Group
from convlab_lab.measure.timed import rows_of
from convlab_lab.pipeline.building import check_cpu, check_threads
from convlab_lab.pipeline.plan import MEASURED_FILES, Job
from convlab_lab.pipeline.revisions import revision_of
from convlab_lab.pipeline.script import Usage
from convlab_lab.toolchain.build import artifact_path
from convlab_lab.toolchain.own_builds import PROBES
from convlab_lab.toolchain.spec import Build

logger = logging.getLogger(__name__)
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
    "CONVLAB_ARCH_FLAGS",
)


@dataclass(frozen=True)
class Measurement:
    job: Job
    run: Path
    config: dict[str, Any]  # as the record keeps it
    host: Host
    cores: int
    is_forced: bool


def _portable(value: Any) -> Any:
    """Shortens the paths of this machine, so that a run can be shared."""
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_portable, value))
    if not isinstance(value, str):
        return value
    environment = [(Path(sys.prefix), "$VIRTUAL_ENV/")] if sys.prefix != sys.base_prefix else []
    for folder, short in [*environment, (Path.cwd(), ""), (Path.home(), "~/")]:
        value = value.replace(f"{folder}/", short) if folder != folder.parent else value
    return value


def with_builds(
    groups: list[Group], built: dict[Build, tuple[dict[str, Any], Path]]
) -> tuple[list[Group], str | None]:
    """The groups now that their builds have run, and the probes' library."""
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
        for group in groups
    ]
    return groups, probes


def _time(task: Measurement, usage: Usage) -> list[str]:
    """The contents of the job's files."""
    job, timing, budget = task.job, Timing(**task.config["timing"]), Budget(**task.config["budget"])
    experiment = registry(stored=[{"experiment": job.experiment, "family": job.family}])[job.experiment]
    built = {
        build: (read_json(folder / "build.json"), artifact_path(build, folder))
        for build, folder in job.builds.items()
    }
    groups, probes = with_builds(job.groups, built)
    info: dict[str, Any] = {"builds": {build.name: record for build, (record, _) in built.items()}}
    with machine_lock(timing=True):
        started, conditions = datetime.now(UTC), Conditions()
        with Harness(timing, budget, task.config["seed"], task.cores, probes) as harness:
            harness.prepare(groups)
            for module in ("scipy.special", "pandas"):  # now, while the workers' server imports its own
                import_module(module)
            groups = experiment.complete(groups, harness)
            if job.after:
                group = experiment.choose(groups, partial(open_run, task.run))
                outcome = Bisection(harness, group, task.host, logger.info).run()
                timed, info = [outcome.result], {"builds": outcome.builds, "bisection": outcome.as_json()}
            else:
                timed = experiment.time(groups, harness)
        info |= {
            "started": started.isoformat(),
            "finished": datetime.now(UTC).isoformat(),
            "conditions": conditions.read(),
        }
    usage.peak_bytes = harness.peak_bytes
    environment = {key: value for key, value in os.environ.items() if key.startswith(SETTING_PREFIXES)}
    info |= {
        "experiment": job.experiment,
        "fingerprint": job.fingerprint,
        "family": job.family,
        "revision": revision_of(WORKFLOW) if (WORKFLOW / ".git").exists() else None,
        "user_revision": revision_of(Path(next(iter(job.sources))).parent) if job.sources else None,
        "sources": {_portable(path): digest for path, digest in job.sources.items()},
        "host": asdict(task.host),
        "threads": task.cores,
        "timing": timing.model_dump(),
        "environment": {key: value for key, value in environment.items() if not key.endswith("_NUM_THREADS")},
    }
    cases, samples = rows_of(timed)
    return store.job_texts(_portable(info), _portable(cases), samples)


def _texts(paths: Collection[Path]) -> list[str]:
    return [path.read_bytes().decode() for path in paths]


def _is_published(run: Path, job: Job) -> bool:
    return store.stored_jobs(run).get(job.name, {}).get("fingerprint") == job.fingerprint


def discard_outputs(run: Path, job: str, keep: Path | None = None) -> None:
    """Their samples are in replaced/ by now, and Snakemake would take them for up to date."""
    for folder in run.glob(f"measured/*/{job}.*"):
        if folder != keep:
            shutil.rmtree(folder)


def publish(run: Path, config: dict[str, Any], job: Job, again: bool = False) -> None:
    """Copies a job's outputs into the record."""
    if again or not _is_published(run, job):
        texts = _texts([run / job.folder / name for name in MEASURED_FILES])
        store.commit(run, _portable(config), job.name, texts)
        discard_outputs(run, job.name, keep=run / job.folder)


def measure(task: Measurement, usage: Usage) -> None:
    run, job = task.run, task.job
    # Snakemake also reruns a job for a touched script or a deleted output, which is no reason to time again.
    is_known = _is_published(run, job) and not task.is_forced
    if is_known:
        logger.info("The record already has these samples.")
        texts = _texts(store.job_files(run, job.name))
    else:
        check_cpu(task.host)
        check_threads(task.host, task.cores)
        texts = _time(task, usage)
    for name, text in zip(MEASURED_FILES, texts, strict=True):
        write_text(run / job.folder / name, text)
    publish(run, task.config, job, again=not is_known)
