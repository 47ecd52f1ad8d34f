"""What outdates a job, and adding and removing an experiment."""

import re
import shutil

import pytest
import yaml
from support import ROOT, TINY, jobs_in, plan_for, snakemake, write_config

from convlab_lab.experiments import load_config, registry
from convlab_lab.files import write_text
from convlab_lab.machine.host import describe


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
    names = {name for job in before for name in job.builds.values()}
    return jobs, {build.name for job in after for build, name in job.builds.items() if name not in names}


def test_a_new_compiler_outdates_only_what_it_builds():
    config, host = load_config(local=False), describe(["c++", "g++", "clang++"])
    jobs, builds = outdated(jobs_for(config), jobs_for(config, compilers=host.compilers | {"clang++": "99"}))
    assert jobs == {"flags"}
    assert {name.split(" | ")[0] for name in builds} == {"clang"}


def test_a_lab_plans_the_same_wherever_it_lies(tmp_path, monkeypatch):
    plans = []
    for name in ("here", "there"):
        shutil.copytree(ROOT / "examples", tmp_path / name / "examples")
        monkeypatch.chdir(tmp_path / name)
        config = load_config(["examples/kernel/config.yaml", "examples/studies/config.yaml"])
        plans.append(plan_for(config).jobs(registry(config)))
    assert outdated(*plans) == (set(), set())


@pytest.mark.slow
def test_an_experiment_leaves_with_its_folder_its_line_and_its_sections(copy):
    shutil.rmtree(copy / "convlab_lab/experiments/overhead")
    edit(copy / "convlab_lab/experiments/__init__.py", '    "overhead",\n', "")
    for path in (copy / "config").glob("*.yaml"):
        path.write_text(re.sub(r"^overhead:.*\n( .*\n)*", "", path.read_text(), flags=re.M))
    assert "measure_gather" in jobs_in(snakemake(copy, "-n", "--configfile", "config/paper.yaml", root=copy))
    rest = write_config(copy, {key: value for key, value in TINY.items() if key != "overhead"})
    assert "overhead" not in snakemake(copy, "--cores", "2", "--configfile", rest, root=copy)


@pytest.mark.slow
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
