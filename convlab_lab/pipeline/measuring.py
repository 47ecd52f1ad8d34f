"""What the rules that measure and bisect run."""

import logging
import os
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from convlab_base.errors import UserError
from convlab_base.paths import LAB, WORKFLOW
from convlab_lab import reads, store
from convlab_lab.config.schema import Budget, Timing
from convlab_lab.currency import Expected, why_outdated
from convlab_lab.diagnose.bisection import Bisection
from convlab_lab.experiments import open_run, registry
from convlab_lab.files import read_json
from convlab_lab.machine.conditions import Conditions
from convlab_lab.machine.host import CONDA_ENVIRONMENT, Host
from convlab_lab.machine.lock import machine_lock
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Group
from convlab_lab.measure.timed import rows_of
from convlab_lab.pipeline.building import check_cpu, check_threads
from convlab_lab.pipeline.plan import Job
from convlab_lab.pipeline.script import packages_of
from convlab_lab.revision.revisions import revision_of
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.own_builds import PROBES
from convlab_lab.toolchain.spec import Build, Built

logger = logging.getLogger(__name__)
HARNESS = ("measure/*.py", "stats.py")  # what takes the samples, outside the workers
SEARCH = ("diagnose/bisection.py", "diagnose/differences.py", "diagnose/remedies.py", "diagnose/search.py")


@dataclass(frozen=True)
class Measurement:
    job: Job
    run: Path
    config: dict[str, Any]  # as the record keeps it
    host: Host
    expected: Expected
    cores: int
    began: str  # this invocation, whose replaced jobs go to one folder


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


def _time(task: Measurement, built: dict[Build, Built]) -> list[str]:
    """The contents of the job's files."""
    job, timing, budget = task.job, Timing(**task.config["timing"]), Budget(**task.config["budget"])
    experiment = registry(stored=[{"experiment": job.experiment, "family": job.family}])[job.experiment]
    groups, probes = with_builds(job.groups, built)
    info: dict[str, Any] = {"builds": {build.name: record for build, (record, _) in built.items()}}
    with machine_lock(timing=True):
        own = [path for pattern in (*HARNESS, *(SEARCH if job.after else ())) for path in LAB.glob(pattern)]
        seen = [(path, reads.stamp(path)) for path in (*job.files, *own)]
        before = os.times()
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
    records = [*(record for record, _ in built.values()), *info["builds"].values()]
    observed = reads.recorded([*seen, *harness.seen(), *harness.also_seen], Path.cwd())
    read = reads.merged([observed, *(record["reads"] for record in records)])
    users = next((case.sources for group in job.groups for case in group.cases if case.sources), None)
    info |= {
        "experiment": job.experiment,
        "fingerprint": job.fingerprint,
        "family": job.family,
        "revision": revision_of(WORKFLOW) if (WORKFLOW / ".git").exists() else None,
        "user_revision": revision_of(users[0] if users[0].is_dir() else users[0].parent) if users else None,
        "sources": {name: content for name, content in read.items() if content and reads.is_users(name)},
        "packages": reads.packages_in(read),
        "host": {key: value for key, value in asdict(task.host).items() if key != "variables"},
        "threads": task.cores,
        "timing": timing.model_dump(),
        "builds": {
            name: {k: v for k, v in build.items() if k != "reads"} for name, build in info["builds"].items()
        },
        "build_names": sorted(set(job.builds.values())),
        "retried": _retried(job, built),
        "used": {
            "wall_s": info["conditions"]["wall_seconds"],
            "cpu_s": round(sum(os.times()[:4]) - sum(before[:4]), 2),
            "peak_bytes": psutil.Process().memory_info().rss + harness.peak_bytes,
        },
    }
    info = _portable(info) | {"environment": task.host.variables, "reads": read}
    cases, samples = rows_of(timed)
    return store.job_texts(info, _portable(cases), samples)


def _retried(job: Job, built: dict[Build, Built]) -> list[str]:
    return sorted({job.builds[build] for build, (record, _) in built.items() if record.get("is_retried")})


def _build(task: Measurement, outputs: Iterable[Path]) -> dict[Build, Built]:
    """From the cache, unless a file has changed since the rules compiled, or they failed."""
    failures = {path.stem: read_json(path) for path in outputs if path.stat().st_size}
    failed = {build: (failures[name], Path()) for build, name in task.job.builds.items() if name in failures}
    builder = Builder(task.host, task.config["budget"]["compile_seconds"])
    with machine_lock(timing=False):
        built = builder(task.job.builds.keys() - failed) | failed
    return {build: built[build] for build in task.job.builds}


def measure(task: Measurement, request: Path, builds: Iterable[Path]) -> None:
    """A job that runs without a reason in its request was forced. Any other is timed only if it must be."""
    run, job, config = task.run, task.job, _portable(task.config)
    is_forced = not request.read_bytes()
    check_cpu(task.host)
    (run / "builds").mkdir(exist_ok=True)  # which tells a run from a copy of its record
    with packages_of(CONDA_ENVIRONMENT in task.host.versions):
        built = _build(task, builds)

        def reason(info: dict[str, Any] | None) -> str | None:
            if not info:
                return "it has no samples"
            if found := why_outdated(info, task.expected, Path.cwd()):
                return found
            return "other builds work now" if info["retried"] != _retried(job, built) else None

        why = "it was forced" if is_forced else reason(store.stored_jobs(run).get(job.name))
        if not why:
            logger.info("The record already has these samples.")
        elif is_forced or not store.restore(run, config, job.name, lambda info: not reason(info), task.began):
            check_threads(task.host, task.cores)
            logger.warning("Timing %s, since %s.", job.name, why)
            store.commit(run, config, job.name, _time(task, built), task.began)
