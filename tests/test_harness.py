"""The harness, with real workers and planted kernels."""

import mmap
import os
import venv
from collections import Counter
from dataclasses import replace
from itertools import product

import psutil
import pytest
from support import QUICK, ROOT, plan_for

from convlab_lab.config.schema import Kernel
from convlab_lab.config.workload import Workload
from convlab_lab.convolution.cases import conv_group, kernel_case, subject
from convlab_lab.experiments import load_config
from convlab_lab.measure import processes
from convlab_lab.measure import rounds as rounds_module
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import USERS_CALL, Case, Group, Need, Sampling
from convlab_lab.measure.processes import HarnessError
from convlab_lab.measure.screening import share_pace
from convlab_lab.measure.stopping import Allowance, Stopping
from convlab_lab.measure.subject import Call
from convlab_lab.measure.timed import rows_of
from convlab_lab.measure.trial import Entry, Trial, going_on
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.own_builds import PROBES
from convlab_lab.toolchain.spec import Build

BUDGET = {"call_seconds": 2, "memory_gb": 0.1, "case_seconds": 0.5}
CONFIG = load_config([], QUICK | {"budget": BUDGET}, local=False)
SETTING = plan_for(CONFIG).setting
WHERE = """
import os, own
from convlab_lab.measure.subject import Subject
def subject(data, context):
    context.notes["place"] = own.NAME, os.environ["COLOUR"], os.path.basename(os.getcwd())
    return Subject(int, float, 0)
"""
OUTCOMES = {
    "GOOD": ("ok", ""),
    "BROKEN": ("failed", "#error planted"),
    "CRASHES": ("failed", "SIGSEGV"),
    "EXITS": ("failed", "exited with status 3"),
    "HANGS": ("failed", "timed out"),
    "LEAKS": ("failed", "over the memory budget"),
    "FORKS": ("ok", ""),
    "DECLINES": ("skipped", "does not handle this shape"),
    "SLOW": ("skipped", "longer than budget.case_seconds"),
    "WRONG": ("wrong", "against the reference"),
    "WRONG_LATER": ("wrong", "against the reference"),
    "UNFINISHED": ("wrong", "error inf"),
}


def planted(name, *flags, layouts=1, **options):
    build = Build(
        name, "library", "c++", (f"-D{name}", *flags), (ROOT / "tests/fixtures/planted.cpp",), layouts=layouts
    )
    return Case(name, subject("native:kernel"), **options).built(*Builder(SETTING.host, 60)([build])[build])


def users(name, *flags, driver=None):
    kernel = Kernel(sources=[ROOT / "tests/fixtures/planted.cpp"], driver=driver)
    case = kernel_case(name, kernel, "c++", (f"-D{name}", *flags))
    return case.built(*Builder(SETTING.host, 60)([case.build])[case.build])


def measure(cases, baseline="GOOD", timing=CONFIG.timing, refining=None, undecided=lambda groups: (), side=8):
    workload = Workload(input=(1, 1, side, side), weight=(1, 1, 1, 1))
    group = conv_group(SETTING, "test", "planted", workload, cases, baseline)
    probes = str(Builder(SETTING.host, 60)([PROBES])[PROBES][1])
    with Harness(timing, CONFIG.budget.model_copy(update={"refining": refining}), 0, 2, probes) as harness:
        return harness.measure(group, stopping=replace(harness.stopping, undecided=undecided))[0]


@pytest.fixture(scope="module")
def result():
    return measure([*map(planted, OUTCOMES), replace(planted("GOOD"), id="huge", memory=3 * 10**9)])


@pytest.mark.parametrize("name", OUTCOMES)
def test_a_bad_kernel_is_a_row_with_its_reason_and_no_samples(result, name):
    status, reason = OUTCOMES[name]
    assert result.variant(name).status == status
    assert reason in result.variant(name).reason
    assert bool(result.variant(name).samples) == (status == "ok")


def test_a_case_over_the_memory_budget_is_skipped_with_its_bytes(result):
    assert result.variant("huge").status == "skipped"
    assert "3,000,000,000 bytes" in result.variant("huge").reason


def test_nothing_is_left_running(result):
    assert psutil.Process().children(recursive=True) == []
    assert not [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "987654"]]


def test_cases_alternate_and_the_baseline_runs_twice(result):
    _, samples = rows_of([result])
    for index in (0, 1):
        order = [s["variant"] for s in sorted(samples, key=lambda s: s["order"]) if s["round"] == index]
        assert sorted(order[:3]) == sorted(order[3:]) == ["FORKS", "GOOD", "GOOD (again)"]
    assert all(0 < sample["inside_seconds"] < sample["seconds"] for sample in samples)


def test_another_case_stands_in_for_a_broken_baseline():
    result = measure([planted("CRASHES"), planted("GOOD")], "CRASHES")
    assert {case.baseline for case in result.cases.values()} == {"GOOD"}


def test_a_case_that_a_claim_needs_is_never_skipped_for_time():
    assert measure([planted("GOOD"), planted("SLOW", need=Need.REPORT)]).variant("SLOW").status == "ok"


@pytest.mark.parametrize(
    ("is_stateless", "reason"), [(True, "2 calls would take longer"), (False, "one call took")]
)
def test_a_plain_kernel_is_not_waited_for_once_its_rounds_cannot_fit(monkeypatch, is_stateless, reason):
    monkeypatch.setattr(processes, "WATCH_SECONDS", 0.01)
    slow = planted("SLOW", flops=1e10, sampling=Sampling(is_stateless=is_stateless))
    found = measure([planted("GOOD"), slow]).variant("SLOW")
    assert found.status == "skipped"
    assert reason in found.reason


def test_a_new_workers_page_faults_are_over_before_its_first_sample(monkeypatch):
    monkeypatch.setattr(rounds_module, "SETTLE_SECONDS", 10)
    _, samples = rows_of([measure([planted("GOOD"), planted("FAULTS_AT_FIRST")])])
    faults = [s["page_faults"] * s["calls"] for s in samples if s["variant"] == "FAULTS_AT_FIRST"]
    assert faults
    assert max(faults) < 64


@pytest.mark.parametrize("flags", [(), ("-DLARGE_FILE",)])
def test_a_users_kernel_pays_for_the_page_faults_of_its_scratch_memory(flags):
    result = measure([Case("GOOD", subject("torch_conv:functional")), users("ALLOCATES", *flags)], side=512)
    assert min(result.case("ALLOCATES").samples["page_faults"]) > 2**18 / mmap.PAGESIZE


DRIVER = """
import functools, torch.nn.functional as F
known = {{}}
def make_call(library, conv):
    prepared = conv.input.clone()
    def work(): return F.conv2d(prepared, conv.weight, conv.bias)
    def by_address(): return known.setdefault(conv.input.data_ptr(), work()).clone()
    def reusing(out=work()): return out.copy_(work())
    return {}
"""


def test_a_users_kernel_that_remembers_its_answer_is_not_ranked(tmp_path):
    calls = {"work": "ok", "reusing": "ok", "by_address": "wrong", "functools.cache(work)": "wrong"}
    cases = [users("GOOD"), users("REMEMBERS"), users("REMEMBERS_VALUES")]
    for number, call in enumerate(calls):
        (driver := tmp_path / f"driver{number}.py").write_text(DRIVER.format(call))
        cases.append(replace(users("GOOD", driver=driver), id=call))
    result = measure(cases)
    found = {case.id: result.variant(case.id) for case in cases}
    kernels = {"GOOD": "ok", "REMEMBERS": "wrong", "REMEMBERS_VALUES": "wrong"}
    assert {id: case.status for id, case in found.items()} == calls | kernels
    assert all("its answer" in case.reason for case in found.values() if case.status == "wrong")


def test_a_split_group_has_the_baseline_in_every_part(monkeypatch):
    monkeypatch.setattr(rounds_module, "MAX_WORKERS", 2)
    result = measure([planted("GOOD"), planted("OTHER"), planted("THIRD")])
    assert len(result.case("GOOD").series().value) == 3 * len(result.case("THIRD").series().value) > 0


def test_a_build_that_changes_the_floating_point_state_is_recorded(tmp_path):
    header = tmp_path / "rounding.h"
    header.write_text("#include <cfenv>\nstatic int changed = std::fesetround(FE_UPWARD);\n")
    result = measure([planted("GOOD"), planted("ROUNDS", "-include", str(header))])
    states = [result.case(name).parameters["fp_state"] for name in ("GOOD", "ROUNDS")]
    assert states == ["unchanged", "rounding mode changed"]


def test_every_round_runs_every_layout_equally_often(tmp_path):
    header = tmp_path / "placed.h"
    header.write_text(
        "#include <cstdlib>\nstatic void marker() {}\nstatic void (*volatile place)() = marker;\n"
        "static int checked = (unsigned long)place % 64 == 32 ? (std::abort(), 0) : 0;\n"
    )
    result = measure(
        [planted("GOOD", layouts=4), planted("ONCE"), planted("PLACED", "-include", str(header), layouts=4)]
    )
    samples = result.case("GOOD").samples
    counts = Counter(zip(samples["round"], samples["layout"], strict=True))
    assert (set(counts), len(set(counts.values()))) == (set(product(range(2), range(4))), 1)
    assert result.case("ONCE").layouts == 1
    assert "SIGABRT" in result.variant("PLACED").reason  # so that layout's own file was loaded


def test_a_fault_of_convlabs_own_fails_the_job():
    with pytest.raises(HarnessError, match="unexpected keyword"):
        measure([Case("GOOD", subject("native:kernel", no_such_argument=1))])


@pytest.mark.parametrize("where", ["set-up", "call", "check"])
def test_a_runtime_error_in_a_subject_of_ours_fails_the_job(monkeypatch, where):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/fixtures"), prepend=os.pathsep)
    with pytest.raises(HarnessError, match="RuntimeError: planted"):
        measure([Case("GOOD", Call("planted:raising", {"where": where}))])
    if where == "call":
        refused = measure([Case("GOOD", Call("planted:raising", {"where": where, "foreign": True}))])
        assert (refused.variant("GOOD").status, refused.variant("GOOD").reason) == ("failed", "planted")


def test_only_the_cases_behind_an_open_verdict_go_on_and_they_stop_together():
    timing = CONFIG.timing.model_copy(update={"rounds": 6, "verdict_rounds": 12, "precision": 1e6})
    cases = [planted("GOOD"), planted("OTHER", need=Need.VERDICT), planted("THIRD", need=Need.VERDICT)]
    result = measure(cases, timing=timing, undecided=lambda groups: map(groups[0].case, ("OTHER", "THIRD")))
    rounds = {case.id: sorted(set(result.case(case.id).series().round)) for case in cases}
    assert rounds == {"GOOD": [0, 1, 2], "OTHER": list(range(12)), "THIRD": list(range(12))}
    assert [result.variant(case.id).looks for case in cases] == [2, 3, 3]


@pytest.mark.parametrize(("precision", "refining", "rounds"), [(1e-9, None, 6), (1e-9, 0, 3), (None, 0, 6)])
def test_a_case_that_is_not_yet_precise_goes_on_if_the_budget_allows(precision, refining, rounds):
    timing = CONFIG.timing.model_copy(update={"rounds": 6, "precision": precision})
    result = measure([planted("GOOD"), planted("OTHER")], timing=timing, refining=refining)
    assert (
        len(set(result.case("OTHER").series().round))
        == len(set(result.case("GOOD").series().round))
        == rounds
    )


@pytest.mark.parametrize(
    ("need", "stray", "goes_on"), [(Need.VERDICT, 2, True), (Need.VERDICT, 1, False), (Need.REPORT, 2, False)]
)
def test_a_noise_floor_that_would_silence_a_verdict_gets_more_rounds(need, stray, goes_on):
    case = planted("GOOD", need=need)
    trial = Trial(
        Group("test", "test", case.id, Call("none:none"), (case,)),
        [Entry(case, allowance=Allowance((3, 6), 3), rounds=3)],
    )
    trial.add_twins()
    for order, (entry, times) in enumerate(zip(trial.entries, [(1, 1, 1), (1, 1.01, stray)], strict=True)):
        entry.samples = [
            {"round": n, "order": order, "layout": 0, "calls": 1, "seconds": t} for n, t in enumerate(times)
        ]
    chosen, _ = going_on([trial], Stopping.of(CONFIG.timing, CONFIG.budget), spare=0)
    assert chosen == (set(trial.entries) if goes_on else set())


def test_users_cases_of_about_one_speed_are_sampled_alike():
    entries = [
        Entry(Case(str(seconds), Call("none:none"), sampling=USERS_CALL), seconds=seconds)
        for seconds in (1, 0.6, 1.9, 5)
    ]
    share_pace(entries, {1: entries[0]})
    assert [entry.seconds for entry in entries] == [1, 1, 1, 5]


def test_a_cold_case_is_timed_and_checked_on_each_workers_first_call():
    result = measure([planted("GOOD"), planted("WRONG_LATER", sampling=Sampling(warming="never"))])
    assert result.variant("WRONG_LATER").status == "ok"
    assert list(result.case("WRONG_LATER").series().round) == [0, 1]


def test_each_environment_has_its_own_folder_variables_and_modules(tmp_path):
    cases = []
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "own.py").write_text(f"NAME = {name!r}")
        (tmp_path / name / "where.py").write_text(WHERE)
        environment = Environment(tmp_path / name, variables={"COLOUR": name}, packages=tmp_path / name)
        cases.append(Case(name, Call("where:subject"), environment=environment))
    with Harness(CONFIG.timing, CONFIG.budget, 0, 2) as harness:
        [result] = harness.measure(Group("test", "places", "first", Call("builtins:int"), tuple(cases)))
    for name in ("first", "second"):
        assert result.case(name).parameters["place"] == [name] * 3
        assert {path.parent.name for path, _ in harness.seen(tmp_path / name) if path.stem == "own"} == {name}


def test_a_worker_needs_only_the_standard_library(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    (tmp_path / "own.py").write_text("import importlib.util\nNAME = bool(importlib.util.find_spec('numpy'))")
    (tmp_path / "where.py").write_text(WHERE)
    environment = Environment(tmp_path, tmp_path / "bare/bin/python", {"COLOUR": ""}, tmp_path)
    cases = (Case("bare", Call("where:subject"), environment=environment),)
    with Harness(CONFIG.timing, CONFIG.budget, 0, 2) as harness:
        [result] = harness.measure(Group("test", "places", "bare", Call("builtins:int"), cases))
    assert result.case("bare").parameters["place"][0] is False
