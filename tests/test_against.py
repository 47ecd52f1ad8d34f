"""`convlab compare --against`, in a user's repository. Planted naps stand for slow code."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import chdir
from importlib.metadata import distributions
from pathlib import Path

import pytest
import yaml
from support import ROOT, docs_block, write_config

from convlab_lab.cli import main
from convlab_lab.measure import gate
from convlab_lab.stats import Interval

# Unchanged code fails only if it seems 5 times as slow, and the slow nap is 10 times that limit.
LIMIT, SLOW_NAP = "400", "0.05"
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
FINDER = """
import sys
from importlib.machinery import PathFinder
class Finder:
    def find_spec(name, *rest): return PathFinder.find_spec(name, [{folder!r}]) if name == "mylib" else None
sys.meta_path.append(Finder)
"""
PROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "mylib"
version = "1"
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
    write_config(folder, quick, {"budget": {"gate_seconds": 60}, "studies": studies, "kernels": kernels})
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    return folder


@pytest.fixture
def against(repository, tmp_path, capsys):
    def run(*more, target="mine", revision="HEAD"):
        before = git("status", "--porcelain", "--ignored")
        words = ["--against", revision, target, "--out", str(tmp_path / "out"), "--fail-if-slower", LIMIT]
        status = main(["compare", *words, "--json", *more, "--configfile", "mine.yaml"])
        assert git("status", "--porcelain", "--ignored") == before
        printed = capsys.readouterr()
        if not printed.out:
            assert status == 2
            return printed.err
        found = json.loads(printed.out)
        return status, {case["variant"]: case["outcome"] for case in found["cases"]}, found["sources"]

    return run


def test_unchanged_code_passes(against):
    assert against("--strict") == (0, {"work": "passed", "steady": "passed"}, [])


def test_a_pattern_that_matches_nothing_is_refused_beside_one_that_does(against):
    assert "no case matches wrok." in against("--only", "steady", "--only", "wrok")


def test_a_slower_local_module_fails_and_is_named(repository, against, tmp_path):
    edit(repository / "library.py", "0.001", SLOW_NAP)
    assert against() == (1, {"work": "failed", "steady": "passed"}, ["library.py (changed)"])
    assert "| failed | mine/n=2/work |" in (tmp_path / "out/comparison.md").read_text()
    assert against("--only", "mine/*/stea")[:2] == (0, {"steady": "passed"})


def test_a_broken_or_gone_case_fails_and_a_new_one_does_not(repository, against):
    edit(repository / "mine.py", '"steady"', '"renamed"')
    assert against()[:2] == (1, {"work": "passed", "steady": "gone", "renamed": "new"})
    edit(repository / "library.py", "x * n", "x + n")
    assert against("--only", "work")[:2] == (1, {"work": "failed"})


def test_a_remembered_answer_does_not_pass(repository, against):
    edit(repository / "library.py", "def work", "@__import__('functools').lru_cache\ndef work")
    commit()
    slow_down(repository / "library.py")
    assert against("--only", "work")[:2] == (1, {"work": "failed"})


def test_a_study_that_left_the_config_is_gone(repository, against):
    write_config(repository, {"flags": None})
    assert against()[:2] == (1, {"work": "gone", "steady": "gone"})


def test_inputs_of_another_shape_are_undecided(repository, against):
    edit(repository / "mine.py", "random.random(), n", "__import__('numpy').ones(3), n")
    assert against("--only", "work")[:2] == (2, {"work": "undecided"})


def test_a_kernels_header_is_taken_from_the_revision(repository, against):
    edit(
        repository / "kernel/include/axpy.h",
        "  if (",
        "  for (volatile int i = 0; i < 10000; i = i + 1) {}\n  if (",
    )
    assert against("--only", "sweep", target="rows") == (
        1,
        {"kernel: rows": "failed"},
        ["kernel/include/axpy.h (changed)"],
    )


def slow_down(path):
    edit(path, "0.001", SLOW_NAP)


def commit(message="more"):
    git("add", "--all")
    git("commit", "-qm", message)


def move_library(repository, place, imports):
    (repository / place).parent.mkdir(parents=True, exist_ok=True)
    (repository / "library.py").rename(repository / place)
    edit(repository / "mine.py", "from library import NAP, work", imports)
    return repository / place


def configure(repository, **keys):
    study = {"file": "mine.py", "axes": {"n": [2]}, **keys}
    write_config(repository, {"flags": None, "budget": {"gate_seconds": 60}, "studies": {"mine": study}})


@pytest.mark.parametrize(
    ("place", "imports"),
    [
        ("mylib/core.py", "from mylib import core; work = core.work"),
        ("src/core.py", "import sys; sys.path.insert(0, __file__[:-7] + 'src'); from core import work"),
        ("lazy.py", "def work(x, n): return __import__('lazy').work(x, n)"),
        ("on path/core.py", "from core import work"),
    ],
)
@pytest.mark.slow
def test_each_side_imports_its_own_modules(repository, against, monkeypatch, place, imports):
    monkeypatch.setenv("PYTHONPATH", str(repository / "on path"))
    monkeypatch.syspath_prepend(repository / "on path")
    library = move_library(repository, place, imports)
    commit()
    slow_down(library)
    assert against("--only", "work") == (1, {"work": "failed"}, [f"{place} (changed)"])


@pytest.mark.slow
def test_an_editable_install_that_uses_a_finder_needs_no_setup(repository, against, monkeypatch, tmp_path):
    library = move_library(repository, "lib/mylib/__init__.py", "from mylib import work")
    commit()
    site = tmp_path / "site"
    (site / "mylib-1.dist-info").mkdir(parents=True)
    origin = {"url": repository.as_uri(), "dir_info": {"editable": True}}
    files = {"METADATA": "Name: mylib", "top_level.txt": "mylib", "direct_url.json": json.dumps(origin)}
    for name, text in files.items():
        (site / "mylib-1.dist-info" / name).write_text(text)
    (site / "sitecustomize.py").write_text(FINDER.format(folder=str(repository / "lib")))
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    runpy.run_path(site / "sitecustomize.py")
    slow_down(library)
    assert against("--only", "work") == (1, {"work": "failed"}, ["lib/mylib/__init__.py (changed)"])


def test_a_side_that_would_run_the_working_trees_code_is_refused(repository, against):
    imports = f"import sys; sys.path.insert(0, {str(repository / 'src')!r}); from core import work"
    move_library(repository, "src/core.py", imports)
    commit()
    assert "src/core.py: both sides would run this file" in against()


@pytest.mark.slow
def test_an_installed_copy_needs_a_setup_and_then_each_side_has_its_own(
    repository, against, monkeypatch, tmp_path
):
    if not any(distributions(name="pip")):  # importing pip would switch off setuptools' own distutils
        pytest.skip("pip is not installed")
    library = move_library(repository, "src/mylib/__init__.py", "from mylib import work")
    (repository / "pyproject.toml").write_text(PROJECT)
    commit()
    installed = shutil.copytree(library.parent, tmp_path / "site-packages/mylib")
    monkeypatch.setenv("PYTHONPATH", str(installed.parent))
    slow_down(library)
    assert re.search("mylib/__init__.py: both sides would run this installed copy.*`setup`", against())
    configure(repository, setup="pip install --no-build-isolation --no-index .")
    found = against("--only", "work")
    assert found[:2] == (1, {"work": "failed"})
    assert "src/mylib/__init__.py (changed)" in found[2]
    assert (installed / "__init__.py").read_text() == LIBRARY
    assert not list(Path(sysconfig.get_path("purelib")).glob("mylib*"))


@pytest.mark.slow
def test_compiled_code_needs_a_setup_and_then_each_side_builds_its_own(repository, against, tmp_path):
    (repository / "nap.c").write_text("#include <unistd.h>\nvoid nap(void) { usleep(0.001 * 1e6); }\n")
    edit(repository / "library.py", "time.sleep(NAP)", "__import__('ctypes').CDLL('./nap.so').nap()")
    (repository / ".gitignore").write_text("*.so\n")
    commit()
    build = "test -e nap.so || cc -shared -fPIC nap.c -o nap.so"
    subprocess.run(build, shell=True, check=True)
    slow_down(repository / "nap.c")
    assert re.search("nap.so: is compiled.*`setup`", against())
    configure(repository, setup=build)
    assert against("--only", "work")[:2] == (1, {"work": "failed"})
    configure(repository, setup="echo no such tool; exit 1")
    assert "failed in a copy of the working tree: no such tool" in against()
    assert not (tmp_path / "out/comparison.md").exists()


def test_pips_isolated_build_works_in_a_setup_and_its_error_is_shown(repository, against):
    """The build backend is in the project, so that nothing is downloaded."""
    if not any(distributions(name="pip")):
        pytest.skip("pip is not installed")
    (repository / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (repository / "backend.py").write_text("import json\nraise SystemExit(json.dumps(['backend ran']))\n")
    configure(repository, setup="pip install --no-deps --no-index .")
    commit()
    assert '["backend ran"]' in against()


@pytest.mark.slow
def test_a_submodule_is_taken_at_the_commit_that_the_revision_had(repository, against, tmp_path):
    git("init", "-q", tmp_path / "theirs")
    move_library(repository, tmp_path / "theirs/core.py", "from vendor.core import work")
    with chdir(tmp_path / "theirs"):
        commit()
    git("-c", "protocol.file.allow=always", "submodule", "-q", "add", tmp_path / "theirs", "vendor")
    commit()
    slow_down(repository / "vendor/core.py")
    with chdir(repository / "vendor"):
        commit()
    assert against("--only", "work") == (1, {"work": "failed"}, ["vendor/core.py (changed)"])


@pytest.mark.slow
def test_ignored_files_serve_both_sides_and_a_side_that_does_not_build_is_no_pass(
    repository, against, tmp_path
):
    (repository / "nap.c").write_text(
        '#include <unistd.h>\n#include "made.h"\nint nap(int n) { usleep(0.001 * MICRO); return n; }\n'
    )
    (repository / "mine.py").write_text(
        "def inputs(n): return int(open('data.txt').read())\n"
        "def make_call(library, n): return lambda: library.nap(n)\n"
    )
    (repository / "made.h").write_text("#define MICRO 1e6\n")
    (repository / "data.txt").write_text("7")
    (repository / ".gitignore").write_text("made.h\ndata.txt\n")
    configure(repository, sources="nap.c", compilers={"cc": "c++"}, sets={"O2": "-O2"})
    commit()
    slow_down(repository / "nap.c")
    assert against() == (1, {"cc | O2": "failed"}, ["nap.c (changed)"])
    assert "today's copy of data.txt and made.h," in (tmp_path / "out/comparison.md").read_text()
    edit(repository / "nap.c", '#include "made.h"', "#define MICRO 1e6")
    (repository / "made.h").unlink()
    assert against()[:2] == (2, {"cc | O2": "undecided"})
    assert "No such file" in (tmp_path / "out/comparison.md").read_text()


def run_the_docs_job(repository):
    """As GitHub does: on a commit that merges the pull request into its base branch."""
    job = docs_block("yaml", "on: pull_request")
    steps = [step.get("run", "") for each in yaml.safe_load(job)["jobs"].values() for step in each["steps"]]
    [command] = [step for step in steps if step.startswith("convlab")]
    shutil.copy(repository / "mine.yaml", repository / "speed.yaml")
    return main([*shlex.split(command)[1:], "--fail-if-slower", LIMIT, "--only", "work"])


@pytest.mark.slow
def test_the_docs_job_compares_with_the_commit_that_the_request_was_merged_into(repository):
    slow_down(repository / "library.py")
    commit()
    git("branch", "-M", "base")
    git("checkout", "-qb", "request")
    (repository / "README").write_text("harmless")
    commit()
    git("checkout", "-q", "--detach", "base")
    git("merge", "-q", "--no-ff", "request", "-m", "merge")
    merge = git("rev-parse", "HEAD").strip()
    git("checkout", "-q", "base")
    edit(repository / "library.py", SLOW_NAP, "0.001")
    commit()
    git("checkout", "-q", merge)
    assert run_the_docs_job(repository) == 0


@pytest.mark.slow
def test_the_docs_job_passes_the_request_that_adds_the_first_study(repository):
    git("rm", "-qr", "--cached", ".")
    git("commit", "-qm", "empty")
    commit()
    assert run_the_docs_job(repository) == 0
    assert "| new | mine/n=2/work |" in (repository / "comparison/comparison.md").read_text()


def test_bad_input_names_the_cause(against):
    assert 'no revision "nowhere"' in against(revision="nowhere")
    assert 'Did you mean "mine"?' in against(target="mien")
    assert "no case matches nothing" in against("--only", "nothing")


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
