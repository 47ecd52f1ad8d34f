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
from support import (
    FIXTURE,
    PUZZLES,
    ROOT,
    TINY,
    jobs_in,
    record_of,
    snakemake,
    snakemake_command,
    write_config,
)

from convlab_base.errors import UserError
from convlab_lab import store
from convlab_lab.cli import main
from convlab_lab.experiments import open_run
from convlab_lab.pipeline.session import check_run_folder

SMOKE = ["--cores", "2", "--configfile", "config/smoke.yaml", "examples/kernel/config.yaml"]
ODD = "$(touch pwned); {x} <script>_100% é"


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
    for name in ("config", "envs", "examples", "profiles", "rules", "scripts"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "Snakefile", folder)
    # --max-threads defeats Snakemake's own way of keeping a job alone, which leaves only the lock.
    output = snakemake(folder, *SMOKE, "--max-threads", "1", root=folder)
    assert "flags-gap" in output
    assert "results/my-kernels/report.html" in output
    return folder


@pytest.mark.slow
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


@pytest.mark.slow
def test_timed_jobs_never_overlap(checkout):
    assert_apart(checkout / "results/my-kernels")


@pytest.mark.slow
def test_a_second_run_has_no_job(checkout):
    assert "Nothing to be done" in snakemake(checkout, *SMOKE, root=checkout)


@pytest.mark.slow
def test_snakemakes_own_report(checkout):
    snakemake(checkout, "flags", "--report", "workflow.html", *SMOKE[2:], root=checkout)
    assert "flags-matrix" in (checkout / "workflow.html").read_text()


@pytest.mark.slow
def test_the_rule_graph_shows_the_work(checkout):
    graph = snakemake(checkout, "--rulegraph", *SMOKE, root=checkout)
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[first], names[second]) for first, second in re.findall(r"(\d+) -> (\d+)", graph)}
    assert {("compile", "measure_flags"), ("measure_flags", "bisect"), ("bisect", "summarise")} <= edges
    for name in PUZZLES:
        assert set(pairwise([f"measure_{name}", "summarise", f"plot_{name}", "report"])) <= edges


@pytest.mark.slow
def test_lint_finds_only_the_missing_conda_environments(checkout):
    findings = re.findall(r"^ +\* (.*)", snakemake(checkout, "--lint", root=checkout, check=False), re.M)
    assert set(findings) == {"Specify a conda environment or container for each rule.:"}


@pytest.mark.slow
def test_each_job_reports_what_it_used(checkout):
    jobs = pd.read_csv(checkout / "results/my-kernels/jobs.csv")
    assert {"compile", "bisect", "measure_gather", "summarise", "plot_flags"} <= set(jobs.rule)
    assert (jobs.wall_s > 0).all()
    assert (jobs[jobs.rule.str.startswith("measure")][["cpu_s", "peak_bytes"]] > 0).all(axis=None)
    assert jobs.set_index("job").peak_bytes["gather"] > 2 * 50_000 * 100 * 4  # its two tables


@pytest.mark.slow
def test_a_dry_run_changes_nothing(checkout):
    def listing():
        return {path: path.stat().st_mtime_ns for path in (checkout / "results").rglob("*")}

    before = listing()
    assert (
        jobs_in(snakemake(checkout, "-n", *SMOKE, "--config", "seed=5", root=checkout))["measure_gather"] == 1
    )
    assert listing() == before


@pytest.mark.slow
def test_forcerun_times_that_job_again_and_no_other(checkout):
    before = store.stored_jobs(checkout / "results/my-kernels")
    snakemake(checkout, "gather", "--forcerun", "measure_gather", *SMOKE, root=checkout)
    after = store.stored_jobs(checkout / "results/my-kernels")
    assert [job for job in after if after[job] != before[job]] == ["gather"]


@pytest.mark.slow
def test_figures_never_cost_a_sample(checkout):
    run = checkout / "results/my-kernels"
    before, figures = record_of(run), sorted(run.glob("figures/[!.]*"))
    for folder in (run / "figures", run / "builds", run / "measured", checkout / ".snakemake"):
        shutil.rmtree(folder)
    for script in (checkout / "scripts").iterdir():
        script.touch()
    output = snakemake(checkout, "figures", *SMOKE, root=checkout)
    assert set(jobs_in(output)) <= {"figures", "report", "summarise", *(f"plot_{name}" for name in PUZZLES)}
    assert sorted(run.glob("figures/[!.]*")) == figures
    assert "outdated" not in output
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
    shutil.rmtree(tmp_path / ".snakemake")
    # The new set for both sources, and the build that had failed.
    assert jobs_in(snakemake(tmp_path, *arguments)) == {"compile": 3} | dict.fromkeys(
        ("measure_flags", "summarise", "plot_flags", "report", "require_samples", "all"), 1
    )
    assert [job for job, info in store.stored_jobs(run).items() if info != before[job]] == ["flags"]
    statuses = {case.variant: case.status for case in open_run(run).group("flags", "matrix").listed()}
    assert (statuses[f"gcc | ={ODD} | rows-int-plain"], statuses["gcc | O2 | broken"]) == ("ok", "failed")
    log = next(run.glob("logs/compile/gcc-O2-broken-*.log")).read_text()
    assert "-O2" in log
    assert "    1 | #error planted" in log
    assert "touch pwned" in (run / "figures/flags-matrix.svg").read_text()
    assert not list(tmp_path.rglob("pwned"))
    [kept] = (run / "replaced").iterdir()
    assert main(["compare", str(kept), str(run), "--out", str(tmp_path / "comparison")]) == 0


def workers_in(folder):
    found = psutil.process_iter(["cmdline", "cwd"])
    return [
        p
        for p in found
        if "convlab_lab.measure.server" in " ".join(p.info["cmdline"] or ()) and p.info["cwd"] == str(folder)
    ]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["kill -9", "Ctrl-C"])
def test_an_interrupted_run_carries_on(tmp_path, stop):
    arguments = ["--cores", "2", "--configfile", write_config(tmp_path, TINY, {"timing": {"rounds": 10}})]
    run = tmp_path / "results/tiny"
    with subprocess.Popen(
        snakemake_command(*arguments),
        cwd=tmp_path,
        start_new_session=True,
        # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        stderr=(tmp_path / "said").open("w"),
    ) as process:
        wait_until(lambda: list(run.glob("jobs/*.json")) and len(workers_in(tmp_path)) > 2)
        if stop == "kill -9":
            process.kill()  # Snakemake alone: its jobs must notice by themselves
        else:
            os.killpg(process.pid, signal.SIGINT)
    assert not (run / "report.html").exists()
    wait_until(lambda: not workers_in(tmp_path))
    assert not re.search("Traceback|RuleException", (tmp_path / "said").read_text())
    finished = store.stored_jobs(run)
    if stop == "kill -9":
        assert "--unlock" in snakemake(tmp_path, *arguments, check=False)
        snakemake(tmp_path, *arguments, "--unlock")
    for leftover in (run / "samples/.flags.csv.1.4194305.part", tmp_path / ".convlab-abc.4194305.part/a.o"):
        leftover.parent.mkdir(exist_ok=True)
        leftover.touch()
    snakemake(tmp_path, *arguments, env={"TMPDIR": str(tmp_path)})
    assert not list(tmp_path.rglob("*.part"))
    assert finished.items() <= store.stored_jobs(run).items()
    assert set(store.stored_jobs(run)) == {"limits", "flags"}


@pytest.mark.slow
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


def test_a_run_may_stop_short_of_its_report(tmp_path):
    config = write_config(tmp_path, TINY)
    assert "Report:" not in snakemake(tmp_path, "--until", "compile", "--cores", "2", "--configfile", config)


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


def test_ctrl_c_while_the_workflow_loads_is_quiet(tmp_path):
    compiler = tmp_path / "interrupting-cc"
    compiler.write_text("#!/bin/sh\nkill -INT $PPID\n")
    compiler.chmod(0o755)
    output = snakemake(tmp_path, "-n", check=False, env={"CXX": str(compiler)})
    assert "Traceback" not in output


@pytest.mark.slow
def test_samples_are_timed_again_only_for_a_reason(tmp_path):
    run = tmp_path / "results/tiny"
    arguments = [
        "--cores",
        "1",
        "--configfile",
        write_config(tmp_path, TINY, {"calibrate": {"comparisons": 1}}),
    ]
    snakemake(tmp_path, "all", "calibrate", *arguments)
    before = record_of(run)
    shutil.rmtree(run / "builds")
    (run / "measured/flags/flags.done").unlink()
    snakemake(tmp_path, *arguments)
    assert record_of(run) == before

    # A job that was not asked for stays, marked, when what it depends on changes.
    write_config(tmp_path, TINY, {"calibrate": {"comparisons": 2}})
    output = snakemake(tmp_path, *arguments)
    assert record_of(run) == before
    summary = pd.read_csv(run / "summary.csv")
    assert set(summary[summary.warning == "outdated"].experiment) == {"calibrate"}
    assert "The samples of “calibrate” are outdated" in output
    for shown in ("report.html", "figures/calibration.svg", "tables/calibration.tex"):
        assert "Outdated samples" in (run / shown).read_text()

    snakemake(tmp_path, "--forceall", *arguments)
    assert {path.stem for path, content in record_of(run).items() if content != before[path]} == {
        "flags",
        "limits",
    }


@pytest.mark.slow
def test_any_figure_or_table_of_a_stored_run_by_its_path(tmp_path):
    run = shutil.copytree(FIXTURE.with_name("skylake"), tmp_path / "results/theirs")
    before = record_of(run)
    products = ["figures/algorithms-map.pdf", "figures/algorithms-workload-resnet-56.png", "tables/noise.tex"]
    output = snakemake(tmp_path, "--cores", "2", *(f"results/theirs/{product}" for product in products))
    assert set(jobs_in(output)) == {"redraw_another_run"}
    assert all((run / product).stat().st_size for product in products)
    assert record_of(run) == before
    assert "Nothing to be done" in snakemake(tmp_path, "--cores", "2", f"results/theirs/{products[0]}")
    missing = "results/theirs/tables/algorithms-case.tex"
    refusal = snakemake(tmp_path, missing, "--cores", "2", "--config", "run=theirs", check=False)
    assert 'Did you mean "algorithms-cases"?' in refusal


@pytest.mark.slow
def test_another_workflow_uses_this_one_as_a_module(tmp_path):
    (tmp_path / "config").mkdir()
    write_config(tmp_path / "config", {"samples": ["a", "b"], "seed": "theirs"}, name="config.yaml")
    (tmp_path / "Snakefile").write_text(f"""
configfile: "config/config.yaml"

module convlab:
    snakefile: {str(ROOT / "Snakefile")!r}
    config: {TINY | {"run": 7, "a_key_of_theirs": 1}!r}

use rule * from convlab as convlab_*

rule count:
    default_target: True
    input: "results/7/summary.csv"
    output: "count.txt"
    shell: "grep -c ^flags {{input}} > {{output}}"
""")
    jobs = jobs_in(snakemake(tmp_path, "--cores", "2", "--config", "theirs=1", root=tmp_path))
    assert {name for name in jobs if "measure" in name} == {"convlab_measure_flags", "convlab_measure_limits"}
    assert (tmp_path / "count.txt").read_text() == "2\n"
