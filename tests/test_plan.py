"""What outdates a job, and adding and removing an experiment."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from support import ROOT, TINY, jobs_in, plan_for, snakemake, write_config

from convlab_lab.experiments import load_config, registry
from convlab_lab.experiments.peers import avx2
from convlab_lab.files import to_json, write_text
from convlab_lab.machine.host import describe
from convlab_lab.toolchain.build import run_build
from convlab_lab.toolchain.own_builds import TUNED, tuned_for

FINGERPRINTS = """
from convlab_lab.experiments import load_config, registry
from convlab_lab.machine.host import describe
from convlab_lab.pipeline.plan import Plan
for job in Plan(load_config(), registry(), describe(), 2).jobs(["overhead", "gather"]):
    print(job.name, job.fingerprint)
"""


def jobs_for(config, **host_facts):
    return plan_for(config, **host_facts).jobs(registry())


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A checkout to edit, which the programs that a test starts import."""
    for name in (
        "config",
        "convlab",
        "convlab_base",
        "convlab_lab",
        "csrc",
        "envs",
        "profiles",
        "rules",
        "scripts",
    ):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "Snakefile", tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def outdated(before, after):
    """The jobs and the builds whose fingerprints differ."""
    jobs = {job.name for job in after if job.fingerprint not in {old.fingerprint for old in before}}
    folders = {folder for job in before for folder in job.builds.values()}
    return jobs, {
        build.name for job in after for build, folder in job.builds.items() if folder not in folders
    }


def test_a_new_compiler_torch_or_cpu_outdates_what_depends_on_it():
    config, host = load_config(local=False), describe(["c++", "g++", "clang++"])
    before = jobs_for(config)
    jobs, builds = outdated(before, jobs_for(config, compilers=host.compilers | {"clang++": "clang 99"}))
    assert jobs == {"flags"}
    assert {name.split(" | ")[0] for name in builds} == {"clang"}
    jobs, builds = outdated(before, jobs_for(config, versions=host.versions | {"torch": "9"}))
    assert {job.name for job in before} - jobs == {"limits", "flags-cause", "calibrate"}
    operators = {TUNED.name, tuned_for("float32", True).name}
    held = set() if avx2.why_not(host.architecture, host.features) else {f"{n} for AVX2" for n in operators}
    with_torch = {*operators, *held, tuned_for("float64").name, "FFT extension"}
    assert {name for name in builds if not name.startswith("route")} == with_torch
    jobs, builds = outdated(before, jobs_for(config, cpu_id="another"))
    assert jobs == {job.name for job in before}
    assert "gcc | native | rows-int-plain" in builds
    assert "gcc | O2 | rows-int-plain" not in builds


def test_editing_a_kernels_header_outdates_only_its_builds(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    config = load_config(["examples/kernel/config.yaml"])
    before = jobs_for(config)
    with (tmp_path / "examples/kernel/include/axpy.h").open("a") as header:
        header.write("// edited\n")
    jobs, builds = outdated(before, jobs_for(config))
    assert jobs == {"flags", "threads-scaling", "algorithms-sweep", "algorithms-workloads"}
    assert {name.split(" | ")[-1] for name in builds} == {"rows"}


def test_what_a_job_imports_outdates_it_and_nothing_else_does(copy):
    def fingerprints(**env):
        command = [sys.executable, "-c", FINGERPRINTS]
        return set(subprocess.check_output(command, cwd=copy, text=True, env=os.environ | env).splitlines())

    def changed_by(*names, **env):
        for name in names:
            edit(copy / name, "\n", "\n\n")
        seen.append(fingerprints(**env))
        return {line.split()[0] for line in seen[-1] - seen[-2]}

    seen = [fingerprints()]
    assert changed_by("convlab_base/linux.py") == changed_by("convlab_lab/stats.py") == {"overhead", "gather"}
    assert changed_by("convlab_lab/experiments/overhead/subjects.py") == {"overhead"}
    assert changed_by("convlab_lab/experiments/overhead/claims.py", "convlab_lab/report/drawing.py") == set()
    assert changed_by("csrc/tuned/gather.cpp") == changed_by(CONVLAB_ARCH_FLAGS="-mavx2 -mfma") == {"gather"}


def test_a_build_that_timed_out_is_tried_again_with_more_time(tmp_path, monkeypatch):
    def builds(seconds):
        plan = plan_for(load_config([], {"budget": {"compile_seconds": seconds}}))
        return plan.job("limits").builds, plan.setting.host

    monkeypatch.chdir(tmp_path)
    first, host = builds(0.001)
    assert builds(300)[0] == first
    [(build, folder)] = first.items()
    write_text(folder / "build.json", to_json(run_build(build, host, folder, 0.001)))
    assert builds(0.001)[0] == first != builds(300)[0]


def test_an_experiment_leaves_with_its_folder_its_line_and_its_sections(copy):
    shutil.rmtree(copy / "convlab_lab/experiments/overhead")
    edit(copy / "convlab_lab/experiments/__init__.py", '    "overhead",\n', "")
    for path in (copy / "config").glob("*.yaml"):
        path.write_text(re.sub(r"^overhead:.*\n( .*\n)*", "", path.read_text(), flags=re.M))
    assert "measure_gather" in jobs_in(snakemake(copy, "-n", "--configfile", "config/paper.yaml", root=copy))
    rest = write_config(copy, {key: value for key, value in TINY.items() if key != "overhead"})
    assert "overhead" not in snakemake(copy, "--cores", "2", "--configfile", rest, root=copy)


def test_an_experiment_added_as_the_docs_say_runs(copy):
    steps = (ROOT / "docs/architecture.md").read_text().partition("## Add an experiment")[2]
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", steps, re.S):
        write_text(copy / name, code)
    section = re.search(r"```yaml\n(.*?)```", steps, re.S)[1]
    [name] = yaml.safe_load(section)
    edit(copy / "config/config.yaml", "kernels:", f"{section}kernels:")
    edit(copy / "convlab_lab/experiments/__init__.py", '    "peers",\n', f'    "{name}",\n    "peers",\n')
    output = snakemake(copy, name, "--cores", "1", root=copy)
    assert re.search(rf"{name}-\w+ +(reproduced|not reproduced|inconclusive)", output)
    assert f"figures/{name}-" in (copy / "results/default/report.md").read_text()
