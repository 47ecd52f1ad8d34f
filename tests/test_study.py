"""A user's own study."""

import mmap
import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from support import QUICK, ROOT, jobs_in, plan_for, snakemake, write_config

from convlab_base.errors import UserError
from convlab_lab import store
from convlab_lab.experiments import load_config, open_run, registry
from convlab_lab.experiments.study.arguments import refilled
from convlab_lab.measure.checking import default_tolerance, error_of
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.leaves import flattened
from convlab_lab.measure.subject import CaseWrong

BUDGET = {"budget": {"call_seconds": 2}}  # for the variant that hangs
SORTING = """
import numpy as np
def inputs(): return np.random.rand(50)
def sort_unless_sorted(x):
    assert (np.diff(x) < 0).any(), "the arguments were not restored"
    x.sort()
variants = {"sort": sort_unless_sorted, "nothing": lambda x: None}
"""


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """A study's rows, without Snakemake."""
    monkeypatch.chdir(tmp_path)

    def run(code, **keys):
        (tmp_path / "mine.py").write_text(code)
        config = load_config([], QUICK | {"studies": {"mine": {"file": "mine.py", **keys}}})
        groups = plan_for(config).job("study-mine").groups
        with Harness(config.timing, config.budget, 0, 2) as harness:
            study = registry(config)["mine"]
            result = study.time(study.complete(groups, harness), harness)
        return {case.variant: vars(case) | {"seconds": case.seconds} for case in result[0].cases.values()}

    return run


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = shutil.copytree(ROOT / "tests/fixtures/study", tmp_path_factory.mktemp("lab") / "my lab")
    study = {"file": "variants.py", "axes": {"length": [13, 100]}}
    write_config(folder, QUICK, BUDGET, {"studies": {"my_study-2": study}})
    output = snakemake(folder, "my_study-2", "--cores", "2", "--configfile", "mine.yaml")
    assert set(jobs_in(output)) == {
        "measure_my_study-2",
        "summarise",
        "require_samples",
        "plot_my_study-2",
        "report",
        "my_study-2",
    }
    return folder


@pytest.mark.parametrize(
    ("variant", "status", "reason"),
    [
        ("=right <b>$x$", "ok", ""),
        ("crashes", "failed", "SIGSEGV"),
        ("remembers", "wrong", "second set"),
        ("remembers by address", "wrong", "second set"),
        ("slightly off", "wrong", "the tolerance is 0.0001"),
        ("wrong count", "wrong", "result['facts'][0] differs"),
        ("wrong shape", "wrong", "has the shape (100, 1)"),
        ("wrong parts", "wrong", "where the reference gives result['scaled']"),
        ("writes", "failed", "writes to arguments[0]"),
        ("raises", "failed", "variants.py, line 43: ZeroDivisionError"),
        ("hangs", "failed", "timed out"),
    ],
)
def test_each_variant_is_checked_and_its_failure_contained(lab, variant, status, reason):
    run = open_run(lab / "results/default")
    case = run.group("my_study-2", "cell:length=100").cases[f"variant:{variant}", 1]
    assert (case.status, case.baseline) == (status, "=right <b>$x$")
    assert reason in case.reason
    assert run.group("my_study-2", "cell:length=13").cases[f"variant:{variant}", 1].reason.endswith("unlucky")


def test_the_report_has_the_study_and_no_puzzle(lab):
    run = lab / "results/default"
    assert set(pd.read_csv(run / "summary.csv").experiment) == {"my_study-2"}
    page = (run / "report.html").read_text()
    assert "The fastest variant in each group" in page
    assert "<b>$x$" not in page
    assert not re.search("setuptools builds|flags-gap|forum", (run / "report.md").read_text())
    assert set(store.stored_jobs(run)["study-my_study-2"]["sources"]) == {"variants.py", "helper.py"}


def test_it_reruns_when_a_local_module_changes(lab):
    arguments = ["-n", "my_study-2", "--configfile", "mine.yaml"]
    assert "Nothing to be done" in snakemake(lab, *arguments)
    (lab / "helper.py").write_text("FACTOR = 4\n")
    assert "measure_my_study-2" in jobs_in(snakemake(lab, *arguments))


def test_arguments_that_a_study_declares_it_writes_are_restored(measure):
    cases = measure(SORTING, in_place=True)
    assert (cases["sort"]["status"], cases["nothing"]["status"]) == ("ok", "wrong")
    with pytest.raises(UserError, match="returns nothing"):
        measure(SORTING)


def test_without_a_reference_the_first_variant_that_works_is_it_and_the_tolerance_can_be_set(measure):
    code = """
import os, random
def inputs(): return random.random()
variants = {"exits": lambda x: os._exit(3), "first": lambda x: x + 1, "near": lambda x: x + 1.0001}
"""
    assert [case["status"] for case in measure(code).values()] == ["failed", "ok", "wrong", "ok"]
    assert measure(code, tolerance=0.001)["near"]["status"] == "ok"


SMALL_VALUES = """
import numpy as np
def inputs(): return (np.random.randn(4, 1000) * 10).astype(TYPE)
def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)
def reference(x): return softmax(x.astype(float))
variants = {
    "plain": softmax,
    "cut": lambda x: np.where(softmax(x) > CUT, softmax(x), 0),
    "small ones doubled": lambda x: softmax(x) * np.where(softmax(x) > CUT, 1, 2),
}
"""
SUMS = """
import numpy as np
def inputs():
    x = np.random.randn(20, 4000) * 10.0 ** np.arange(-10, 10)[:, None]
    return (x - x.mean(1, keepdims=True) * CANCELS).astype(np.float32)
def reference(x): return x.astype(float).sum(1), x[-1].astype(float).sum()
def by(total): return lambda x: (total(x), total(x)[-1])
variants = {
    "pairwise": by(lambda x: x.sum(1)),
    "in turn": by(lambda x: x.cumsum(1)[:, -1]),
    "backwards": by(lambda x: x[:, ::-1].cumsum(1)[:, -1]),
    "one short": by(lambda x: x[:, 1:].sum(1)),
}
"""


def statuses(cases):
    return {name: case["status"] for name, case in cases.items() if not name.endswith("(again)")}


@pytest.mark.parametrize(
    ("dtype", "cut"), [("float32", 1e-5), ("float64", 1e-10), ("float32", 1e-22), ("float64", 1e-26)]
)
def test_a_result_that_is_wrong_in_its_small_values_is_wrong(measure, dtype, cut):
    found = statuses(measure(SMALL_VALUES.replace("TYPE", repr(dtype)).replace("CUT", str(cut))))
    assert found == {"plain": "ok", "cut": "wrong", "small ones doubled": "wrong"}


@pytest.mark.parametrize("cancels", ["0", "1"])
def test_sums_in_another_order_are_right_even_where_they_cancel(measure, cancels):
    found = statuses(measure(SUMS.replace("CANCELS", cancels)))
    assert found == {"pairwise": "ok", "in turn": "ok", "backwards": "ok", "one short": "wrong"}


def test_tables_are_compared_and_a_type_that_cannot_be_is_named(measure):
    code = """
import numpy as np, pandas as pd
def inputs(): return pd.DataFrame({"key": list("abab"), "x": np.random.rand(4), "note": ["n", None] * 2})
def by_key(table): return table.groupby(["key", "note"], dropna=False).sum(), table.x, table
variants = {
    "first": by_key,
    "rounded": lambda table: by_key(table.assign(x=table.x * (1 + 1e-13))),
    "other values": lambda table: by_key(table.assign(x=table.x * 2)),
    "other labels": lambda table: by_key(table.assign(key=list("cdcd"))),
}
"""
    assert list(statuses(measure(code)).values()) == ["ok", "ok", "wrong", "wrong"]
    code = (
        "class Box: ...\ndef inputs(): return 1\ndef reference(x): return Box()\nvariants = {'a': reference}"
    )
    assert "of the type Box, which cannot be compared" in measure(code)["a"]["reason"]


def test_generators_and_coroutines_do_their_work_on_the_clock(measure):
    code = """
import asyncio, random, time
def inputs(): return random.random()
def generator(x):
    time.sleep(0.002)
    yield from (x, 2 * x)
async def coroutine(x):
    await asyncio.sleep(0.002)
    return [x, 2 * x]
async def both(x):
    for item in await coroutine(x):
        yield item
variants = {"generator": generator, "coroutine": coroutine, "both": both}
"""
    cases = measure(code)
    assert set(statuses(cases).values()) == {"ok"}
    assert min(case["seconds"] for case in cases.values()) >= 0.002 * 0.5  # a sleep is never shorter


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_call_waits_for_the_work_that_it_gave_the_gpu(measure):
    code = """
import random, torch
def inputs(): return random.random()
def launched(x):
    assert torch.cuda.current_stream().query(), "the last call's work is still running"
    matrix = torch.full((4096, 4096), x, device="cuda")
    return (matrix @ matrix)[0, :2]
variants = {"launched": launched}
"""
    assert statuses(measure(code)) == {"launched": "ok"}


@pytest.mark.parametrize("period", [10, 50])
def test_a_time_counts_a_cost_that_comes_on_some_calls(measure, period):
    code = f"""
import itertools, random, time
calls = itertools.count(1)
def inputs(): return random.random()
def flushing(x):
    time.sleep(0.0001 if next(calls) % {period} else 0.001 * {period})
    return 2 * x
variants = {{"flushing": flushing}}
"""
    assert measure(code)["flushing"]["seconds"] > 0.0008  # a sleep is never shorter


def test_a_fresh_result_pays_for_its_page_faults(measure):
    code = """
import numpy as np
out = np.zeros(6_000_000)
def inputs(): return np.random.rand()
def reused(x):
    out[:] = x
    return out[:1].copy()
variants = {"reused": reused, "fresh": lambda x: np.full(len(out), x)[:1].copy()}
"""
    faults = {name: np.median(case["samples"]["page_faults"]) for name, case in measure(code).items()}
    assert faults["reused"] < 5 < 20 < faults["fresh"]  # 48 MB are 23 huge pages


@pytest.mark.parametrize(
    ("reference", "keys"),
    [("", {}), ("reference = fresh", {}), ("", {"environments": {"other": {"python": sys.executable}}})],
)
def test_checking_a_result_does_not_make_malloc_keep_its_memory(measure, reference, keys):
    code = f"""
import numpy as np
def inputs(): return np.random.rand(50_000)
def fresh(x): return x + 1, x + 2, x + 3
variants = {{"three": fresh}}
{reference}
"""
    for case in measure(code, **keys).values():
        assert min(case["samples"]["page_faults"]) > 400_000 / mmap.PAGESIZE


def test_a_new_result_moves_from_round_to_round_and_alike_for_every_variant(measure, tmp_path):
    code = """
import os
import numpy as np
def inputs(): return np.random.rand(5000)
def noting(name):
    def twice(x):
        result = 2 * x
        with open(f"{name}-{os.getpid():010}.place", "wb", buffering=0) as file:
            file.write(b"%d" % (result.ctypes.data % 4096))
        return result
    return twice
variants = {name: noting(name) for name in "ab"}
"""
    measure(code)
    first, second = ({path.read_text() for path in tmp_path.glob(f"{name}-*.place")} for name in "ab")
    assert len(first & second) >= QUICK["timing"]["rounds"]


REMEMBERING = """
import functools, random
import numpy as np
def inputs(): return INPUTS
def work(x): return RESULT
cached, seen, out = functools.lru_cache(lambda key: work(*held)), {}, np.zeros(1)
held = []
def through_a_cache(x):
    held[:] = [x]
    return cached(np.asarray(x).tobytes())
def in_a_dict(x):
    key = x.tobytes() if hasattr(x, "tobytes") else x
    if key not in seen:
        seen[key] = work(x)
    return seen[key]
def into_one_array(x):
    out[:] = work(x)
    return out.reshape(np.shape(work(x)))
plan = functools.cache(lambda: sum(range(100_000)))
variants = {
    "plain": work,
    "with a cached plan": lambda x: plan() and work(x),
    "into one array": into_one_array,
    "in a dict": in_a_dict,
    "more": MORE,
}
"""


@pytest.mark.parametrize(
    ("inputs", "result", "more"),
    [
        ("50_000", "sum(range(x)) % 7", "functools.lru_cache(work)"),
        pytest.param(
            "random.random()",
            "x + sum(range(50_000))",
            "lambda x, f=functools.cache(work): f(x)",
            marks=pytest.mark.slow,
        ),
        pytest.param("50_000", "np.array([float(sum(range(x)))])", "through_a_cache", marks=pytest.mark.slow),
        ("np.ones(3)", "x[:1] + sum(range(50_000))", "lambda x: in_a_dict(x).copy()"),
    ],
)
def test_a_variant_that_remembers_its_answer_is_not_ranked(measure, inputs, result, more):
    cases = measure(REMEMBERING.replace("INPUTS", inputs).replace("RESULT", result).replace("MORE", more))
    assert list(statuses(cases).values()) == ["ok", "ok", "ok", "wrong", "wrong"]
    assert all("it remembers its answer" in cases[name]["reason"] for name in ("in a dict", "more"))


def test_a_cache_that_is_slow_to_look_in_is_told_from_code_that_is_only_faster_when_repeated(measure):
    code = """
import random, time
def inputs(): return random.random()
seen, warm = {}, set()
def work(x):
    time.sleep(0.008)
    return 2 * x
def cached(x):
    time.sleep(0.002)
    return seen.get(x) or seen.setdefault(x, work(x))
def warmed(x):
    time.sleep(0.002 + 0.008 * (x not in warm))
    warm.add(x)
    return 2 * x
variants = {"work": work, "cached": cached, "warmed": warmed}
"""
    assert statuses(measure(code)) == {"work": "ok", "cached": "wrong", "warmed": "ok"}


def test_a_variant_that_must_wake_its_threads_is_not_taken_to_remember(measure):
    code = """
import time
import numpy as np
last = [0.0]
def inputs():
    time.sleep(0.03)
    return np.random.rand(3)
def drowsy(x):
    if time.perf_counter() - last[0] > 0.02:
        time.sleep(0.005)
    last[0] = time.perf_counter()
    return np.sort(x) + np.cumsum(x)
variants = {"drowsy": drowsy}
"""
    assert statuses(measure(code)) == {"drowsy": "ok"}


def test_threads_reach_torch(measure):
    code = """
import torch
def inputs(): return ()
def reference(): return 2
variants = {"n": torch.get_num_threads}
"""
    assert [measure(code, threads=count)["n"]["status"] for count in (1, 2)] == ["wrong", "ok"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def inputs(:\n", "studies.mine.file: mine.py, line 1: "),
        ("\nimport no_such_package\n", "mine.py, line 2: ModuleNotFoundError"),
        ("variants = {'a': abs}\n", r"mine.py: defines no function inputs\(n\)"),
        ("\n\ndef inputs(size): ...\n", "mine.py, line 3: inputs must take the study's axes by name"),
        ("def inputs(n): ...\nvariants = [abs]\n", "variants must be a dict"),
        ("def inputs(n): ...\n", "has nothing to time"),
        ("def inputs(n):\n    return [][n]\nvariants = {'a': abs}\n", "mine.py, line 2: IndexError"),
        ("import os\ndef inputs(n): os.abort()\nvariants = {'a': abs}\n", "mine.py: the process .* crashed"),
    ],
)
def test_an_error_in_the_file_names_the_file_and_the_line(measure, code, message):
    with pytest.raises(UserError, match=message):
        measure(code, axes={"n": [1]})


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("flags", {}, "already the name of a target"),
        ("report", {}, "already the name of a target"),
        ("my study", {}, "a letter, then"),
        ("mine", {"axis": {}}, 'Did you mean "axes"'),
        ("mine", {"axes": {"n": ["1.000"]}}, "thousands separator"),
        ("mine", {"axes": {"n": ["1e3", "1_000"]}}, "1000 is given twice"),
        ("mine", {"axes": dict.fromkeys("abcdefghijklmnopqrstuvwxyz", (1, 2))}, "the limit is 500"),
        ("mine", {"sets": {"O2": "-O2"}}, "this study has none"),
    ],
)
def test_a_bad_entry_is_refused(name, keys, message):
    with pytest.raises(UserError, match=message):
        load_config([], {"studies": {name: {"file": str(ROOT / "examples/studies/scatter.py"), **keys}}})


def test_an_axis_has_the_values_that_were_meant(tmp_path):
    file = ROOT / "examples/studies/scatter.py"
    values = "[1_000, 1e6, 0.5, 1.125, 1e-3, -2, true, float32, 007, (2, 3), nan]".replace("(2, 3)", "[2, 3]")
    (tmp_path / "mine.yaml").write_text(f"studies: {{mine: {{file: '{file}', axes: {{n: {values}}}}}}}")
    found = load_config([tmp_path / "mine.yaml"]).studies.root["mine"].axes["n"]
    assert repr(found) == repr((1000, 1000000, 0.5, 1.125, 0.001, -2, True, "float32", "007", (2, 3), "nan"))


def test_results_of_every_kind_are_compared():
    def error(result, answer):
        return error_of(flattened(result), flattened(answer), {})

    assert error((torch.ones(2), 1.5), [np.ones(2), torch.tensor(1.5)]) == 0
    assert error(torch.tensor([1 + 1j, 2]), np.array([1, 2 + 0j])) == 0.5
    assert error(np.array([np.nan, np.inf, 1.1]), np.array([np.nan, np.inf, 1])) == pytest.approx(0.1)
    assert error(np.array([np.nan]), np.ones(1)) == error(np.ones(1), np.array([np.nan])) == np.inf
    with pytest.raises(CaseWrong):
        error(np.array([2**60 + 1]), np.array([2**60]))
    assert default_tolerance(flattened(torch.ones(1).bfloat16()), flattened(1.0)) == 0.05


def test_refilling_keeps_the_memory():
    target = (torch.zeros(2, requires_grad=True), {"a": np.zeros(2)}, [0, 0], 0)
    made = refilled(target, (torch.ones(2), {"a": np.ones(2)}, [1, 1], 1))
    assert all(new is old for new, old in zip(made[:3], target, strict=False))
    assert all((leaf.value == 1).all() for leaf in flattened(made).values())


@pytest.mark.slow
def test_a_c_kernel_goes_through_the_sets_and_its_widest_gap_is_explained(tmp_path):
    (tmp_path / "twice.c").write_text(
        "#include <unistd.h>\n"
        "int twice(int class) "
        "{\n#ifdef NAPS\n  usleep(class % 2 ? 100 : 20000);\n#endif\n  return 2 * class; }\n"
    )
    (tmp_path / "twice.py").write_text(
        "def inputs(n): return n\ndef make_call(library, n): return lambda: library.twice(n)\n"
    )
    sets = {
        "plain": "-O2",
        "naps": "-O2 -Wall -DNAPS",
        "trained": "pgo -O2",
        "no profile": "-O2 -fprofile-use",
    }
    study = {
        "file": "twice.py",
        "axes": {"n": [1, 2]},
        "sources": "twice.c",
        "compilers": {"gcc": "g++"},
        "sets": sets,
    }
    config = write_config(tmp_path, QUICK, {"timing": {"rounds": 4}, "studies": {"twice": study}})
    snakemake(tmp_path, "twice", "--cores", "2", "--configfile", config)
    summary = pd.read_csv(tmp_path / "results/default/summary.csv")
    assert set(summary.status) == {"ok"}
    summary = summary[summary.group == "n=1"]
    assert set(summary[summary.warning.str.contains("missing-profile", na=False)].variant) == {
        "gcc | no profile"
    }
    assert re.search(
        r"(?s)because of -DNAPS.*furthest apart at n=2.*The cause is -DNAPS",
        (tmp_path / "results/default/report.md").read_text(),
    )


@pytest.mark.slow
def test_the_examples_run_and_many_cells_make_more_figures(tmp_path):
    shutil.copytree(ROOT / "examples/studies", tmp_path / "examples/studies")
    small = {
        "scatter": {"axes": {"rows": [10, 100, 1000], "width": [1, 2]}},
        "softmax": {"compilers": {"gcc": "g++"}},
    }
    overlay = write_config(tmp_path, QUICK, {"studies": small})
    snakemake(
        tmp_path,
        "scatter",
        "softmax",
        "--cores",
        "2",
        "--configfile",
        "examples/studies/config.yaml",
        overlay,
    )
    assert set(pd.read_csv(tmp_path / "results/studies/summary.csv").status) == {"ok"}
    figures = {path.stem for path in (tmp_path / "results/studies/figures").glob("*.png")}
    assert {"scatter-speedup-2", "scatter-time", "scatter-winners", "softmax-time"} <= figures
