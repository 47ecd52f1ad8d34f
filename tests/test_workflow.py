"""The real workflow, as a user runs it."""

import os
import re
import shutil
import signal
import subprocess
import time
from itertools import pairwise
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
from support import ROOT, TINY, load_run, plan_for, snakemake, snakemake_command, write_config

from convlab import store
from convlab.cli import main
from convlab.config.loading import load_config
from convlab.convolution.cases import TUNED
from convlab.errors import UserError
from convlab.experiments import PUZZLES
from convlab.machine.host import describe
from convlab.pipeline.session import check_run_folder

SMOKE = ["--cores", "2", "--configfile", "config/smoke.yaml", "examples/kernel/config.yaml"]
ODD = "$(touch pwned); {x} <script>_100% é"


def record_of(run):
    return {
        path: path.read_bytes()
        for folder in ("samples", "cases", "jobs")
        for path in (run / folder).iterdir()
    }


def jobs_in(output):
    table = output.partition("Job stats:")[2].partition("total")[0]
    return {rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", table, re.M)}


def assert_apart(*runs):
    spans = sorted(
        (job["started"], job["finished"]) for run in runs for job in store.stored_jobs(run).values()
    )
    assert len(spans) > 1
    assert all(first[1] <= second[0] for first, second in pairwise(spans))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The smoke config with the example kernels, run in a folder with a space in its name."""
    folder = tmp_path_factory.mktemp("smoke") / "my checkout"
    for name in ("config", "examples", "profiles", "rules", "scripts"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "Snakefile", folder)
    # --max-threads defeats Snakemake's own way of keeping a job alone, which leaves only the lock.
    output = snakemake(folder, *SMOKE, "--max-threads", "1", root=folder)
    assert "flags-gap" in output
    assert "results/my-kernels/report.html" in output
    return folder


def test_all_five_experiments_are_measured_and_checked(checkout):
    summary = pd.read_csv(checkout / "results/my-kernels/summary.csv")
    assert summary[summary.status.isin(["failed", "wrong"])].empty
    timed = summary[summary.status == "ok"]
    assert set(timed.experiment) == {*PUZZLES, "limits"}
    assert timed[["median_s", "speedup", "error"]].notna().all(axis=None)
    assert {"convlab", "kernel: rows", "kernel: one-plane"} <= set(
        timed[timed.experiment == "algorithms"].variant
    )
    assert "kernel: rows" in set(timed[timed.experiment == "threads"].variant)
    assert {"gcc | O2 | rows", "route | jit"} <= set(timed[timed.experiment == "flags"].variant)
    assert {"workload strided", "workload half"} <= set(timed.group)
    assert len(pd.read_csv(checkout / "results/my-kernels/verdicts.csv")) == 17


def test_timed_jobs_never_overlap(checkout):
    assert_apart(checkout / "results/my-kernels")


def test_a_second_run_has_no_job(checkout):
    assert "Nothing to be done" in snakemake(checkout, *SMOKE, root=checkout)


def test_snakemakes_own_report(checkout):
    snakemake(checkout, "--report", "workflow.html", *SMOKE[2:], root=checkout)
    assert "flags-matrix" in (checkout / "workflow.html").read_text()


def test_figures_never_cost_a_sample(checkout):
    run = checkout / "results/my-kernels"
    before, figures = record_of(run), sorted(run.glob("figures/[!.]*"))
    for folder in (run / "figures", run / "builds", run / "stamps", checkout / ".snakemake"):
        shutil.rmtree(folder)
    for script in (checkout / "scripts").iterdir():
        script.touch()
    output = snakemake(checkout, "figures", "--cores", "2", "--config", "run=my-kernels", root=checkout)
    assert jobs_in(output) == {"figures": 1}
    assert sorted(run.glob("figures/[!.]*")) == figures
    assert record_of(run) == before


def test_a_new_flag_set_costs_only_its_builds_and_odd_names_stay_text(tmp_path):
    source = tmp_path / "my sources" / "planted (1).cpp"
    source.parent.mkdir()
    source.write_text("#error planted")
    base = {"run": ODD, "kernels": {"broken": {"sources": str(source)}}}
    arguments = ["--cores", "2", "--configfile", write_config(tmp_path, TINY, base)]
    snakemake(tmp_path, *arguments)
    [run] = (tmp_path / "results").iterdir()
    before = store.stored_jobs(run)
    write_config(tmp_path, TINY, base, {"flags": {"sets": {f"={ODD}": "-O1 '-DA=$(touch pwned);{}'"}}})
    assert jobs_in(snakemake(tmp_path, *arguments)) == {"compile": 2, "time": 1, "publish": 1, "all": 1}
    assert [job for job, info in store.stored_jobs(run).items() if info != before[job]] == ["flags"]
    statuses = {case.variant: case.status for case in load_run(run).group("flags", "matrix").listed()}
    assert (statuses[f"gcc | ={ODD} | rows-int-plain"], statuses["gcc | O2 | broken"]) == ("ok", "failed")
    assert "touch pwned" in (run / "figures/flags-matrix.svg").read_text()
    assert not list(tmp_path.rglob("pwned"))
    [kept] = (run / "replaced").iterdir()
    assert main(["compare", str(kept), str(run), "--out", str(tmp_path / "comparison")]) == 0


def workers_in(folder):
    found = psutil.process_iter(["cmdline", "cwd"])
    return [
        p
        for p in found
        if "convlab.measure.server" in (p.info["cmdline"] or ()) and p.info["cwd"] == str(folder)
    ]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("stop", ["kill -9", "Ctrl-C"])
def test_an_interrupted_run_carries_on(tmp_path, stop):
    arguments = ["--cores", "2", "--configfile", write_config(tmp_path, TINY, {"timing": {"rounds": 10}})]
    run = tmp_path / "results/tiny"
    with subprocess.Popen(snakemake_command(*arguments), cwd=tmp_path, start_new_session=True) as process:
        wait_until(lambda: list(run.glob("stamps/*")) and len(workers_in(tmp_path)) > 2)
        if stop == "kill -9":
            process.kill()  # Snakemake alone: its jobs must notice by themselves
        else:
            os.killpg(process.pid, signal.SIGINT)
    wait_until(lambda: not workers_in(tmp_path))
    finished = store.stored_jobs(run)
    if stop == "kill -9":
        assert "--unlock" in snakemake(tmp_path, *arguments, check=False)
        snakemake(tmp_path, *arguments, "--unlock")
    snakemake(tmp_path, *arguments)
    assert finished.items() <= store.stored_jobs(run).items()
    assert set(store.stored_jobs(run)) == {"limits", "flags"}


def test_two_runs_never_time_at_once(tmp_path):
    config = write_config(tmp_path, TINY)
    commands = [
        snakemake_command("--cores", "1", "--configfile", config, "--config", f"run={name}")
        for name in ("007", "b")
    ]
    assert [
        process.wait() for process in [subprocess.Popen(command, cwd=tmp_path) for command in commands]
    ] == [0, 0]
    assert_apart(tmp_path / "results/007", tmp_path / "results/b")


def test_a_bad_config_stops_before_any_job(tmp_path):
    output = snakemake(
        tmp_path, "--cores", "1", "--configfile", write_config(tmp_path, {"sed": 1}), check=False
    )
    assert 'mine.yaml: sed: unknown key. Did you mean "seed"?' in output
    assert "Traceback" not in output
    assert not (tmp_path / "results").exists()


def test_a_full_disk_or_read_only_folder_stops_before_any_job(tmp_path, monkeypatch):
    check_run_folder(tmp_path / "results/new")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
        with pytest.raises(UserError, match="the disk is full"):
            check_run_folder(tmp_path / "results/new")
    monkeypatch.setattr(os, "access", lambda *arguments: False)  # root may write anywhere
    with pytest.raises(UserError, match="is read-only"):
        check_run_folder(tmp_path / "results/new")


def outdated(before, after):
    """The jobs and the builds whose fingerprints differ."""
    jobs = {name for name, job in after.jobs.items() if job.fingerprint != before.jobs[name].fingerprint}
    return jobs, {build.name for folder, build in after.builds.items() if folder not in before.builds}


def test_a_new_compiler_torch_or_cpu_outdates_what_depends_on_it():
    config, host = load_config(local=False), describe(["c++", "g++", "clang++"])
    before = plan_for(config)
    jobs, builds = outdated(before, plan_for(config, compilers=host.compilers | {"clang++": "clang 99"}))
    assert jobs == {"flags"}
    assert {name.split(" | ")[0] for name in builds} == {"clang"}
    jobs, builds = outdated(before, plan_for(config, versions=host.versions | {"torch": "9"}))
    assert set(before.jobs) - jobs == {"limits", "flags-cause", "calibrate"}
    assert {name for name in builds if not name.startswith("route")} == {TUNED.name, "FFT extension"}
    jobs, builds = outdated(before, plan_for(config, cpu_id="another"))
    assert jobs == set(before.jobs)
    assert "gcc | native | rows-int-plain" in builds
    assert "gcc | O2 | rows-int-plain" not in builds


def test_editing_a_kernels_header_outdates_only_its_builds(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    config = load_config(["examples/kernel/config.yaml"])
    before = plan_for(config)
    assert before.jobs
    with (tmp_path / "examples/kernel/include/axpy.h").open("a") as header:
        header.write("// edited\n")
    jobs, builds = outdated(before, plan_for(config))
    assert jobs == {"flags", "threads-scaling", "algorithms-sweep", "algorithms-workloads"}
    assert {name.split(" | ")[-1] for name in builds} == {"rows"}
