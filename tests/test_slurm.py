"""The workflow through Snakemake's SLURM executor, on a real one-node cluster."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time

import pytest
from support import ROOT, TINY, jobs_in, snakemake, write_config

from convlab_lab.experiments import open_run

SEARCH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return [str(server.getsockname()[1]) for server in (first, second)]


@pytest.fixture
def cluster():
    if not all(shutil.which(program, path=SEARCH) for program in ("slurmctld", "slurmd", "munged")):
        pytest.skip("SLURM and munge are not installed")
    # A short path, as a socket's is limited to 107 bytes.
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w+") as log:  # noqa: PTH123
        env = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": SEARCH}
        command = ["bash", ROOT / "tests/slurm_cluster.sh", folder, *free_ports()]
        with subprocess.Popen(command, env=env, stdout=log, stderr=log) as daemons:
            try:
                for _ in range(60):
                    time.sleep(0.5)
                    state = subprocess.run(
                        ["sinfo", "-ho%t"], env=env, capture_output=True, text=True, timeout=60
                    ).stdout
                    if state.strip() == "idle" or daemons.poll() is not None:
                        break
                log.seek(0)
                assert state.strip() == "idle", log.read()
                yield env | {"PATH": os.pathsep.join([f"{folder}/bin", SEARCH])}
            finally:
                daemons.terminate()


def arguments_for(folder, *layers):
    return [
        "--profile",
        ROOT / "config/slurm",
        "--configfile",
        write_config(folder, TINY, *layers),
        "--slurm-no-account",
        "--slurm-status-command=squeue",
        "--slurm-init-seconds-before-status-checks=1",
        "--seconds-between-status-checks=1",
    ]


@pytest.mark.slow
def test_builds_fan_out_and_timed_jobs_take_the_node(cluster, tmp_path):
    (tmp_path / "mine.py").write_text("def inputs(): return -1\nvariants = {'abs': abs}\n")
    arguments = arguments_for(tmp_path, {"studies": {"mine": {"file": "mine.py"}}})
    arguments += ["--set-resources", "measure_flags:runtime=30", "measure_limits:runtime=40"]
    snakemake(tmp_path, *arguments, env=cluster)
    run = open_run(tmp_path / "results/tiny")
    assert run.group("flags", "matrix").case("build:gcc | O2 | rows-int-plain").ok
    assert run.group("mine", "cell:no axes").case("variant:abs").ok
    cores = len(os.sched_getaffinity(0))
    assert run.host["affinity"] == cores

    # Each job's rule, CPUs, minutes and memory, as the controller recorded them.
    command = ["squeue", "--states=all", "--noheader", "--format=%k|%C|%l|%m"]
    lines = subprocess.run(command, env=cluster, capture_output=True, text=True, check=True).stdout.split()
    jobs = sorted(
        (comment.split("_wildcards")[0], int(cpus), *rest)
        for comment, cpus, *rest in (line.split("|") for line in lines)
    )
    assert [job[:2] for job in jobs] == [("rule_compile", 1)] * 2 + [
        (f"rule_{name}", cores)
        for name in ("describe_machine", "measure_flags", "measure_limits", "measure_mine")
    ]
    assert [job[2:] for job in jobs[-3:-1]] == [(f"{minutes}:00", "10000M") for minutes in (30, 40)]
    assert "Nothing to be done" in snakemake(tmp_path, *arguments, env=cluster)
    assert "Nothing to be done" in snakemake(tmp_path, "-n", *arguments, env=cluster)
    snakemake(tmp_path, "--report", "workflow.html", *arguments, env=cluster)
    assert "flags-matrix" in (tmp_path / "workflow.html").read_text()

    # A dry run plans for the node, whatever the machine that it runs on.
    [node] = (tmp_path / "results/tiny/machines").iterdir()
    node.write_text(json.dumps(json.loads(node.read_text()) | {"cpu_id": "another"}))
    assert jobs_in(snakemake(tmp_path, "-n", *arguments, env=cluster))["measure_flags"] == 1


def test_a_first_dry_run_lists_the_work(tmp_path):
    assert jobs_in(snakemake(tmp_path, "-n", *arguments_for(tmp_path)))["measure_flags"] == 1


@pytest.mark.slow
def test_with_fewer_cores_than_the_node_has_only_those_are_timed(cluster, tmp_path):
    snakemake(tmp_path, "--cores", "1", *arguments_for(tmp_path), env=cluster)
    run = open_run(tmp_path / "results/tiny")
    assert run.host["affinity"] == len(os.sched_getaffinity(0))
    assert {case.threads for case in run.cases} == {1}
