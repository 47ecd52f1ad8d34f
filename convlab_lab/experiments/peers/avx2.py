"""Holds both sides of a race to AVX2, on a CPU that has wider vectors."""

import shlex
from collections.abc import Collection
from dataclasses import replace

from convlab_lab.convolution.cases import OURS
from convlab_lab.experiments.peers import variants
from convlab_lab.experiments.peers.variants import LAYOUTS, PREPARED, own
from convlab_lab.measure.environment import STEADY
from convlab_lab.measure.model import Case, Need

FLAGS = ("-mavx2", "-mfma")
# Each is read when its library is first used, which is in the worker.
ENVIRONMENT = {
    "CONVLAB_ARCH_FLAGS": shlex.join(FLAGS),
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # for torch's copy of oneDNN, and for OpenVINO's
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENCV_IPP": "avx2",
}
_CANNOT_BE_HELD = {variants.ONNX_PREPARED: "ONNX Runtime", variants.NCNN: "ncnn"}
CAVEAT = (
    "ONNX Runtime and ncnn have no setting that limits them to AVX2, so they are left out. Some of the other "
    "peers may still use AVX-512: SciPy in its NumPy steps, MKL under torch on an AMD CPU, and MNN if it was "
    "built with AVX-512."
)
# Each of these has a prepared counterpart, which does the same with less work.
_SUPERSEDED = {variants.FFT, variants.ONNX, *(OURS + suffix for suffix in LAYOUTS.values())}


def why_not(architecture: str, features: Collection[str]) -> str | None:
    """The reason why a CPU has no second race, if it has none."""
    if "avx2" not in features:
        return f"this {architecture} CPU has no AVX2"
    if "avx512f" not in features:
        return "this CPU has nothing wider than AVX2, so the table above already gives these results"
    return None


def _held(case: Case) -> Case:
    need = Need.REPORT if case.parameters["side"] == "ours" else Need.OPTIONAL
    case = replace(case, environment=STEADY.with_late(**ENVIRONMENT), race=case.race and PREPARED, need=need)
    if case.build:
        return replace(case, build=replace(case.build, name=f"{case.build.name} for AVX2", flags=FLAGS))
    if case.id in _CANNOT_BE_HELD:
        return replace(
            case, refusal=("skipped", f"{_CANNOT_BE_HELD[case.id]} has no setting that limits it to AVX2")
        )
    if case.id == variants.OPENCV:
        return replace(case, setup=own("opencv_avx2:planes"))
    if case.id == variants.OPENVINO:
        return replace(case, setup=own("openvino_conv:request", forbidden="avx512"))
    return case


def held(cases: list[Case]) -> list[Case]:
    """Only the cases that the targets need, with all the peers in one race."""
    has_prepared = any(case.id == variants.OURS_PREPARED for case in cases)
    return [_held(case) for case in cases if not (has_prepared and case.id in _SUPERSEDED)]
