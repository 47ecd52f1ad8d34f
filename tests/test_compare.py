import json
import shutil

import pandas as pd
import pytest
from support import FIXTURE, run_of, synthetic_run

from convlab_lab.analysis.compare import Untimed, compare
from convlab_lab.analysis.decision import decide
from convlab_lab.cli import main


def gather_run(**changed):
    def seconds(group, variant, threads):
        return changed.get(variant, changed.get("everything", 1.0))

    return synthetic_run(seconds, experiments=["limits", "gather"])


def slower(first, second, percent):
    return {key[2] for key in decide(compare(run_of(first), run_of(second)), percent, False).having("failed")}


def test_only_the_case_that_changed_is_slower():
    assert slower(gather_run(), gather_run(embedding=1.3), 10) == {"embedding"}
    assert not slower(gather_run(), gather_run(embedding=1.3), 40)


def test_a_machine_that_drifted_as_a_whole_is_no_regression():
    assert not slower(gather_run(), gather_run(everything=1.2), 5)


def test_a_change_within_the_machines_own_swing_is_no_regression():
    first, second = gather_run(), gather_run(embedding=1.3)
    disturbed = (first.samples["round"] == 0) & (first.samples.variant != "embedding")
    first.samples.loc[disturbed, "seconds"] *= 1.5
    assert not slower(first, second, 10)


def test_cases_that_cannot_be_compared_are_listed():
    first, second = gather_run(), gather_run()
    second.cases = second.cases[second.cases.variant != "np.take"].copy()
    second.cases.loc[second.cases.variant == "embedding", "status"] = "wrong"
    second.cases.loc[second.cases.variant == "feats[ids]", "parameters"] = json.dumps(
        {"rows": 5, "width": 16}
    )
    changes = compare(run_of(first), run_of(second))
    notes = {key[2]: note for key, note in changes.untimed}
    assert notes == {
        "np.take": "only in the first run",
        "embedding": "ok, now wrong",
        "feats[ids]": "the workloads differ",
    }
    assert {key[2] for key, kind in changes.kinds.items() if kind is Untimed.BROKEN} == {"embedding"}


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1000, 1)])
def test_the_command_sets_the_exit_status(tmp_path, capsys, factor, status):
    second = shutil.copytree(FIXTURE, tmp_path / "second")
    samples = pd.read_csv(second / "samples/flags.csv")
    samples.assign(seconds=samples.seconds * factor).to_csv(second / "samples/flags.csv", index=False)
    header = json.loads((second / "run.json").read_text())
    header["config"]["seed"] = 77
    (second / "run.json").write_text(json.dumps(header))
    assert (
        main(["compare", str(FIXTURE), str(second), "--fail-if-slower", "10", "--out", str(tmp_path / "out")])
        == status
    )
    assert "config.seed" in capsys.readouterr().out
    assert (tmp_path / "out/comparison.png").exists()


def test_a_folder_that_is_no_run(tmp_path, capsys):
    assert main(["compare", str(tmp_path), str(FIXTURE)]) == 2
    assert "not a convlab run" in capsys.readouterr().err


def test_a_gate_passes_only_what_it_has_measured():
    def status(second, first=None):
        changes = compare(run_of(first or gather_run()), run_of(second))
        decisions = [decide(changes, 10, is_strict) for is_strict in (False, True)]
        return [d.exit_status for d in decisions], set(decisions[0].outcomes.values()) - {"passed"}

    fewer, wrong, other = gather_run(), gather_run(), gather_run()
    fewer.cases = fewer.cases[fewer.cases.variant != "np.take"]
    wrong.cases.loc[wrong.cases.variant == "np.take", "status"] = "wrong"
    other.cases["parameters"] = json.dumps({"rows": 5, "width": 16})
    assert status(fewer) == ([1, 1], {"gone"})
    assert status(gather_run(), first=fewer) == ([0, 0], {"new"})
    assert status(wrong, first=fewer) == status(wrong, first=wrong) == ([1, 1], {"failed"})
    assert status(other) == ([2, 2], {"undecided"})
    assert status(gather_run(embedding=1.08)) == ([0, 3], {"undecided"})
    assert status(gather_run(embedding=1.12)) == status(gather_run(everything=1.8)) == ([3, 3], {"undecided"})


def test_a_source_that_differs_is_named():
    first, second = gather_run(), gather_run()
    first.jobs["gather"]["sources"], second.jobs["gather"]["sources"] = (
        {"a.py": "1", "b.py": "2"},
        {"a.py": "3", "b.py": "2"},
    )
    assert compare(run_of(first), run_of(second)).sources == ["a.py (changed)"]


def test_only_picks_cases_and_json_is_all_that_is_printed(tmp_path, capsys):
    assert (
        main(
            [
                "compare",
                str(FIXTURE),
                "--only",
                "gather/*/feats[ids]",
                str(FIXTURE),
                "--json",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    assert {(c["experiment"], c["variant"]) for c in json.loads(capsys.readouterr().out)["cases"]} == {
        ("gather", "feats[ids]")
    }
