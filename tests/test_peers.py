"""The peers experiment: its config, its comparisons, and their tables."""

import json
import math
import re
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from support import FIXTURE, QUICK, ROOT, plan_for, run_of, synthetic_run, write_config

from convlab_base.errors import UserError
from convlab_lab import stats
from convlab_lab.analysis.means import geometric_mean
from convlab_lab.config.types import enabled
from convlab_lab.config.workload import Workload
from convlab_lab.convolution import conv_data
from convlab_lab.convolution.cases import GEMM, library_cases
from convlab_lab.experiments import load_config, open_run
from convlab_lab.experiments.peers import avx2, cases, figures, means, variants
from convlab_lab.experiments.peers.config import FAMILIES, OTHER
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.subject import Context
from convlab_lab.measure.timed import rows_of
from convlab_lab.stats import Interval
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.own_builds import tuned_for

AVX512 = {"architecture": "x86_64", "features": ["avx2", "avx512f"]}
KINDS = {
    "grouped": {"input": (2, 4, 20, 18), "weight": (6, 2, 3, 5), "padding": (1, 2), "groups": 2},
    "signal": {"input": (1, 2, 900), "weight": (2, 2, 30), "padding": 7, "stride": 2, "dilation": 2},
    "volume": {"input": (1, 2, 6, 9, 8), "weight": (3, 2, 3, 2, 3), "padding": (1, 0, 2), "stride": 2},
    "transposed": {
        "input": (2, 4, 5, 6), "weight": (4, 3, 4, 3), "stride": 2, "padding": (1, 0), "groups": 2,
        "output_padding": (0, 1), "transposed": True,
    },
    "training": {"input": (2, 4, 40), "weight": (6, 4, 3), "padding": 1, "training": True},
}  # fmt: skip


def with_peers(section, *files):
    return load_config(files, {"peers": section}, local=False)


def shapes_of(config):
    return {
        (family, name): w for family, some in config.peers.shapes.items() for name, w in enabled(some).items()
    }


def test_every_built_in_family_has_shapes_of_its_kind():
    shapes = shapes_of(load_config(local=False))
    assert {family for family, _ in shapes} == {*FAMILIES, OTHER}
    for (family, _), workload in shapes.items():
        assert workload.transposed == (family == "transposed")
        assert workload.training == workload.bias == (family == "training")


def test_a_smoke_config_times_only_its_own_shape():
    jobs = plan_for(with_peers({}, ROOT / "config/smoke.yaml"), **AVX512).jobs(["peers"])
    assert [job.name for job in jobs] == ["peers-small", "peers-gather"]
    assert {build.parts for job in jobs for build in job.builds} == {("main",)}


@pytest.mark.parametrize(
    "key", ["flags.workload", "algorithms.unfold", "algorithms.workloads.x", "threads.workloads.x"]
)
@pytest.mark.parametrize(("kind", "word"), [("volume", "3-D"), ("transposed",) * 2, ("training",) * 2])
def test_other_experiments_refuse_the_kinds_that_they_cannot_run(tmp_path, key, kind, word):
    content = json.loads(json.dumps(KINDS[kind]))
    for part in reversed(key.split(".")):
        content = {part: content}
    with pytest.raises(UserError, match=rf"mine\.yaml: {key}: is a {word} workload.*peers\.shapes"):
        load_config([write_config(tmp_path, content)], local=False)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"output_padding": 2}, "smaller than the stride"),
        ({"padding": "valid"}, "takes numbers"),
        ({"padding": 9}, "the whole output"),
        ({"weight": (6, 2, 4, 3)}, "A transposed weight is"),
        ({"transposed": False, "weight": (4, 2, 3, 3)}, "needs `transposed: true`"),
    ],
)
def test_a_bad_transposed_shape_is_refused(change, cause):
    with pytest.raises(UserError, match=rf"peers\.shapes\.transposed\.x: .*{cause}"):
        with_peers({"shapes": {"transposed": {"x": KINDS["transposed"] | change}}})


def test_a_mistyped_family_under_avx2_is_warned_of():
    warnings = []
    load_config([], {"peers": {"avx2": ["dens"]}}, local=False, warn=warnings.append)
    assert ['Did you mean "dense"?' in warning for warning in warnings] == [True]


def test_the_avx2_comparison_limits_every_case_and_says_which_it_cannot():
    config = load_config(local=False)
    jobs = {job.name: job for job in plan_for(config, **AVX512).jobs(["peers"])}
    held = [job for name, job in jobs.items() if name.startswith("peers-avx2-")]
    assert len(held) == len(FAMILIES)
    every = [case for job in held for group in job.groups for case in group.cases]
    assert all(case.environment.late_variables == avx2.ENVIRONMENT for case in every)
    assert {case.build.flags for case in every if case.build} == {avx2.FLAGS}
    assert {case.refusal for case in every if "onnx" in case.id} == {
        ("skipped", "ONNX Runtime has no setting that limits it to AVX2")
    }
    with_gradients = {name for name, job in jobs.items() if any("gradients" in b.parts for b in job.builds)}
    assert with_gradients == {"peers-training", "peers-avx2-training", "peers-model_training"}
    on_arm = plan_for(config, architecture="aarch64", features=["asimd"]).jobs(["peers"])
    assert not [job.name for job in on_arm if "avx2" in job.name]


def test_every_look_up_gets_as_many_samples_as_ours():
    [job] = [job for job in plan_for(load_config(local=False)).jobs(["peers"]) if job.name == "peers-gather"]
    for group in job.groups:
        [samples] = {case.sampling.least for case in group.cases}
        assert samples >= load_config(local=False).timing.samples  # or a quick case would take more
    assert {case.id for case in job.groups[0].cases if case.environment.keeps_memory} == set(
        cases.KEPT_HEAP.values()
    )


@pytest.mark.slow
def test_every_peer_computes_the_same_convolution(tmp_path):
    config = load_config([], {"timing": QUICK["timing"]}, local=False)
    setting, groups, build = plan_for(config).setting, [], tuned_for("float32", gradients=True)
    record, cache = Builder(setting.host, 300)([build])[build]
    libraries = set(cache.rglob("*"))
    for name, keys in KINDS.items():
        workload = Workload(**keys, bias=True)
        group = cases.shape_group(setting, cases.NATIVE, "family", name, workload, 1)
        im2col = [library_cases(workload)[GEMM]] if name in ("grouped", "signal") else []
        built = (case.built(record, cache) if case.build else case for case in group.cases)
        groups.append(replace(group, cases=(*built, *im2col), twin=False))
    with Harness(config.timing.model_copy(update={"rounds": 1}), config.budget, 0, 2) as harness:
        rows = rows_of(harness.measure(*groups))[0]
    assert set(cache.rglob("*")) == libraries  # no worker compiled
    unchecked = [row for row in rows if math.isnan(row["error"]) or row["status"] in ("wrong", "failed")]
    assert [
        (row["group"], row["variant"], row["reason"])
        for row in unchecked
        if "not installed" not in row["reason"]
    ] == []
    assert {row["variant_id"] for row in rows} >= variants.LABELS.keys() - {"onednn-prepared"}


def test_the_peers_heed_the_limit_to_avx2():
    config = load_config([], {"timing": QUICK["timing"]}, local=False)
    setting = plan_for(config).setting
    if reason := avx2.why_not(setting.host.architecture, setting.host.features):
        pytest.skip(reason)
    workload = Workload(input=(1, 16, 20, 20), weight=(16, 16, 5, 5))
    group = cases.shape_group(setting, cases.AVX2, "family", "shape", workload, 1)
    chosen = [c for c in group.cases if c.id in ("torch", "openvino", "opencv") and not c.refusal]
    group = replace(group, cases=tuple(replace(case, race=None) for case in chosen))
    with Harness(config.timing, config.budget, 0, 2) as harness:
        rows = {row["variant_id"]: row for row in rows_of(harness.measure(group))[0]}
    assert [row["reason"] for row in rows.values() if row["status"] != "ok"] == []
    assert json.loads(rows["torch"]["parameters"])["capability"] == "AVX2"
    assert "openvino" not in rows or "avx2" in json.loads(rows["openvino"]["parameters"])["kernels"][0]


def context_with(threads=2, **notes):
    return Context(threads, 0, None, None, 10**9, screening=False, notes=notes)


@pytest.mark.parametrize("function", ["filter2D", "matchTemplate"])
@pytest.mark.parametrize(
    "keys",
    [
        KINDS["grouped"],
        {"input": (1, 1, 31, 17), "weight": (1, 1, 4, 6), "padding": "same"},
        {"input": (1, 2, 301), "weight": (2, 1, 30), "padding": 3, "groups": 2},
        {"input": (1, 1, 5, 9), "weight": (1, 1, 5, 5)},
    ],
)
def test_each_of_opencvs_settings_is_right(function, keys):
    pytest.importorskip("cv2")
    from convlab_lab.experiments.peers import opencv_conv

    data = conv_data.make(Workload(**keys, bias=True), 0)
    for sharing in (opencv_conv.OWN, opencv_conv.BY_PLANE, opencv_conv.BY_BAND):
        context = context_with(threads=3, setting=(function, sharing))
        with context.stack:
            subject = opencv_conv.planes(data, context)
            assert subject.error(subject.call()) <= subject.tolerance, sharing


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("kind", ["grouped", "signal", "volume", "transposed"])
@pytest.mark.parametrize("id", [variants.ONNX, variants.ONNX_PREPARED, variants.OPENVINO])
def test_each_engine_is_right_in_each_layout(id, kind, layout):
    if not find_spec(variants.PACKAGE_OF[id]):  # not imported here, as its own module switches telemetry off
        pytest.skip(f"{variants.PACKAGE_OF[id]} is not installed")
    workload = Workload(**KINDS[kind], bias=True)
    [case] = [
        case
        for case in variants.variants(workload, plan_for(load_config(local=False)).setting.host)
        if case.id == id
    ]
    context = context_with(best_layout=layout)
    subject = case.setup(conv_data.make(workload, 0), context)
    assert subject.error(subject.call()) <= subject.tolerance


@pytest.mark.parametrize("kind", ["grouped", "signal", "volume", "transposed", "dense"])
@pytest.mark.parametrize("id", [variants.MNN, variants.NCNN])
def test_the_engines_with_winograd_are_right_call_after_call(id, kind):
    pytest.importorskip({variants.MNN: "MNN", variants.NCNN: "ncnn"}[id])
    dense = {"input": (2, 32, 20, 18), "weight": (48, 32, 3, 3), "padding": 1}
    workload, host = (
        Workload(**KINDS.get(kind, dense), bias=True),
        plan_for(load_config(local=False)).setting.host,
    )
    [case] = [case for case in variants.variants(workload, host) if case.id == id]
    data = conv_data.make(workload, 0)
    subject = case.setup(data, replace(context_with(), screening=True))
    assert max(subject.error(subject.call()) for _ in range(3)) <= subject.tolerance
    data.answer *= 1.01
    assert subject.error(subject.call()) > subject.tolerance
    assert "MNN.tools.utils.log" not in sys.modules  # which reports usage over the network


def test_openvinos_telemetry_is_never_imported(tmp_path):
    if not find_spec("openvino"):
        pytest.skip("openvino is not installed")
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('the telemetry was imported')")
    module = "convlab_lab.experiments.peers.openvino_conv"
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import {module}"
    subprocess.run([sys.executable, "-c", script], check=True)


def depthwise_record(lead, noise=0.01):
    """OpenVINO is the fastest peer, at `lead` times our time."""

    def seconds(group, variant, threads):
        return 1e-3 * (1 if variant.startswith("convlab") else lead if variant == "OpenVINO" else 5)

    shapes = dict.fromkeys(load_config(local=False).peers.shapes.keys() - {"depthwise"})
    config = with_peers({"threads": 1, "gather": None, "models": None, "shapes": shapes})
    return synthetic_run(seconds, noise, config, ["peers"])


def standing_of(record):
    [standing] = means.main_standings(run_of(record))
    return standing


def without_samples(record, label, **outcome):
    for column, value in outcome.items():
        record.cases.loc[record.cases.variant == label, column] = value
    return replace(record, samples=record.samples[record.samples.variant != label])


def test_a_mean_gets_more_rounds_only_while_it_may_be_a_gain_or_a_loss():
    assert standing_of(depthwise_record(1.8)).mean.value == pytest.approx(1.8, rel=0.01)
    assert (
        means.open_cases(run_of(depthwise_record(1.8))) == means.open_cases(run_of(depthwise_record(1))) == []
    )
    assert "openvino" in {case.id for case in means.open_cases(run_of(depthwise_record(1, noise=0.6)))}


def test_the_answer_names_a_loss_and_no_target():
    run = run_of(depthwise_record(0.8))
    assert "clearly slower on these families of shapes: depthwise." in means.answer(run).headline
    assert not re.search(r"target|\bmet\b|missed", str(tables_of(run)))


def test_a_peer_without_a_time_is_named():
    missing = without_samples(depthwise_record(1.2), "OpenVINO", status="skipped", first_call_s=math.nan)
    assert standing_of(missing).absent == ["OpenVINO"]
    wrong = without_samples(depthwise_record(1.8), "convlab prepared, channels-last", status="wrong")
    assert standing_of(wrong).absent == ["convlab prepared, channels-last"]
    outrun = without_samples(depthwise_record(1.8), "OpenCV", status="skipped", first_call_s=0.1)
    assert standing_of(outrun).absent == []


def test_the_interval_of_a_geometric_mean_holds_the_truth():
    generator, spreads = np.random.default_rng(0), (0.01, 0.05, 0.3)
    found = [
        geometric_mean([stats.mean_interval(generator.normal(0, s, 3)).exp() for s in spreads])
        for _ in range(1000)
    ]
    assert sum(mean.low <= 1 <= mean.high for mean in found) >= 940
    assert geometric_mean([Interval(2, 1, 4), Interval(8, 8, 8)]).low == pytest.approx(4 / 2**0.5)


def tables_of(run):
    return {table.name: table for part in (figures.family_means, figures.shapes) for table in part(run)}


def test_the_avx2_table_gives_the_reason_where_it_was_not_measured():
    record = depthwise_record(2)
    for job in record.jobs.values():
        job["host"] = job["host"] | {"architecture": "aarch64", "features": ["asimd"]}
    assert tables_of(run_of(record))["peers-means-avx2"].rows == [
        ["not measured", "this aarch64 CPU has no AVX2"]
    ]


# A virtual machine can be slower while the peak is measured than while a kernel is.
@pytest.mark.parametrize(("folder", "most"), [(FIXTURE, 1), (ROOT / "results/reference", 1.2)])
def test_a_stored_run_reports_and_gives_the_peak_for_direct_kernels_alone(folder, most):
    tables = tables_of(open_run(folder))
    assert tables["peers-one-shot"].rows
    table = tables["peers-shapes-one-shot"]
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    shares = [
        (row["algorithm"], row["FMA peak"].value / 100) for row in rows if re.search("%", row["FMA peak"])
    ]
    assert shares
    assert all(algorithm == "direct" and 0 < share <= most for algorithm, share in shares)
