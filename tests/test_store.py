"""The results format."""

import errno
import json
import os
import shutil

import pandas as pd
import pytest
from support import FIXTURE

from convlab_base.errors import UserError
from convlab_lab import store
from convlab_lab.analysis.summary import summarise, verdicts
from convlab_lab.cli import main
from convlab_lab.experiments import open_run
from convlab_lab.files import remove_leftovers
from convlab_lab.measure.model import TWIN
from convlab_lab.pipeline.session import check_run_folder

NAMES = ["=cmd()", "-O3", "'quoted", "NA", "007", 'a,"b"', "快速", "@x"]


def commit(run, seconds, job="flags", cpu="a"):
    keys = [{"experiment": "flags", "group": job, "variant": name, "threads": 1} for name in NAMES]
    cases = [key | {"baseline": NAMES[0], "status": "ok", "reason": "", "parameters": "{}"} for key in keys]
    samples = [key | {"round": 0, "order": 0, "layout": 0, "seconds": seconds} for key in keys]
    info = {"host": {"cpu_id": cpu}, "finished": seconds}
    store.commit(
        run, {}, job, store.job_texts(info, [case | {"looks": 1} for case in cases], samples), f"at-{seconds}"
    )


def test_names_come_back_as_they_were_and_are_no_formulas_on_disk(tmp_path):
    commit(tmp_path, 1.0)
    assert store.load(tmp_path).samples.variant.tolist() == NAMES
    assert ",'=cmd()," in (tmp_path / "samples/flags.csv").read_text()


def test_replaced_samples_are_kept_as_one_run(tmp_path):
    for seconds in (1.0, 2.0):
        commit(tmp_path, seconds, "first")
        commit(tmp_path, seconds, "second")
    [kept] = (tmp_path / "replaced").iterdir()
    assert set(store.load(kept).samples.seconds) == {1.0}
    assert set(store.load(tmp_path).samples.seconds) == {2.0}


def test_samples_from_another_cpu_are_never_pooled(tmp_path):
    commit(tmp_path, 1.0, "first", cpu="a")
    commit(tmp_path, 2.0, "second", cpu="b")
    assert list(store.load(tmp_path).jobs) == ["second"]
    assert list(store.load(next((tmp_path / "replaced").iterdir())).jobs) == ["first"]


@pytest.mark.parametrize("good_writes", range(4))
def test_a_full_disk_spoils_nothing(tmp_path, monkeypatch, good_writes):
    commit(tmp_path, 1.0)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    remaining = iter(range(good_writes))

    def fsync(descriptor):
        if next(remaining, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(UserError, match="No space left on device"):
        commit(tmp_path, 2.0)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("good_renames", range(10))
def test_a_kill_while_storing_loses_nothing_and_mixes_nothing(tmp_path, monkeypatch, good_renames):
    commit(tmp_path, 1.0)
    remaining, replace = iter(range(good_renames)), os.replace

    def dying(*paths):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", dying)
    with pytest.raises(KeyboardInterrupt):
        commit(tmp_path, 2.0)
    monkeypatch.undo()
    runs = [run for run in (tmp_path, *tmp_path.glob("replaced/*")) if store.stored_jobs(run)]
    assert {seconds for run in runs for seconds in store.load(run).samples.seconds} == {1.0}
    commit(tmp_path, 3.0)
    kept = [run for run in tmp_path.glob("replaced/*") if store.stored_jobs(run)]
    assert [set(store.load(run).samples.seconds) for run in kept] == [{1.0}]


def test_a_newer_format_is_refused_by_name(tmp_path, capsys):
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    (run / "run.json").write_text(json.dumps({"format": 99, "config": {}}))
    assert main(["report", str(run)]) == 2
    assert "format 99 is newer" in capsys.readouterr().err


@pytest.mark.parametrize(
    "folder",
    list(map(FIXTURE.with_name, ("format-1", "skylake", "format-2"))),
    ids=lambda folder: folder.name,
)
def test_a_released_run_opens_whole_with_the_verdicts_of_its_release(folder):
    run = open_run(folder)
    released = pd.read_csv(FIXTURE.with_name("released-verdicts.csv"), index_col="claim")
    assert verdicts(run).set_index("claim").verdict.to_dict() == released[folder.name].to_dict()
    for case in run.cases:  # an id that the experiment does not define would raise
        assert run.experiments[case.experiment].label(case.group_id)
        assert run.experiments[case.experiment].label(case.id.removeprefix(TWIN))
    lines = sum(len(path.read_text().splitlines()) - 1 for path in (folder / "samples").iterdir())
    assert sum(len(case.samples["seconds"]) for case in run.cases if case.ok) == lines
    assert len(run.cases) == sum(
        len(path.read_text().splitlines()) - 1 for path in (folder / "cases").iterdir()
    )


@pytest.mark.parametrize("kind", ["samples", "cases"])
@pytest.mark.parametrize("cut", ["to its header", "in mid-number", "to nothing", "away"])
def test_a_table_that_was_cut_short_is_refused_by_name(tmp_path, capsys, kind, cut):
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    text = (run / kind / "overhead.csv").read_text()
    length = {"to its header": text.index("\n") + 1, "in mid-number": text.rindex("e-"), "to nothing": 0}.get(
        cut
    )
    (run / kind / "overhead.csv").write_text(text[:length])
    if cut == "away":
        (run / kind / "overhead.csv").unlink()
    assert main(["compare", str(FIXTURE), str(run), "--out", str(tmp_path)]) == 2
    assert f"{kind}/overhead.csv: is damaged" in capsys.readouterr().err
    with pytest.raises(UserError, match=f"{kind}/overhead.csv: is damaged"):
        check_run_folder(run)


def test_a_table_that_lost_a_whole_row_is_refused(tmp_path):
    commit(tmp_path, 1.0)
    for path in store.job_files(tmp_path, "flags")[:2]:
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(UserError, match="7 rows where 8 were written"):
        store.load(tmp_path)


def test_a_run_of_format_2_keeps_its_released_times_and_intervals():
    released = pd.read_csv(FIXTURE.with_name("format-2-times.csv"), index_col=[0, 1, 2, 3])
    now = summarise(open_run(FIXTURE.with_name("format-2"))).set_index(released.index.names)
    pd.testing.assert_frame_equal(now.loc[released.index, released.columns], released, rtol=1e-4, atol=0)


def test_only_our_own_leftovers_are_removed(tmp_path):
    for name in (".draft.part", ".notes.2024.part", ".flags.csv.4194305.4194305.part"):
        (tmp_path / name).touch()
    remove_leftovers(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {".draft.part", ".notes.2024.part"}


def test_a_replaced_job_is_kept_once_and_alone_whatever_else_is_damaged_there(tmp_path):
    for seconds, job in ((1.0, "other"), (1.0, "flags"), (2.0, "flags")):
        commit(tmp_path, seconds, job)
    [info] = tmp_path.glob("replaced/*/jobs/*.json")
    info.write_text("{")
    commit(tmp_path, 3.0)
    assert [path.stem for path in tmp_path.glob("replaced/*/samples/*")] == ["flags", "flags"]
    assert set(store.load(tmp_path).samples.seconds) == {1.0, 3.0}


def test_tables_that_lost_their_job_file_are_refused_by_name(tmp_path):
    for job in ("first", "second"):
        commit(tmp_path, 1.0, job)
    (tmp_path / "jobs/second.json").unlink()
    with pytest.raises(UserError, match=r"second\.json: is missing"):
        store.load(tmp_path)
