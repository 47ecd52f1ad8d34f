"""`convlab compare --against`, in a user's repository. Planted naps stand for slow code."""

import json
import shutil
import subprocess

import pytest
from support import ROOT, write_config

from convlab_lab.cli import main
from convlab_lab.measure import gate
from convlab_lab.stats import Interval

STUDY = """
import random
from library import NAP, work
def inputs(n): return random.random(), n
def reference(x, n): return x * n
variants = {"work": work, "steady": lambda x, n: x * n}
"""
LIBRARY = """
import time
NAP = 0.001
def work(x, n):
    time.sleep(NAP)
    return x * n
"""


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *identity, *arguments], text=True)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def repository(tmp_path, monkeypatch):
    folder = tmp_path / "my repository"
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "mine.py").write_text(STUDY)
    (folder / "library.py").write_text(LIBRARY)
    shutil.copytree(ROOT / "examples/kernel", folder / "kernel")
    kernels = {"rows": {"sources": "kernel/conv.cpp", "include": "kernel/include"}}
    studies = {"mine": {"file": "mine.py", "axes": {"n": [2]}}}
    quick = {"flags": None, "threads": None, "algorithms": {"sweep": {"side": 32, "kernel_sizes": 3}}}
    write_config(folder, quick, {"budget": {"gate_seconds": 3}, "studies": studies, "kernels": kernels})
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    return folder


@pytest.fixture
def against(repository, tmp_path, capsys):
    def run(*more, target="mine", revision="HEAD"):
        before = git("status", "--porcelain", "--ignored")
        words = ["--against", revision, target, "--out", str(tmp_path / "out"), "--fail-if-slower", "200"]
        status = main(["compare", *words, "--json", *more, "--configfile", "mine.yaml"])
        assert git("status", "--porcelain", "--ignored") == before
        printed = capsys.readouterr()
        if status == 2:
            return printed.err
        found = json.loads(printed.out)
        return status, {case["variant"]: case["outcome"] for case in found["cases"]}, found["sources"]

    return run


def test_unchanged_code_passes(against):
    assert against("--strict") == (0, {"work": "passed", "steady": "passed"}, [])


def test_a_slower_local_module_fails_and_is_named(repository, against, tmp_path):
    edit(repository / "library.py", "0.001", "0.02")
    assert against() == (1, {"work": "failed", "steady": "passed"}, ["library.py (changed)"])
    assert "| failed | mine/n=2/work |" in (tmp_path / "out/comparison.md").read_text()
    assert against("--only", "mine/*/stea")[:2] == (0, {"steady": "passed"})


def test_a_broken_or_gone_case_fails_and_a_new_one_does_not(repository, against):
    edit(repository / "mine.py", '"steady"', '"renamed"')
    assert against()[:2] == (1, {"work": "passed", "steady": "gone", "renamed": None})
    edit(repository / "library.py", "x * n", "x + n")
    assert against("--only", "work")[:2] == (1, {"work": "failed"})


def test_a_study_that_left_the_config_is_gone(repository, against):
    write_config(repository, {"flags": None})
    assert against()[:2] == (1, {"work": "gone", "steady": "gone"})


def test_inputs_of_another_shape_are_undecided(repository, against):
    edit(repository / "mine.py", "random.random(), n", "__import__('numpy').ones(3), n")
    assert against("--only", "work")[:2] == (0, {"work": "undecided"})
    assert against("--only", "work", "--strict")[0] == 3


def test_a_kernels_header_is_taken_from_the_revision(repository, against):
    edit(
        repository / "kernel/include/axpy.h",
        "  if (",
        "  for (volatile int i = 0; i < 3000; i = i + 1) {}\n  if (",
    )
    assert against("--only", "sweep", target="rows") == (
        1,
        {"kernel: rows": "failed"},
        ["kernel/include/axpy.h (changed)"],
    )


def test_bad_input_names_the_cause(against):
    assert 'no revision "nowhere"' in against(revision="nowhere")
    assert 'Did you mean "mine"?' in against(target="mien")
    assert "has none of these cases" in against("--only", "nothing")


@pytest.mark.parametrize(
    ("interval", "percent", "outcome"),
    [
        ((1.03, 1.005, 1.055), 0, "failed"),
        ((1.004, 1.002, 1.006), 0, "passed"),
        ((1.0, 0.97, 1.03), 0, "undecided"),
        ((1.08, 1.06, 1.099), 10, "passed"),
        ((1.12, 1.09, 1.15), 10, "undecided"),
    ],
)
def test_the_gates_rule(interval, percent, outcome):
    assert gate.outcome(Interval(*interval), percent) == outcome
