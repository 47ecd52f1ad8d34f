"""Other people's machines, from made-up copies of the kernel's files."""

import fcntl
from dataclasses import replace

import pytest
from support import plan_for, run_of, synthetic_run

from convlab_base import linux
from convlab_base.errors import UserError
from convlab_lab.experiments import load_config
from convlab_lab.experiments.threads.claims import facts
from convlab_lab.machine.host import available_memory, describe
from convlab_lab.machine.lock import machine_lock
from convlab_lab.measure.harness import Harness
from convlab_lab.pipeline.building import check_threads

MB = 10**6
HYBRID = {"affinity": 6, "performance_cores": [[0, 1], [2, 3]], "efficiency_cores": [[4], [5]]}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def siblings(*lists):
    return {f"system/cpu/cpu{cpu}/topology/thread_siblings_list": text for cpu, text in enumerate(lists)}


def capacities(*values):
    return {f"system/cpu/cpu{cpu}/cpu_capacity": value for cpu, value in enumerate(values)}


INTEL = siblings("0-1", "0-1", "2-3", "2-3", "4", "5") | {"cpu_atom/cpus": "4-5"}


@pytest.mark.parametrize(
    ("files", "cpus", "performance", "efficiency", "rotation"),
    [
        ({}, [0, 1], [[0], [1]], [], [0, 1]),
        (siblings("0,2", "1,3", "0,2", "1,3"), [0, 1, 2, 3], [[0, 2], [1, 3]], [], [0, 1, 2, 3]),
        (INTEL, [0, 1, 2, 3, 4, 5], [[0, 1], [2, 3]], [[4], [5]], [0, 2, 1, 3]),
        (INTEL, [4, 5], [], [[4], [5]], [4, 5]),
        (capacities(414, 414, 1002, 1024), [0, 1, 2, 3], [[2], [3]], [[0], [1]], [2, 3]),
    ],
)
def test_cores_are_told_apart(files, cpus, performance, efficiency, rotation, tmp_path, monkeypatch):
    write(tmp_path, files)
    monkeypatch.setattr(linux, "CPUS", tmp_path / "system/cpu")
    monkeypatch.setattr(linux, "affinity", lambda: cpus)
    host = describe()
    assert (host.performance_cores, host.efficiency_cores) == (performance, efficiency)
    assert linux.rotation() == rotation


def test_one_thread_a_performance_core_is_tried_and_the_cores_are_reported():
    config = load_config([], {"threads": {"oversubscribe": []}}, local=False)
    groups = plan_for(config, **HYBRID).job("threads-causes").groups
    [crowded] = (group for group in groups if group.id == "oversubscribed")
    assert [case.threads for case in crowded.cases] == [1, 2, 3, 6]
    record = synthetic_run(lambda *case: 1e-3, experiments=["threads"])
    for job in record.jobs.values():
        job["host"] = job["host"] | HYBRID
    assert facts(run_of(record))["physical cores"] == (
        "2 performance cores with 4 hardware threads, and 2 efficiency cores with 2 hardware threads"
    )


@pytest.mark.parametrize(
    "files",
    [
        {
            "own": "0::/job/step",
            "job/step/memory.max": "max",
            "job/memory.max": 90 * MB,
            "job/memory.current": 50 * MB,
            "job/memory.stat": f"anon {30 * MB}\ninactive_file {15 * MB}\nactive_file {5 * MB}",
        },
        {
            "own": "4:memory:/job\n1:cpu:/",
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/job/memory.limit_in_bytes": 90 * MB,
            "memory/job/memory.usage_in_bytes": 50 * MB,
            "memory/job/memory.stat": f"inactive_file 0\ntotal_inactive_file {20 * MB}",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_rounds_are_split_by_a_cgroups_memory_limit(files, tmp_path, monkeypatch):
    write(tmp_path, files)
    monkeypatch.setattr(linux, "CGROUPS", tmp_path)
    monkeypatch.setattr(linux, "OWN_CGROUPS", tmp_path / "own")
    assert (describe().memory_bytes, available_memory()) == (90 * MB, 60 * MB)
    config = load_config(local=False)
    with Harness(config.timing, config.budget, 0, 1) as harness:
        assert harness._rounds._room == 30 * MB


@pytest.mark.parametrize("timing", [True, False])
def test_the_lock_works_where_flock_is_a_byte_range_lock_as_on_nfs(timing, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVLAB_LOCK", str(tmp_path / "lock"))
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)
    with machine_lock(timing=timing):
        assert (tmp_path / "lock").stat().st_mode & 0o666 == 0o666  # so that every user can do the same


def test_a_job_with_fewer_cpus_than_planned_times_nothing():
    here = describe()
    with pytest.raises(UserError, match="planned for 999 threads"):
        check_threads(replace(here, affinity=999, quota=None), 999)
    check_threads(here, 999)  # timing.threads asks for more than the machine has
