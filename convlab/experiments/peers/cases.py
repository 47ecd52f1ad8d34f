"""Our operators against every alternative that a PyTorch user has, each in its best layout."""

from dataclasses import replace
from typing import Any

from convlab.config.workload import Workload
from convlab.convolution.cases import OURS, TORCH, TUNED, Setting, conv_group, fft_bytes, subject
from convlab.experiments.flags.matrix import enabled
from convlab.experiments.gather import cases as gather
from convlab.files import fingerprint, slug
from convlab.measure.model import Case, Group

ONE_SHOT, PREPARED = "one-shot", "prepared"
PREPARED_FAMILY = "dense"
LAYOUTS = {"contiguous": "", "channels_last": ", channels-last"}
GATHER_SAMPLES = 16  # a round: p99 needs many


def _peer(name: str, function: str, race: str = ONE_SHOT, memory: int = 0, **arguments: Any) -> Case:
    parameters = {"side": "peer", "weights": race}
    return Case(name, subject(function, **arguments), memory=memory, race=race, parameters=parameters)


def _cases(setting: Setting, workload: Workload, family: str) -> list[Case]:
    cases = []
    for layout, suffix in LAYOUTS.items():
        if layout == "channels_last" and (workload.dimensions == 1 or workload.input_shape[1] == 1):
            continue  # with one channel the two layouts are the same bytes
        torch = _peer(TORCH + suffix, "torch_conv:functional", layout=layout)
        cases.append(replace(torch, essential=True, parameters={**torch.parameters, "layout": layout}))
        ours = {ONE_SHOT: (OURS, "tuned:one_shot"), PREPARED: (f"{OURS} prepared", "tuned:prepared")}
        for weights in (ONE_SHOT, PREPARED)[: 1 + (family == PREPARED_FAMILY)]:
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
        _peer("torch.fft", "torch_fft:best", memory=4 * spectra),
        _peer("SciPy fftconvolve", "scipy_conv:signal", memory=4 * spectra, function_name="fftconvolve"),
        _peer("SciPy oaconvolve", "scipy_conv:signal", memory=4 * spectra, function_name="oaconvolve"),
    ]
    optional = {
        "opencv-python-headless": [_peer("OpenCV", "opencv_conv:filter2d")],
        "onnxruntime": [_peer("ONNX Runtime", "onnx_conv:session", constant_weights=False)],
    }
    if family == PREPARED_FAMILY:
        cases.append(_peer("oneDNN prepacked", "torch_prepared:prepacked", PREPARED))
        optional["onnxruntime"].append(
            _peer("ONNX Runtime prepared", "onnx_conv:session", PREPARED, constant_weights=True)
        )
    for package, extras in optional.items():
        missing = f"{package} is not installed (the `peers` extra has it)"
        cases += (
            extras
            if setting.host.versions[package]
            else [replace(c, refusal=("skipped", missing)) for c in extras]
        )
    return cases


def jobs(setting: Setting) -> dict[str, list[Group]]:
    section = setting.config.peers
    assert section
    counts = setting.thread_counts(section.threads)
    found: dict[str, list[Group]] = {}
    for family, shapes in section.shapes.items():
        job = f"peers-{family}" if slug(family) == family != "gather" else f"peers-{fingerprint(family)}"
        found[job] = [
            conv_group(
                setting,
                "peers",
                f"{family}: {name}",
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
                f"gather, width {width}",
                table,
                width,
                [
                    replace(c, threads=count, least_samples=GATHER_SAMPLES if c.variant in steady else 2)
                    for c in gather.ways()
                ],
            )
            for width in sorted(set(table.widths))
            for count in counts
        ]
    return found
