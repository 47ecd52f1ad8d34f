"""Who races on a shape: our operators, and every alternative that applies to it."""

import math
from collections.abc import Iterator
from dataclasses import replace

from convlab_lab.config.workload import Workload
from convlab_lab.convolution.cases import OURS, TORCH, fft_bytes, subject
from convlab_lab.machine.host import Host
from convlab_lab.measure.model import Case, Need, calls_in
from convlab_lab.measure.subject import Call
from convlab_lab.toolchain.own_builds import tuned_for

ONE_SHOT, PREPARED = "one-shot", "prepared"
LAYOUTS = {"contiguous": "", "channels_last": "-last"}
OURS_PREPARED, FFT, OPENCV, OPENVINO = f"{OURS}-prepared", "torch-fft", "opencv", "openvino"
ONNX, ONNX_PREPARED = "onnx", "onnx-prepared"
MNN, NCNN = "mnn", "ncnn"
SCIPY = ("fftconvolve", "oaconvolve")
LABELS = {
    TORCH: "F.conv2d",
    f"{TORCH}-last": "F.conv2d, channels-last",
    OURS: "convlab",
    f"{OURS}-last": "convlab, channels-last",
    OURS_PREPARED: "convlab prepared",
    f"{OURS_PREPARED}-last": "convlab prepared, channels-last",
    FFT: "torch.fft",
    f"{FFT}-prepared": "torch.fft prepared",
    **{name: f"SciPy {name}" for name in SCIPY},
    OPENCV: "OpenCV",
    ONNX: "ONNX Runtime",
    ONNX_PREPARED: "ONNX Runtime prepared",
    "onednn-prepared": "oneDNN prepacked",
    OPENVINO: "OpenVINO",
    MNN: "MNN",
    NCNN: "ncnn",
}
PACKAGE_OF = {
    OPENCV: "opencv-python-headless",
    ONNX: "onnxruntime",
    ONNX_PREPARED: "onnxruntime",
    OPENVINO: "openvino",
    MNN: "mnn",
    NCNN: "ncnn",
}
# MNN's and ncnn's larger Winograd tiles round more than ours, which must not keep them out of a race.
WINOGRAD_TOLERANCE = 1e-3
# The filter libraries work on one pair of planes at a time, which suits few channels or a large kernel.
FEW_CHANNELS, MANY_TAPS, LONG_SIDE = 4, 25, 5
# Up to here torch's function is timed however far behind it is. Beyond, it can take seconds a call.
ALWAYS_TIMED_FLOPS = 5e9
# A race waits for each first call, but outside one the time budget cuts it short. From this many taps, a
# direct sum can take most of a minute.
HUGE_KERNEL_TAPS = 10_000

own = calls_in(__package__)


def _peer(id: str, setup: Call, weights: str = ONE_SHOT, memory: int = 0) -> Case:
    return Case(id, setup, memory=memory, race=weights, parameters={"side": "peer", "weights": weights})


def _same_tensors(workload: Workload, layout: str) -> Iterator[Case]:
    """Torch's function and ours, in one layout."""
    suffix, build = LAYOUTS[layout], tuned_for(workload.dtype, workload.training)
    if workload.training:
        theirs = own("training:by_torch", layout=layout)
        ours = [(OURS, ONE_SHOT, own("training:by_convlab", layout=layout))]
    else:
        theirs = subject("torch_conv:functional", layout=layout)
        ours = [
            (OURS, ONE_SHOT, subject("tuned:one_shot", layout=layout)),
            (OURS_PREPARED, PREPARED, subject("tuned:prepared", layout=layout)),
        ]
    torch = _peer(TORCH + suffix, theirs)
    yield replace(
        torch,
        need=Need.REPORT if workload.training or workload.flops < ALWAYS_TIMED_FLOPS else Need.OPTIONAL,
        parameters={**torch.parameters, "layout": layout},
    )
    for id, weights, setup in ours:
        parameters = {"side": "ours", "weights": weights, "layout": layout}
        yield Case(id + suffix, setup, build=build, need=Need.REPORT, parameters=parameters)


def _engines(workload: Workload, host: Host) -> Iterator[Case]:
    is_even = all(before == after for before, after in workload.margins)
    if host.is_x86 and is_even and workload.dtype != "float64":  # torch vouches for packed weights only there
        yield _peer("onednn-prepared", own("torch_prepared:prepacked"), PREPARED)
    if workload.dtype == "float32":
        yield _peer(ONNX, own("onnx_conv:session", constant_weights=False))
        yield _peer(ONNX_PREPARED, own("onnx_conv:session", constant_weights=True), PREPARED)
        yield _peer(OPENVINO, own("openvino_conv:request"), PREPARED)
        yield _peer(MNN, own("mnn_conv:layer"), PREPARED)
        yield _peer(NCNN, own("ncnn_conv:layer"), PREPARED)


def _filter_libraries(w: Workload) -> Iterator[Case]:
    is_large = math.prod(w.kernel) >= MANY_TAPS and max(w.kernel) >= LONG_SIDE
    is_filter = w.weight_shape[1] <= FEW_CHANNELS or is_large
    if w.transposed or not is_filter or w.dtype not in ("float32", "float64"):
        return
    memory = 4 * fft_bytes(w)
    if all(max(margins) < reach for margins, reach in zip(w.margins, w.reach, strict=True)):
        yield _peer(FFT, subject("torch_fft:best", prepared=False), memory=memory)
        yield _peer(f"{FFT}-prepared", subject("torch_fft:best", prepared=True), PREPARED, memory)
    if max(w.dilations) > 1:
        return
    for name in SCIPY:
        yield _peer(name, own("scipy_conv:signal", function_name=name), memory=memory)
    grows = any(after > before for before, after in zip(w.input_shape[2:], w.output_shape[2:], strict=True))
    if w.dimensions < 3 and max(w.strides) == 1 and not grows:
        yield _peer(OPENCV, own("opencv_conv:planes"))


def if_installed(case: Case, host: Host, *more_packages: str) -> Case:
    for package in filter(None, (PACKAGE_OF.get(case.id), *more_packages)):
        if not host.versions[package]:
            return replace(
                case, refusal=("skipped", f"{package} is not installed (the `peers` extra has it)")
            )
    return case


def variants(workload: Workload, host: Host) -> list[Case]:
    """A peer that does not apply is left out, so each one that is here must run for a target to be met."""
    layouts = ["contiguous"] if workload.is_one_plane else LAYOUTS
    cases = [case for layout in layouts for case in _same_tensors(workload, layout)]
    if not workload.training:
        cases += _engines(workload, host)
        if math.prod(workload.kernel) >= HUGE_KERNEL_TAPS:
            cases = [replace(c, race=None, need=Need.OPTIONAL) if c.race else c for c in cases]
        cases += _filter_libraries(workload)
    return [if_installed(case, host) for case in cases]
