"""Runs from several machines, side by side."""

from pathlib import Path

import pandas as pd
from support import FIXTURE, run_of, synthetic_run

from convlab_lab.analysis.replication import claims_across, run_names
from convlab_lab.cli import main
from convlab_lab.report.replication import write_replication


def machine(torch, noise=0.01):
    times = {"F.conv2d": torch, "convlab": 0.01}
    return run_of(
        synthetic_run(lambda g, variant, n: times.get(variant, 1), noise, experiments=["algorithms"])
    )


def test_a_verdict_that_flips_is_explained(tmp_path):
    text = write_replication({"here": machine(2), "there": machine(1), "third": machine(3)}, tmp_path)
    assert "algorithms-large-kernel flips" in text
    assert "flags-gap" not in text
    [row] = pd.read_csv(tmp_path / "verdicts.csv").values.tolist()
    assert row == ["algorithms-large-kernel", "reproduced", "not reproduced", "reproduced", "yes"]
    drawn = pd.read_csv(tmp_path / "headlines.csv")
    gains = drawn[drawn.row.str.contains("fix")].set_index("series").time_ratio
    assert gains.round(-1).to_dict() == {"here": 200, "there": 100, "third": 300}


def test_an_inconclusive_verdict_contradicts_none():
    [row] = claims_across({"sure": machine(2), "unsure": machine(1.5, noise=0.1)})
    assert [verdict.word for verdict, _ in row.judgements.values()] == ["reproduced", "inconclusive"]
    assert not row.flips


def test_runs_get_names_that_tell_them_apart():
    assert run_names([Path("/a/results/x"), Path("/a/results/y")]) == ["x", "y"]
    assert run_names([Path("/a/x"), Path("/b/x"), Path("/b/x")]) == ["a/x", "b/x (2)", "b/x (3)"]


def test_the_command_leads_with_verdicts_and_ends_with_times(tmp_path, capsys):
    runs = [str(FIXTURE), str(FIXTURE.with_name("skylake")), str(FIXTURE)]
    assert main(["compare", *runs, "--out", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert (
        text.index("Verdicts that flip") < text.index("gain of the fix") < text.index("have clearly changed")
    )
    assert len(list(tmp_path.rglob("comparison.csv"))) == 2
