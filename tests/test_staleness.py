"""Ways in which a lab's state gets damaged or left behind, beyond those of test_lab_life.py."""

import fcntl
import os
import shutil
import subprocess
import time

import pandas as pd
import pytest
from support import PUZZLES, QUICK, jobs_in, record_of, snakemake, snakemake_command, write_config

from convlab_lab import store
from convlab_lab.cli import main
from convlab_lab.experiments import open_run
from convlab_lab.machine import variables

PLAIN = "import shiny\ndef inputs(): return 1\nvariants = {'first': lambda x: x}\n"
NATIVE = "def inputs(): return 1\ndef reference(x): return 1\ndef make_call(library, x): return library.f\n"
ARGUMENTS = ["--cores", "1", "--configfile", "mine.yaml"]


def configure(folder, **studies):
    write_config(folder, QUICK, dict.fromkeys(PUZZLES), {"studies": studies})


def install(folder, version):
    shutil.rmtree(folder / "site-packages", ignore_errors=True)
    for name in ("shiny/__init__.py", f"shiny-{version}.dist-info/METADATA"):
        (folder / "site-packages" / name).parent.mkdir(parents=True)
        (folder / "site-packages" / name).write_text(f"# {version}")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    (folder / "one.py").write_text(f"import sys\nsys.path.append('site-packages')\n{PLAIN}")
    install(folder, "1.0")
    configure(folder, one={"file": "one.py"})
    snakemake(folder, *ARGUMENTS)
    return folder


@pytest.fixture
def lab(measured, tmp_path):
    return shutil.copytree(measured, tmp_path / "lab")


def test_a_copied_run_and_touch_hide_no_change(lab):
    shutil.copytree(lab / "results/default", lab / "results/v2")
    assert "measure_one" not in jobs_in(snakemake(lab, "-n", *ARGUMENTS, "--config", "run=v2"))
    (lab / "one.py").write_text((lab / "one.py").read_text() + "# edited")
    snakemake(lab, "--touch", *ARGUMENTS)
    for run in ("default", "v2"):
        assert jobs_in(snakemake(lab, "-n", *ARGUMENTS, "--config", f"run={run}"))["measure_one"] == 1
        assert open_run(lab / "results" / run).outdated == {"study-one"}


def test_a_study_that_the_config_does_not_name_keeps_its_samples(lab):
    before = record_of(lab / "results/default")
    configure(lab, onee={"file": "one.py"})
    assert 'Did you mean "onee"?' in snakemake(lab, "one", *ARGUMENTS, check=False)
    snakemake(lab, *ARGUMENTS)
    assert before.items() <= record_of(lab / "results/default").items()


def test_a_mistyped_target_or_a_forgotten_config_is_named(lab, monkeypatch, capsys):
    monkeypatch.chdir(lab)
    for words, advice in [(["onne", *ARGUMENTS], 'mean "one"'), (["one"], "forgotten --configfile")]:
        assert main(["run", *words]) == 2
        assert advice in capsys.readouterr().err


def test_a_run_on_another_disk_or_copied_out_of_its_lab_is_not_called_outdated(lab, tmp_path):
    (tmp_path / "disk").mkdir()
    (lab / "results").symlink_to((lab / "results").rename(tmp_path / "disk/results"))
    assert not open_run(lab / "results/default").outdated
    assert not open_run(tmp_path / "disk/results/default").outdated


@pytest.mark.slow
def test_a_new_package_or_variable_is_timed_again_and_named(lab, capsys):
    install(lab, "2.0")
    output = snakemake(lab, *ARGUMENTS, env={"OMP_PROC_BIND": "true", "MY_TOKEN": "hush"})
    assert "Timing study-one, since the variable OMP_PROC_BIND has changed." in output
    [before] = (lab / "results/default/replaced").iterdir()
    assert f"went to results/default/replaced/{before.name}" in output
    assert not [path for path, content in record_of(lab / "results/default").items() if b"hush" in content]
    main(["compare", str(before), str(lab / "results/default"), "--out", str(lab / "comparison")])
    lines = capsys.readouterr().out.splitlines()
    assert [line for line in lines if all(word in line for word in ("shiny", "1.0", "2.0"))]
    assert [line for line in lines if "OMP_PROC_BIND" in line]


def test_only_variables_that_steer_performance_count(monkeypatch):
    before = variables.steering()
    for name in ("TERM", "SSH_TTY", "PWD", "SHLVL", "OMP_NUM_THREADS", "MKL_ROOT", "NUMBA_CACHE_DIR"):
        monkeypatch.setenv(name, "another")
    assert variables.steering() == before
    names = ["OPENBLAS_CORETYPE", "ATEN_CPU_CAPABILITY", "NPY_DISABLE_CPU_FEATURES", "MALLOC_ARENA_MAX"]
    for name in names:
        monkeypatch.setenv(name, "another")
    assert variables.steering() == before | dict.fromkeys(names, "another")


@pytest.mark.slow
def test_samples_belong_to_the_code_that_was_there_when_the_lock_came(lab, tmp_path):
    original, lock = (lab / "one.py").read_text(), tmp_path / "lock"
    command, env = snakemake_command("--forcerun", "measure_one", *ARGUMENTS), {"CONVLAB_LOCK": str(lock)}
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        with subprocess.Popen(
            command, cwd=lab, env=os.environ | env, stderr=subprocess.PIPE, text=True
        ) as process:
            assert any("Waiting for other convlab work" in line for line in process.stderr)
            (lab / "one.py").write_text(original.replace("first", "edited"))
            time.sleep(0.1)
            fcntl.flock(held, fcntl.LOCK_UN)
            process.stderr.read()
    assert {case.variant for case in open_run(lab / "results/default").cases} >= {"edited"}
    (lab / "one.py").write_text(original)
    assert open_run(lab / "results/default").outdated == {"study-one"}


@pytest.mark.slow
def test_a_study_stays_until_it_is_switched_off_and_then_comes_back_untimed(lab):
    run, before = lab / "results/default", record_of(lab / "results/default")
    configure(lab, two={"file": "one.py"})
    snakemake(lab, "two", *ARGUMENTS)
    assert before.items() <= record_of(run).items()
    assert set(pd.read_csv(run / "summary.csv").experiment) == {"one", "two"}
    configure(lab, one=None, two={"file": "one.py"})
    assert "The samples of study-one went to results/default/replaced/" in snakemake(lab, *ARGUMENTS)
    assert list(store.stored_jobs(run)) == ["study-two"]
    configure(lab, one={"file": "one.py"})
    assert "came back" in snakemake(lab, "one", *ARGUMENTS)
    assert before.items() <= record_of(run).items()
    assert not list((run / "replaced").iterdir())


@pytest.mark.slow
def test_a_study_that_cannot_be_built_fails_with_its_report_until_that_is_put_right(tmp_path):
    (tmp_path / "n.py").write_text(NATIVE)
    (tmp_path / "k.c").write_text("int g(void); int f(void) { return g(); }")
    study = {"file": "n.py", "sources": "k.c", "compilers": {"gcc": "gcc"}, "sets": {"a": "-L. -limpl"}}
    configure(tmp_path, n=study)
    run = tmp_path / "results/default"
    assert "no case of n could be timed" in snakemake(tmp_path, *ARGUMENTS, check=False)
    assert "cannot find -limpl" in (run / "report.html").read_text()
    command = "echo 'int g() { return 1; }' | gcc -fPIC -c -x c - -o g.o && ar rc libimpl.a g.o"
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert "other builds work now" in snakemake(tmp_path, *ARGUMENTS)
    assert {case.status for case in open_run(run).cases} == {"ok"}
