"""What a process is seen to read, and which changes that shows up."""

import os
import subprocess
import sys

import pytest

from convlab_lab import reads
from convlab_lab.measure.observing import seen_in

STUDY = """
import glob, tempfile
import numpy, shiny

def later():
    import helper
    try:
        import optional
    except ImportError:
        pass
    open("log.txt", "a").write("ran")
    with tempfile.NamedTemporaryFile() as scratch:
        open(scratch.name).read()
    return [open(name).read() for name in glob.glob("data/*.txt")]

later()
"""
WATCHING = """
import sys
from convlab_lab.measure.observing import Observer
observer = Observer(sys.argv[1])
observer.watch()
sys.path.append("site-packages")
import study
observer.note_loaded()
"""


@pytest.fixture
def lab(tmp_path):
    files = {
        "study.py": STUDY,
        "helper.py": "",
        "data/a.txt": "1",
        "site-packages/shiny/__init__.py": "",
        "site-packages/shiny-1.0.dist-info/METADATA": "",
    }
    for name, text in files.items():
        (tmp_path / "lab" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "lab" / name).write_text(text)
    subprocess.run([sys.executable, "-c", WATCHING, tmp_path / "log"], cwd=tmp_path / "lab", check=True)
    return tmp_path / "lab"


def test_only_a_change_to_what_was_read_shows(lab):
    found = reads.recorded(seen_in(lab.parent / "log"), lab)
    assert reads.packages_in(found).keys() >= {"numpy", "shiny"}
    assert len(found) < 100
    lab = lab.rename(lab.with_name("renamed"))
    for harmless in ("log.txt", "notes.md", "other.py"):
        (lab / harmless).write_text("more")
    os.utime(lab / "helper.py")
    assert reads.first_change(found, lab) is None
    for name, said in {
        "helper.py": "helper.py has changed",
        "data/a.txt": "data/a.txt has changed",
        "data/b.txt": "data has changed",
        "optional.py": "optional.py is new",
        "numpy.py": "numpy.py is new",
    }.items():
        before = (lab / name).read_text() if (lab / name).exists() else None
        (lab / name).write_text("2")
        assert reads.first_change(found, lab) == said
        (lab / name).unlink() if before is None else (lab / name).write_text(before)
    (lab / "site-packages/shiny-1.0.dist-info").rename(lab / "site-packages/shiny-2.0.dist-info")
    assert reads.first_change(found, lab) == "the package shiny is no longer version 1.0"


def test_a_file_that_changed_while_in_use_never_counts_as_the_same(lab):
    for text in ("edited", ""):
        (lab / "helper.py").write_text(text)
    found = reads.recorded(seen_in(lab.parent / "log"), lab)
    assert reads.first_change(found, lab) == "helper.py has changed"
