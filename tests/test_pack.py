"""`convlab pack`, and the example paper, as a reviewer and an author meet them."""

import getpass
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import yaml
from support import FIXTURE, QUICK, write_config

from convlab_lab import store
from convlab_lab.cli import main
from convlab_lab.experiments import load_config
from convlab_lab.files import sha256
from convlab_lab.pack import software
from convlab_lab.pack.privacy import Privacy

STORED, JOB = FIXTURE.with_name("format-2"), "study-softmax"
SECRET = "hunter2-hunter2"
STUDY = {
    "file": "study.py",
    "sources": ["../src/kernel.c"],
    "axes": {"version": ["1.10", "007"], "shape": [[2, 3]]},
    "compilers": {"gcc": "/usr/bin/gcc"},
    "sets": {"spaced": "-O2 '-DNAME=a b'"},
}


def edit_job(lab, change):
    path = lab / f"results/mine/jobs/{JOB}.json"
    job = json.loads(path.read_text())
    change(job)
    path.write_text(json.dumps(job))


def as_timed(lab, name, text):
    (lab / name).parent.mkdir(exist_ok=True)
    (lab / name).write_text(text)
    edit_job(lab, lambda job: job["reads"].update({name: sha256(lab / name)}))


def set_config(lab, study):
    (lab / "unused.py").touch()
    text = yaml.safe_dump({"run": "mine", "studies": {"softmax": study, "unused": {"file": "unused.py"}}})
    (lab / "mine.yaml").write_text(text)
    config = load_config([lab / "mine.yaml"], local=False).model_dump(mode="json", exclude={"figures"})
    (lab / "results/mine/run.json").write_text(json.dumps({"format": store.FORMAT, "config": config}))


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A stored study's samples, as if a lab with files inside it and beside it had timed them."""
    lab = tmp_path / "lab"
    for source, target in zip(
        store.job_files(STORED, JOB), store.job_files(lab / "results/mine", JOB), strict=True
    ):
        target.parent.mkdir(parents=True)
        shutil.copy(source, target)
    monkeypatch.chdir(lab)
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    read = {"/usr/include/math.h": "0", "/data/sets/words.txt": "0"}
    log = f"{lab}/study.py: -I/home/{getpass.getuser()}/include and ~/notes/a.txt, with {SECRET}"
    edit_job(lab, lambda job: job.update(reads=read, sources={}, packages={"numpy": "2.0.1"}, log=log))
    as_timed(lab, "study.py", "variants = {}\n")
    as_timed(lab, "../src/kernel.c", "int x;\n")
    set_config(lab, STUDY)
    return lab


def test_an_archive_has_the_timed_files_and_nothing_of_this_machine(lab, tmp_path, capsys, monkeypatch):
    assert main(["pack", "results/mine"]) == 0
    assert "not in the archive: words.txt" in capsys.readouterr().err
    with tarfile.open("mine-artifact.tar.gz") as archive:
        assert {(member.uid, member.uname) for member in archive} == {(0, "")}
        archive.extractall(tmp_path / "there", filter="data")
    top = tmp_path / "there/mine-artifact"
    assert (top / "project/src/kernel.c").read_text() == "int x;\n"
    assert not list(top.rglob("unused.py"))
    assert (top / "project/lab/results/mine/figures/softmax-speedup.pdf").exists()
    texts = {path.name: path.read_bytes() for path in top.rglob("*") if path.is_file()}
    leak = re.compile(f"{re.escape(str(tmp_path))}|/home/|/usr/|/data/|~/|{SECRET}".encode())
    assert [
        name
        for name, text in texts.items()
        if not name.endswith((".whl", ".png", ".pdf")) and leak.search(text)
    ] == []
    assert {"numpy==2.0.1", f"pandas=={pd.__version__}"} <= set(texts["requirements.txt"].decode().split())
    headings = re.findall("^## (.*)", texts["README.md"].decode(), re.M)
    assert headings == ["Hardware", "Software", "Time needed", "Commands", "Expected results"]
    assert b"fast-math is fastest" in texts["README.md"]

    monkeypatch.chdir(top / "project/lab")
    [study] = load_config(["resolved.yaml"], local=False).studies.root.values()
    assert study.axes == {"version": ("1.10", "007"), "shape": ((2, 3),)}
    assert (study.compilers, study.sets) == ({"gcc": "gcc"}, {"spaced": ("-O2", "-DNAME=a b")})


def test_a_zip_is_written_but_overwrites_nothing(lab, capsys):
    assert main(["pack", "results/mine", "--out", "a.zip"]) == 0
    shutil.unpack_archive("a.zip", "there")
    assert (lab / "there/mine-artifact/README.md").exists()
    assert main(["pack", "results/mine", "--out", "a.zip"]) == 2
    assert "a.zip: already exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda lab: (lab / "study.py").write_text("# edited"),
            "study.py has changed since softmax was timed",
        ),
        (lambda lab: (lab / "../src/kernel.c").unlink(), "kernel.c is gone"),
        (
            lambda lab: edit_job(
                lab, lambda job: job["reads"].update({"$CONVLAB/convlab_lab/stats.py": "0"})
            ),
            "stats.py has changed",
        ),
        (lambda lab: store.mark_outdated(lab / "results/mine", [JOB]), "outdated samples"),
        (
            lambda lab: as_timed(lab, "data.txt", f"key = {SECRET}"),
            "data.txt: holds the value of the variable SERVICE_TOKEN",
        ),
        (lambda lab: as_timed(lab, ".env", "A=1"), ".env: holds credentials"),
        (lambda lab: as_timed(lab, "paths.py", f"DATA = '{lab}/data'"), "paths.py: holds the path"),
        (
            lambda lab: set_config(lab, STUDY | {"sets": {"a": "-I/opt/mine/include"}}),
            "sets.a: /opt/mine/include lies outside",
        ),
    ],
)
def test_what_cannot_be_packed_truly_is_refused(lab, capsys, change, message):
    change(lab)
    assert main(["pack", "results/mine"]) == 2
    assert message in capsys.readouterr().err
    assert not list(lab.glob("*.tar.gz"))


@pytest.mark.parametrize(
    "text", ["GB/s and/or 1/2", "wc -l < a/b/c > /dev/null", "$CONVLAB/csrc/study/a.h", "s/a/b/"]
)
def test_text_that_is_no_absolute_path_stays(text):
    assert Privacy(Path("/a/lab")).cleaned(text) == text


def installed(wheel, folder):
    """The variables of a new environment with this wheel's convlab, and with our other packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    python = folder / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", "--no-index", wheel]
    subprocess.run(pip, check=True)
    [site] = folder.glob("lib/python*/site-packages")
    (site / "others.pth").write_text(sysconfig.get_path("purelib"))
    return os.environ | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}


def shell(command, folder, env):
    done = subprocess.run(
        command, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
def test_an_installed_author_writes_the_paper_and_a_reviewer_repeats_it(tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    author, paper = installed(software.write_wheel(tmp_path), tmp_path / "author"), tmp_path / "my paper"
    assert str(tmp_path) in shell(
        "python -c 'import convlab_lab; print(convlab_lab.__file__)'", tmp_path, author
    )
    shell("convlab init 'my paper' --paper", tmp_path, author)
    quick = {"convlab": QUICK | {"studies": {"loops": {"axes": {"loop": ["dot", "scan"]}}}}}
    write_config(paper, yaml.safe_load((paper / "config.yaml").read_text()), quick, name="config.yaml")
    shell("python -m snakemake --cores 2", paper, author)
    log = (paper / "build/pdflatex.log").read_text()
    assert all(name in log for name in ("loops-summary.pdf", "loops-summary.tex", "Output written"))
    assert "Overfull" not in log
    body = (paper / "paper.tex").read_text().partition(r"\begin{document}")[2]
    assert not re.search(r"\d", re.sub(r"\\loops{.*?}", "", body))

    shell("convlab pack results/paper && tar xzf paper-artifact.tar.gz -C ..", paper, author)
    top, drawn = tmp_path / "paper-artifact", (paper / "results/paper/figures/loops-summary.pdf").read_bytes()
    shutil.rmtree(paper)
    reviewer = installed(next(top.glob("*.whl")), tmp_path / "reviewer")
    for tool in ("sh", "dirname", "sha256sum"):
        (tmp_path / "reviewer/bin" / tool).symlink_to(shutil.which(tool))
    shutil.rmtree(top / "lab/results/paper/figures")
    assert "Every figure is identical" in shell(
        "sh redraw.sh", top, reviewer | {"PATH": str(tmp_path / "reviewer/bin")}
    )
    assert (top / "lab/results/paper/figures/loops-summary.pdf").read_bytes() == drawn
    assert re.search(
        r"study/loops/mean/cc-O3 .*(replicate|inconclusive)", shell("sh measure.sh", top, reviewer)
    )
