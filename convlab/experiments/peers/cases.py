"""Our operators against every alternative that a PyTorch user has, each in its best layout."""

from dataclasses import replace

from convlab.config.types import enabled
from convlab.config.workload import Workload
from convlab.convolution.cases import OURS, TORCH, conv_group, fft_bytes, subject
from convlab.experiments.gather import cases as gather
from convlab.experiments.peers.config import PeersSection
from convlab.files import fingerprint, slug
from convlab.measure.model import Call, Case, Group, calls_in
from convlab.measure.setting import Setting
from convlab.toolchain.own_builds import TUNED

ONE_SHOT, PREPARED = "one-shot", "prepared"
PREPARED_FAMILY = "dense"
LAYOUTS = {"contiguous": "", "channels_last": "-last"}
GATHER_SAMPLES = 16  # a round: p99 needs many
LABELS = gather.WAY_LABELS | {
    "shape": "{}",
    "gather": "gather, width {}",
    TORCH: "F.conv2d",
    f"{TORCH}-last": "F.conv2d, channels-last",
    OURS: "convlab",
    f"{OURS}-last": "convlab, channels-last",
    f"{OURS}-prepared": "convlab prepared",
    f"{OURS}-prepared-last": "convlab prepared, channels-last",
    "torch-fft": "torch.fft",
    "fftconvolve": "SciPy fftconvolve",
    "oaconvolve": "SciPy oaconvolve",
    "opencv": "OpenCV",
    "onnx": "ONNX Runtime",
    "onnx-prepared": "ONNX Runtime prepared",
    "onednn-prepared": "oneDNN prepacked",
}

own = calls_in(__package__)


def _peer(id: str, setup: Call, race: str = ONE_SHOT, memory: int = 0) -> Case:
    parameters = {"side": "peer", "weights": race}
    return Case(id, setup, memory=memory, race=race, parameters=parameters)


def _cases(setting: Setting, workload: Workload, family: str) -> list[Case]:
    cases = []
    for layout, suffix in LAYOUTS.items():
        if layout == "channels_last" and (workload.dimensions == 1 or workload.input_shape[1] == 1):
            continue  # with one channel the two layouts are the same bytes
        torch = _peer(TORCH + suffix, subject("torch_conv:functional", layout=layout))
        cases.append(replace(torch, essential=True, parameters={**torch.parameters, "layout": layout}))
        ours = {ONE_SHOT: (OURS, "tuned:one_shot"), PREPARED: (f"{OURS}-prepared", "tuned:prepared")}
        for weights in (ONE_SHOT, PREPARED) if family == PREPARED_FAMILY else (ONE_SHOT,):
            name, function = ours[weights]
            parameters = {"side": "ours", "weights": weights, "layout": layout}
            cases.append(
                Case(
                    name + suffix,
                    subject(function, layout=layout),
                    build=TUNED,
                    essential=True,
                    parameters=parameters,
                )
            )
    spectra = fft_bytes(workload)
    cases += [
        _peer("torch-fft", subject("torch_fft:best"), memory=4 * spectra),
        _peer("fftconvolve", own("scipy_conv:signal", function_name="fftconvolve"), memory=4 * spectra),
        _peer("oaconvolve", own("scipy_conv:signal", function_name="oaconvolve"), memory=4 * spectra),
    ]
    optional = {
        "opencv-python-headless": [_peer("opencv", own("opencv_conv:filter2d"))],
        "onnxruntime": [_peer("onnx", own("onnx_conv:session", constant_weights=False))],
    }
    if family == PREPARED_FAMILY:
        cases.append(_peer("onednn-prepared", own("torch_prepared:prepacked"), PREPARED))
        optional["onnxruntime"].append(
            _peer("onnx-prepared", own("onnx_conv:session", constant_weights=True), PREPARED)
        )
    for package, extras in optional.items():
        missing = f"{package} is not installed (the `peers` extra has it)"
        cases += (
            extras
            if setting.host.versions[package]
            else [replace(c, refusal=("skipped", missing)) for c in extras]
        )
    return cases


def jobs(section: PeersSection, setting: Setting) -> dict[str, list[Group]]:
    counts = setting.thread_counts(section.threads)
    found: dict[str, list[Group]] = {}
    for family, shapes in section.shapes.items():
        job = f"peers-{family}" if slug(family) == family != "gather" else f"peers-{fingerprint(family)}"
        found[job] = [
            conv_group(
                setting,
                "peers",
                f"shape:{family}: {name}",
                workload,
                [replace(case, threads=count) for case in _cases(setting, workload, family)],
                OURS,  # the baseline is timed twice and in every round, and torch can take seconds a call
                family=family,
                name_given=name,
            )
            for name, workload in enabled(shapes).items()
            for count in counts
        ]
    if table := section.gather:
        steady = (gather.OURS, gather.COPY)
        found["peers-gather"] = [
            gather.table_group(
                setting,
                "peers",
                f"gather:{width}",
                table,
                width,
                [
                    replace(c, threads=count, least_samples=GATHER_SAMPLES if c.id in steady else 2)
                    for c in gather.ways()
                ],
            )
            for width in sorted(set(table.widths))
            for count in counts
        ]
    return found
