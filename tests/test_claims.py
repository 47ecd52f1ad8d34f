"""Each verdict follows the samples."""

import pytest
from support import PUZZLES, plan_for, run_of, synthetic_run

from convlab_lab.analysis import trust
from convlab_lab.analysis.claims import all_of, any_of, equality
from convlab_lab.analysis.experiment import UnknownId
from convlab_lab.analysis.run import NotMeasured
from convlab_lab.analysis.summary import verdicts
from convlab_lab.experiments import load_config, registry
from convlab_lab.measure.model import Need
from convlab_lab.stats import Interval

DIRECT, EXTENSION = "gcc | post-direct | rows-int-pragmas", "gcc | post-extension | rows-int-pragmas"
# A machine on which everything is as the posts reported it.
REPORTED = {
    DIRECT: 5e-3,
    "gcc | post-direct | rows-int-noO3": 35e-3,
    "gcc | post-direct-O1 | rows-int-noO3": 6.5e-3,
    "route | setuptools": {"seconds": 17e-3, "outside": 1.5e-3},
    "F.conv2d": 59.0,
    "reordered loops": 0.65,
    "FFT, Python": 140.0,
    "FFT, C++": 135.0,
    "im2col + GEMM": 370.0,
    "oneDNN at SSE4.1": 200.0,
    "NumPy float64": 7.6e-7,
    "torch float32": 11e-6,
    "torch float32, 1×1": 10.5e-6,
    "NumPy float64, quoted": 6e-9,
    "torch float32, quoted": 6e-9,
    "whole function": {"seconds": 5e-3, "swing": 5},
    "copy ids": 1e-3,
    "stage rows": 5e-3,
    "device to host, synchronised": 1e-3,
}
# For each claim, a change to the samples that refutes it.
REFUTATIONS = {
    "flags-gap": {DIRECT: 15e-3},
    "flags-extra-ignored": {"gcc | post-extension-O1 | rows-int-pragmas": 30e-3},
    "flags-pragma": {"gcc | post-direct-O1 | rows-int-noO3": 34e-3},
    "flags-more-flags": {"gcc | post-more-flags | rows-int-pragmas": 5e-3},
    "flags-call-cost": {"route | setuptools": {"seconds": 17e-3, "outside": 2e-5}},
    "threads-no-effect": {("F.conv2d", 2): 30.0},
    "threads-ranking": {"im2col + GEMM": 100.0},
    "threads-cpp-fft": {"FFT, C++": 70.0},
    "threads-vectorised": {"oneDNN at SSE4.1": 60.0},
    "algorithms-large-kernel": {"F.conv2d": 0.36},
    "overhead-ratio": {"torch float32": 8e-7},
    "overhead-size-free": {"torch float32, 1×1": 3e-6},
    "overhead-timeit-trap": {"torch float32, quoted": 1e-6},
    "gather-jitter": {"whole function": 5e-3},
    "gather-bottleneck": {"stage rows": 30e-3},
    "gather-indexing-is-best": {"np.take": 5e-3},
    "gather-unsynchronised": {"device to host, synchronised": 16e-3},
}


def record_with(changes, **options):
    times = REPORTED | changes

    def seconds(group, variant, count):
        if group == "x + 1, 512×512":
            return 1e-4
        return times.get((variant, count), times.get(variant, 16e-3))

    return synthetic_run(seconds, **options)


def judged(record):
    return verdicts(run_of(record)).set_index("claim")


def test_the_reported_figures_reproduce_every_claim():
    assert judged(record_with({})).verdict.to_dict() == dict.fromkeys(REFUTATIONS, "reproduced")


@pytest.mark.parametrize("claim", REFUTATIONS)
def test_each_verdict_flips_with_its_samples(claim):
    record = record_with(REFUTATIONS[claim], experiments=[claim.split("-")[0]])
    assert judged(record).verdict[claim] == "not reproduced"


def test_an_interval_across_the_threshold_is_inconclusive():
    record = record_with({EXTENSION: 7.5e-3}, noise=0.1, experiments=["flags"])
    assert judged(record).verdict["flags-gap"] == "inconclusive"


def test_only_the_cases_behind_an_open_interval_ask_for_more_rounds():
    flags = registry()["flags"]
    assert flags.undecided(run_of(record_with({}, experiments=["flags"]))) == []
    close = {"gcc | post-more-flags | rows-int-pragmas": 7.5e-3}
    undecided = flags.undecided(run_of(record_with(close, experiments=["flags"])))
    assert {case.variant for case in undecided} == {DIRECT, *close}


def test_every_case_that_can_leave_a_verdict_open_may_go_on():
    record = record_with({}, noise=3)
    record.cases["looks"] = 10**9  # intervals so wide that every verdict is open
    jobs = plan_for(load_config(local=False), features=["avx2", "sse4_1"]).jobs(PUZZLES)
    deciding = {
        (g.experiment, g.id, c.id)
        for job in jobs
        for g in job.groups
        for c in g.cases
        if c.need is Need.VERDICT
    }
    run = run_of(record)
    undecided = {
        (c.experiment, c.group_id, c.id) for name in PUZZLES for c in registry()[name].undecided(run)
    }
    assert {experiment for experiment, _, _ in undecided} == set(PUZZLES)
    assert undecided <= deciding


def test_verdicts_do_not_depend_on_labels():
    record = record_with({})
    for table in (record.cases, record.samples):
        table["group"], table["variant"] = "a " + table.group, "a " + table.variant
    assert set(judged(record).verdict) == {"reproduced"}


def test_an_id_that_the_experiment_never_defined_raises():
    run = run_of(record_with({}, experiments=["overhead"]))
    with pytest.raises(UnknownId, match="torch-flaot32"):
        run.group("overhead", "post").case("torch-flaot32")
    with pytest.raises(UnknownId, match="the post's case"):
        run.group("overhead", "the post's case")
    with pytest.raises(NotMeasured):
        run.group("overhead", "remedies").case("compiled")


def test_a_failed_case_is_not_measured_and_says_why():
    record = record_with({}, experiments=["flags"])
    record.cases.loc[record.cases.variant == DIRECT, ["status", "reason"]] = "failed", "crashed: SIGILL"
    table = judged(record)
    assert table.verdict["flags-gap"] == table.verdict["gather-jitter"] == "not measured"
    assert "SIGILL" in table.measured["flags-gap"]
    assert "has not been run" in table.measured["gather-jitter"]


def test_a_threads_claim_says_at_which_size_it_holds():
    def seconds(group, variant, count):
        return 1.0 if group == "c8 k15" else 1.0 / count

    assert (
        judged(synthetic_run(seconds, experiments=["threads"]))
        .measured["threads-no-effect"]
        .startswith("It holds with a kernel of 15×15.")
    )


@pytest.mark.parametrize("name", ["algorithms", "threads", "overhead", "gather"])
def test_no_cause_is_named_where_the_effect_is_absent(name):
    assert registry()[name].answer(run_of(synthetic_run(lambda *case: 1e-3, experiments=[name]))).causes == []


def test_only_the_change_that_helped_is_called_a_cause():
    times = {"feats[ids]": 0.09, "index_select": 0.09, "contiguous copy": 0.006}
    record = synthetic_run(lambda group, variant, count: times.get(variant, 0.012), experiments=["gather"])
    assert {cause.partition(".")[0] for cause in registry()["gather"].answer(run_of(record)).causes} == {
        "Page faults on the fresh result"
    }


def test_the_recommended_threads_obey_the_quota():
    record = synthetic_run(lambda group, variant, count: 1 / count, experiments=["threads"])
    for quota, expected in ((None, 2), (1.5, 1)):
        for job in record.jobs.values():
            job["host"] = job["host"] | {"affinity": 2, "quota": quota}
        assert (
            registry()["threads"].answer(run_of(record)).fixes[0][0] == f"torch.set_num_threads({expected})"
        )


@pytest.mark.parametrize(
    ("reading", "remedy"),
    [
        ({"other_load_cores": 0.9}, "Stop them"),
        ({"steal_cores": 0.3}, "dedicated machine"),
        ({"throttled_periods": 4}, "Raise the quota"),
        ({"thermal_events": 1}, "Cool it"),
        ({"governor": "powersave"}, "cpupower"),
    ],
)
def test_what_spoils_a_run_is_named_with_its_remedy(reading, remedy):
    record = synthetic_run(lambda *case: 1e-3, experiments=["limits"])
    quiet = dict.fromkeys(trust.SPOILERS) | {"other_load_cores": 0.01, "governor": "performance"}
    record.jobs["limits"]["conditions"] = quiet
    assert trust.warnings(run_of(record)) == []
    record.jobs["limits"]["conditions"] = quiet | reading
    [warning] = trust.warnings(run_of(record))
    assert remedy in warning


def test_the_comparisons_likeliest_to_settle_a_verdict_get_the_rounds():
    def near(value):
        return equality(Interval(value, value - 0.3, value + 0.3, (value,)))

    assert all_of(map(near, [1.0, 1.2, 1.4, 1.3])).undecided == (1.4, 1.3)
    assert set(all_of(map(near, [1.0, 1.1, 0.9])).undecided) == {1.0, 1.1, 0.9}
    assert any_of(map(near, [1.3, 1.1, 1.0, 1.12])).undecided == (1.0, 1.1)
