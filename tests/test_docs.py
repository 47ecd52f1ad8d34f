"""The docs' commands work as written. `installed.sh` follows the tutorial, from an installed package."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from follow import follow
from support import ROOT

from convlab_lab import cli

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """As a reader has it: with convlab on the path, a name for git, and the clone's examples."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "reader")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "reader@example.com")
    for name in ("examples", "config"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("results"))
    return tmp_path


def commands_in(page):
    blocks = re.findall(r"^```(?:sh|console)\n(.*?)^```$", page.read_text(), re.S | re.M)
    lines = (line.removeprefix("$ ") for block in blocks for line in block.splitlines())
    return [shlex.split(line.partition(" || echo")[0], comments=True) for line in lines]


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    links = [
        ((page.parent / file).resolve() if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r'(?:\]\(|src=")([^)#"]*)#?([^)"]*)', page.read_text())
    ]
    assert len(links) > 100
    assert [
        (path, at) for path, at in links if not path.exists() or (at and at not in anchors_in(path))
    ] == []


def test_every_page_that_the_code_names_exists():
    files = subprocess.check_output(["git", "grep", "-hoE", r"docs/[a-z-]+\.md", "--", ":!tests"], cwd=ROOT)
    assert [name for name in set(files.decode().split()) if not (ROOT / name).exists()] == []


def test_convlab_knows_every_option_that_the_docs_give_it():
    commands = [words for page in PAGES for words in commands_in(page) if words[:1] == ["convlab"]]
    assert len(commands) > 15
    for _, *words in commands:
        assert words[0] == "run" or cli._parsed(words).command, words


@pytest.mark.slow
@pytest.mark.parametrize("page", ["configuration", "kernels", "method", "peers", "running"])
def test_the_commands_that_measure_for_long_can_be_planned(page, folder):
    commands = commands_in(ROOT / f"docs/{page}.md")
    assert commands
    for words in commands:
        if words[:2] == ["convlab", "run"]:
            assert "measure" in subprocess.check_output([*words[:2], "--dry-run", *words[2:]], text=True)
        else:
            subprocess.run(["bash", "-ec", shlex.join(words).replace("'>'", ">")], check=True)


@pytest.mark.slow
def test_the_readmes_own_program_and_its_two_commands(folder):
    follow(ROOT / "README.md", "Bring your own program")
    rows = pd.read_csv("results/default/summary.csv")
    assert set(rows[rows.variant.str.startswith("gcc")].status) == {"ok"}


@pytest.mark.slow
def test_a_first_gate_fails_the_slow_edit(folder, capfd):
    """The edit is over ten times slower."""
    follow(ROOT / "docs/gate.md", "A first gate")
    assert "exit status 1" in capfd.readouterr().out


@pytest.mark.slow
def test_a_model_is_compiled_saved_and_served(folder, capfd):
    follow(ROOT / "docs/models.md", "Compiling a model")
    follow(ROOT / "docs/models.md", "Serving a compiled model")
    assert "[2, 32, 92, 124]" in capfd.readouterr().out
