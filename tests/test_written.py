"""Users keep files of their own beside the report's, and none of those may be lost."""

import shutil

from support import FIXTURE

from convlab_lab.cli import main


def copy_of(tmp_path, *experiments):
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    leave_only(run, *experiments)
    return run


def leave_only(run, *experiments):
    for folder in ("jobs", "cases", "samples"):
        for path in (run / folder).iterdir():
            if path.stem not in experiments:
                path.unlink()


def test_a_report_removes_only_the_files_that_it_wrote(tmp_path):
    run = copy_of(tmp_path, "calibrate", "limits")
    assert main(["report", str(run)]) == 0
    assert (run / "figures/calibration.png").exists()
    mine = ["figures/mine.pdf", "tables/mine.tex", "figures/v1.0/a.png", "figures/calibration.svg"]
    for name in mine:
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("mine")
    leave_only(run, "limits")
    assert main(["report", str(run)]) == 0
    assert [(run / name).read_text() for name in mine] == ["mine"] * 4
    assert [path.name for path in run.glob("*/calibration.*")] == ["calibration.svg"]


def test_compare_overwrites_only_the_files_that_it_wrote(tmp_path, capsys):
    run, out = copy_of(tmp_path, "overhead"), tmp_path / "out"
    out.mkdir()
    names = ["verdicts.csv", "headlines.png", "comparison.md", "comparison.csv", "comparison.pdf"]
    for name in names:
        (out / name).write_text("mine")
    for _ in range(2):
        assert main(["compare", str(run), str(run), "--out", str(out)]) == 0
    assert [path.read_text() for path in out.glob("*.kept-*")] == ["mine"] * len(names)
    assert all((out / name).read_bytes() != b"mine" for name in names)
    assert "kept as verdicts.kept-1.csv" in capsys.readouterr().err
