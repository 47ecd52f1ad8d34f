"""What the report says of a study: its winner, its means, its numbers and its figures."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from support import FIXTURE

from convlab_lab import store
from convlab_lab.analysis.numbers import numbers
from convlab_lab.analysis.run import Run
from convlab_lab.analysis.summary import summarise
from convlab_lab.experiments import open_run
from convlab_lab.report import drawing, formats, frames
from convlab_lab.report.compose import compose
from convlab_lab.report.document import Picture, Table
from convlab_lab.report.replication import write_replication

STORED = FIXTURE.with_name("format-2")
O2, NATIVE, CLANG = "gcc | O2", "gcc | native", "clang | O2"


@pytest.fixture(scope="module")
def study():
    """Makes a run of the study softmax from {(program, size): {variant: seconds, or None if it failed}}."""
    record, experiments = store.load(STORED), open_run(STORED).experiments
    case = record.cases.query("job == 'study-softmax'").iloc[0].to_dict()
    sample = record.samples.query("job == 'study-softmax'").iloc[0].to_dict()

    def make(times, counts=(1,), noise=0.01, moved=1, noted=lambda name: {}, untimed="failed"):
        generator, cases, samples = np.random.default_rng(0), [], []
        for ((program, size), variants), threads in itertools.product(times.items(), counts):
            cell = {axis: value for axis, value in {"program": program, "size": size}.items() if value}
            baseline = next(name for name, seconds in variants.items() if seconds)
            for slot, (name, seconds) in enumerate(variants.items()):
                key = {"group": str(cell), "variant": name, "threads": threads}
                facts = {"group_id": f"cell:{cell}", "variant_id": f"build:{name}", "baseline": baseline}
                facts["parameters"] = json.dumps({"part": "cell", "cell": cell} | noted(name))
                cases.append(
                    case | key | facts | ({} if seconds else {"status": untimed, "reason": "crashed"})
                )
                for index, step in np.ndindex(6, 2) if seconds else ():
                    time = seconds * np.exp(generator.normal(0, noise)) * (moved if name == O2 else 1) ** step
                    samples.append(
                        sample
                        | key
                        | {"round": index, "order": 99 * step + slot, "seconds": time, "layout": step}
                    )
        jobs = {"study-softmax": record.jobs["study-softmax"]}
        return Run(store.Record(record.config, jobs, pd.DataFrame(cases), pd.DataFrame(samples)), experiments)

    return make


def headline(run):
    return run.experiments["softmax"].answer(run).headline


def shown(run, kind):
    items = (item for part in run.experiments["softmax"].load_parts() for item in part(run))
    return {item.name: item for item in items if isinstance(item, kind)}


SUITE = {
    ("lu", 256): {O2: 8, NATIVE: 1, CLANG: 4},
    ("lu", 1024): {O2: 8, NATIVE: 2, CLANG: 4},
    ("zip", None): {O2: 8, NATIVE: 32, CLANG: 16},
}


def test_a_suite_names_its_winner_and_that_ones_worst_loss(study):
    run = study(SUITE, noise=0)
    assert headline(run).startswith(
        "gcc | native is fastest overall. It is 2.00× [2.00, 2.00] as fast as gcc | O2, as the geometric "
        "mean over 3 groups. Its worst loss is at zip, where gcc | O2 is 4.00× [4.00, 4.00] as fast."
    )
    table = shown(run, Table)["softmax-summary"]
    assert list(table.columns) == ["group", O2, NATIVE, CLANG]
    assert {row[0]: row[2] for row in table.rows} == {
        "lu, size=256": "8.00×",
        "lu, size=1024": "4.00×",
        "zip": "0.250×",
        "geometric mean": "2.00×",
    }
    drawn = shown(run, Picture)["softmax-summary"].chart.frame
    assert list(drawn.series) == [NATIVE, CLANG, O2]
    assert list(drawn.speedup_ratio) == pytest.approx([2, 2 ** (1 / 3), 1])


def test_a_studys_times_speed_ups_and_means_are_numbers(study):
    found = numbers(study(SUITE))
    mean = found["study/softmax/mean/gcc-native"]
    assert 1.95 < mean["low"] < mean["value"] < mean["high"] < 2.05
    assert found["study/softmax/lu-size-256/gcc-native/time"]["value"] == pytest.approx(1, rel=0.02)
    assert found["study/softmax/zip/clang-O2/speedup"]["value"] == pytest.approx(0.5, rel=0.02)
    assert "convlab:study/softmax/mean/gcc-native/interval" in formats.latex_numbers(found)
    assert "study/softmax/mean/gcc-native-threads-2" in numbers(study(SUITE, counts=(1, 2)))
    alike = numbers(study({(None, None): {"a+": 1, "a-": 2, "two_pass": 4}}))
    times = [alike[f"study/softmax/all/{key}/time"]["value"] for key in ("a", "a-2", "two_pass")]
    assert times == pytest.approx([1, 2, 4], rel=0.02)


def test_a_variant_cannot_win_by_failing_where_it_is_slow(study):
    run = study(SUITE | {("zip", None): {O2: 8, NATIVE: None, CLANG: 16}})
    assert headline(run).startswith("clang | O2 is fastest overall.")
    assert headline(run).endswith("not ranked, because they have no time in some groups: gcc | native.")
    found = numbers(run)
    assert found["study/softmax/mean/gcc-native"]["text"].endswith("× (over 2 of 3 groups)")
    assert found["study/softmax/zip/gcc-native/time"] == {"text": "not measured", "reason": "failed: crashed"}
    assert [row[2] for row in shown(run, Table)["softmax-summary"].rows[2:]] == ["failed", "incomplete"]
    assert "gcc | native, over 2 of 3 groups" in set(
        shown(run, Picture)["softmax-summary"].chart.frame.series
    )


def test_a_mean_never_mixes_baselines(study):
    run = study(SUITE | {("zip", None): {O2: None, NATIVE: 32, CLANG: 16}})
    assert numbers(run)["study/softmax/mean/gcc-native"]["value"] == pytest.approx(32**0.5, rel=0.02)
    assert "over 2 of 3 groups" in headline(run)


def test_a_tie_at_the_top_still_says_what_differs_and_where(study):
    times = {(name, None): {O2: 5 if name == "c" else 1, NATIVE: 1, CLANG: 1} for name in "abcd"}
    text = headline(study(times))
    assert "tie for fastest overall" in text
    assert "The widest gap is 5.0" in text
    assert text.endswith("and gcc | O2 at c.")


def test_a_build_whose_time_depends_on_its_layout_is_drawn_and_named(study):
    picture = shown(study({(None, None): {NATIVE: 1, O2: 2}}, moved=1.21), Picture)["softmax-layouts"]
    assert "in 1 of 2 cases. The clearest is gcc | O2, whose slowest layout takes 1.2" in picture.caption
    assert list(picture.chart.frame.time_ratio) == pytest.approx([1 / 1.1, 1.1, 1, 1], rel=0.02)


def test_runs_side_by_side_say_which_of_a_studys_results_replicate(study, tmp_path):
    first = {O2: 8, "same": 4, "more": 4, "flips": 4, "tie": 8, "gone": 1}
    second = first | {"more": 1, "flips": 16, "gone": None}
    runs = {name: study({(None, None): times}, noise=0.003) for name, times in (("a", first), ("b", second))}
    assert "does not replicate" in write_replication(runs, tmp_path)
    outcomes = pd.read_csv(tmp_path / "studies.csv").groupby("key").outcome.first()
    assert [outcomes[f"study/softmax/all/{name}/speedup"] for name in list(first)[1:]] == [
        "replicates",
        "replicates, by another amount",
        "does not replicate",
        "replicates",
        "not measured",
    ]


def test_a_knob_is_the_x_axis_of_a_line_for_each_build(study):
    def noted(name):
        series, _, tile = name.partition(", tile=")
        return {"series": series, "knobs": {"tile": int(tile)}}

    times = {
        f"{build}, tile={tile}": slow * (1 + abs(tile - 32))
        for build, slow in ((O2, 2), (CLANG, 1))
        for tile in (16, 32, 64)
    }
    picture = shown(study({(None, None): times}, noted=noted), Picture)["softmax-knobs"]
    assert picture.chart.frame.groupby("series").knob_tile.agg(list).to_dict() == {
        O2: [16, 32, 64],
        CLANG: [16, 32, 64],
    }
    assert picture.caption.endswith("clang | O2, tile=32.")


def test_the_report_lists_what_differs_between_environments(study):
    facts = {
        "old": {"Python": "3.9.1", "numpy": "2.0"},
        "new": {"Python": "3.13.0", "numpy": "2.0", "A": "1"},
    }
    run = study(
        {(None, None): {"old": 2, "new": 1}},
        noted=lambda name: {"environment": name, "environment_facts": facts[name]},
    )
    assert shown(run, Table)["softmax-environments"].rows == [
        ["Python", "3.9.1", "3.13.0"],
        ["A", "none", "1"],
    ]


def test_what_was_not_checked_is_never_called_right(study):
    run = study({(None, None): {O2: 2, CLANG: 1}}, noted=lambda name: {"is_checked": name == O2})
    assert "1 timed case was not checked. 1 timed case gave the right result" in compose(run, {}).trust
    assert list(summarise(run).warning) == ["", "not checked"]
    assert shown(run, Table)["softmax-cases"].rows[0][4] == "not checked"


def test_groups_with_one_variant_or_with_others_of_their_own(study):
    alone = study({("a", None): {O2: 1}, ("b", None): {O2: 4}}, noise=0)
    assert headline(alone).endswith("A call takes 1.00 s at a to 4.00 s at b.")
    assert "softmax-summary" not in shown(alone, Picture)
    ragged = study(SUITE | {("own", None): {"x": 1, "y": 2}})
    assert "gcc | native is fastest overall" in headline(ragged)
    assert "over 3 of 4 groups" in headline(ragged)
    assert "softmax-winners" in shown(ragged, Picture)


def test_a_baseline_that_most_variants_disagree_with_is_doubted(study):
    times = {(None, None): {O2: 1, NATIVE: None, CLANG: None}}
    assert "may be the wrong one" in headline(study(times, untimed="wrong"))
    assert "may be the wrong one" not in headline(study(times))


def test_a_label_renames_a_compiler_or_a_flag_set_within_a_variant():
    assert frames.renamed(NATIVE, {"gcc": "GCC 12", "native": "tuned"}) == "GCC 12 | tuned"


def test_a_noisy_study_names_no_winner(study):
    run = study({(None, None): {O2: 1, NATIVE: 1.1}}, noise=2)
    assert compose(run, {}).sections[0].answer.headline.startswith("This run is too noisy to answer.")


def test_the_stored_study_has_a_winner_and_no_word_of_absent_axes():
    run = open_run(STORED)
    assert headline(run).startswith("gcc | fast-math is fastest. It is 2.76× [2.73, 2.80] as fast as NumPy")
    assert headline(run).endswith("(The builds had a single layout.)")
    [cause] = [item for item in run.experiments["softmax"].load_parts()[-1](run) if isinstance(item, str)]
    assert cause.startswith("The builds that are furthest apart are gcc | fast-math and ")


def test_many_long_names_are_legible_and_complete(study):
    names = ["_private", *(f"clang | -O3 -march=native -ffast-math -funroll-loops {n}" for n in range(31))]
    run = study({(None, size): {name: size * (1 + n) for n, name in enumerate(names)} for size in (1, 2)})
    pictures = shown(run, Picture)
    with drawing.figure_style():
        dots, lines = (
            pictures[name].chart.draw(frames.relabelled(pictures[name].chart.frame, {}))
            for name in ("softmax-speedup", "softmax-time")
        )
        FigureCanvasAgg(dots).draw()
    labels = dots.axes[0].get_yticklabels()
    assert [label.get_text().replace("\n", " ") for label in labels] == names
    assert not any(
        a.get_window_extent().overlaps(b.get_window_extent()) for a, b in itertools.pairwise(labels)
    )
    assert lines.legends[0].get_texts()[0].get_text() == "_private"
