"""The report's headlines and advice: they answer the question, and none comes from noise."""

import re

import pandas as pd
import pytest
from support import FIXTURE, run_of, synthetic_run

from convlab_lab.analysis import trust
from convlab_lab.analysis.numbers import numbers
from convlab_lab.experiments import open_run, registry
from convlab_lab.measure.model import TWIN
from convlab_lab.report.compose import compose
from convlab_lab.store import KEY


def answer_of(record, name):
    return registry()[name].answer(run_of(record))


def with_noise_floor(record, factor):
    """Each baseline gets a second copy that is `factor` times as slow."""
    cases = record.cases[record.cases.variant == record.cases.baseline]
    samples = record.samples.merge(cases[KEY])
    twins = cases.assign(variant="copy", variant_id=TWIN + cases.variant_id)
    record.cases = pd.concat([record.cases, twins], ignore_index=True)
    slower = samples.assign(variant="copy", seconds=samples.seconds * factor)
    record.samples = pd.concat([record.samples, slower], ignore_index=True)
    return record


def slowed_by_threads():
    record = synthetic_run(lambda group, variant, count: 3.7 if count > 1 else 1, experiments=["threads"])
    for job in record.jobs.values():
        job["host"] = job["host"] | {"affinity": 2, "quota": None}
        job["conditions"] = job["conditions"] | {"other_load_cores": 0, "steal_cores": 0}
    return record


def test_fewer_threads_are_advised_only_from_a_quiet_group():
    quiet = answer_of(with_noise_floor(slowed_by_threads(), 1.02), "threads")
    assert quiet.fixes[0][0] == "torch.set_num_threads(1)"
    crowded = slowed_by_threads()
    for job in crowded.jobs.values():
        job["conditions"] = job["conditions"] | {"other_load_cores": 1.2}
    for record in (with_noise_floor(slowed_by_threads(), 3.84), crowded):
        answer = answer_of(record, "threads")
        assert answer.fixes == []
        assert re.match("This run is too noisy to answer.*--forcerun measure_threads", answer.headline)
        assert numbers(run_of(record))["threads/fix/threads"]["text"] == "not measured"


@pytest.mark.parametrize("name", ["algorithms", "threads", "overhead", "gather"])
def test_wild_samples_give_neither_a_headline_nor_advice(name):
    answer = answer_of(synthetic_run(lambda *case: 1e-3, noise=2.5, experiments=[name]), name)
    assert answer.headline.startswith("This run is too noisy to answer.")
    assert "×" not in answer.headline
    assert answer.fixes == answer.causes == []


def test_a_gain_far_beyond_the_noise_is_still_advised():
    record = synthetic_run(
        lambda _, variant, count: 1e-3 if variant == "convlab" else 1, experiments=["algorithms"]
    )
    answer = answer_of(with_noise_floor(record, 2), "algorithms")
    assert "too noisy to answer" in answer.headline
    assert answer.fixes[0][0] == "convlab.conv2d(x, w)"


def test_the_run_from_a_busy_machine_says_what_it_cannot_answer():
    run = open_run(FIXTURE.with_name("format-2"))
    gather = run.experiments["gather"].answer(run)
    assert gather.headline.startswith("This run is too noisy to answer.")
    assert numbers(run)["gather/gap"]["text"].endswith("(noisy)")
    assert not any(re.search("threads-causes|study-", warning) for warning in trust.warnings(run))


@pytest.mark.parametrize(
    ("ratio", "start"),
    [(1.52, "Yes, but by much less than in the post."), (80, "Yes. "), (1, "No. "), (0.3, "No. ")],
)
def test_the_answer_is_to_the_question_in_the_heading(ratio, start):
    record = synthetic_run(
        lambda _, variant, n: ratio if variant == "F.conv2d" else 1, 0.05, experiments=["algorithms"]
    )
    headline = answer_of(record, "algorithms").headline
    assert headline.startswith(start)
    assert "the post: 91×" in headline


@pytest.mark.parametrize(
    ("close_at", "said"),
    [
        (
            lambda side: side == 1 or side > 100,
            r"stays under 1.5× from about [\d,]{5,} .* also dips below that at 1 ",
        ),
        (lambda side: side == 1, "under 1.5× at 1 elements, but above it at the largest"),
    ],
)
def test_series_that_cross_twice_are_not_said_to_cross_once(close_at, said):
    def seconds(group, variant, count):
        side = re.search(r"×(\d+)$", group)
        return 3 if side and "torch" in variant and not close_at(int(side[1])) else 1

    assert re.search(
        said, " ".join(answer_of(synthetic_run(seconds, experiments=["overhead"]), "overhead").notes)
    )


@pytest.mark.parametrize("stored", ["skylake", "format-2"])
def test_each_verdict_leads_to_a_row_that_has_its_number_and_its_outcome(stored):
    document = compose(open_run(FIXTURE.with_name(stored)), {})
    rows = {getattr(row[0], "anchor", ""): row for s in document.sections for t in s.tables for row in t.rows}
    claims = [c for section in document.sections for c in section.claims if c.verdict != "not measured"]
    assert len(claims) > 10
    for claim in claims:
        name, what, measured, _, verdict = rows[claim.decided_by.target]
        assert (name, f"{what.removesuffix(' (single layout)')}: {measured}", verdict) == (
            claim.claim,
            claim.decided_by,
            claim.verdict,
        )
        assert what.endswith("(single layout)") or not name.startswith("flags")
