"""The convolution variants that several experiments time."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from convlab_base.paths import CSRC
from convlab_lab.config.schema import Config, Kernel
from convlab_lab.config.types import enabled
from convlab_lab.config.workload import ITEM_BYTES, Workload
from convlab_lab.files import content_fingerprint
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.model import USERS_CALL, Case, Group, calls_in
from convlab_lab.measure.setting import Setting
from convlab_lab.measure.subject import Call
from convlab_lab.toolchain.own_builds import COMPILER, tuned_for
from convlab_lab.toolchain.spec import STUDY, Build

TORCH, NO_ONEDNN, GEMM = "torch", "no-onednn", "gemm"
FFT_PYTHON, FFT_CPP, OURS = "fft-python", "fft-cpp", "convlab"
LABELS = {
    TORCH: "F.conv2d",
    NO_ONEDNN: "F.conv2d, oneDNN off",
    GEMM: "im2col + GEMM",
    FFT_PYTHON: "FFT, Python",
    FFT_CPP: "FFT, C++",
    OURS: "convlab",
    "kernel": "kernel: {}",
    "workload": "workload {}",
}

subject = calls_in(__package__)
FFT_EXTENSION = Build(
    "FFT extension", "library", COMPILER, ("-O1",), (CSRC / "bindings/fft_extension.cpp",), layouts=1
)


def loops(name: str, flags: str, *defines: str) -> Build:
    return Build(name, "library", COMPILER, tuple(flags.split()), (STUDY / "loops.cpp",), defines=defines)


def kernel_case(name: str, kernel: Kernel, compiler: str, flags: tuple[str, ...]) -> Case:
    build = Build(name, "library", compiler, flags, kernel.sources, kernel.include)
    setup = subject("native:kernel", is_users=True)
    if kernel.driver:
        setup = subject("torch_conv:driven", driver=kernel.driver)
    sources = (*kernel.sources, *filter(None, [kernel.driver]))
    # What it allocates costs what it does in the user's program.
    return Case(
        name,
        setup,
        build=build,
        sources=sources,
        environment=Environment(is_lean=not kernel.driver),
        sampling=USERS_CALL,
    )


def user_cases(config: Config) -> list[Case]:
    return [
        replace(kernel_case(name, kernel, kernel.compiler or COMPILER, kernel.flags), id=f"kernel:{name}")
        for name, kernel in enabled(config.kernels).items()
    ]


def fft_flops(workload: Workload) -> float:
    """2.5 n log2 n for each real transform, and a complex multiply-add for each pair of half spectra."""
    batch, channels, _, _ = workload.input_shape
    filters, group_channels, _, _ = workload.weight_shape
    points, pairs = math.prod(workload.padded), filters * group_channels
    return (batch * (channels + filters) + pairs) * 2.5 * points * math.log2(
        points
    ) + batch * pairs * 4 * points


def fft_bytes(workload: Workload) -> int:
    """The products of the spectra, and the padded weights with their spectra."""
    spectra = (workload.input_shape[0] + 2) * math.prod(workload.weight_shape[:2])
    return spectra * math.prod(workload.padded) * ITEM_BYTES[workload.dtype]


def library_cases(workload: Workload) -> dict[str, Case]:
    fft: dict[str, Any] = {"memory": fft_bytes(workload), "parameters": {"operations": fft_flops(workload)}}
    cases = [
        Case(TORCH, subject("torch_conv:functional")),
        Case(NO_ONEDNN, subject("torch_conv:functional", onednn=False)),
        Case(GEMM, subject("torch_conv:im2col"), memory=workload.unfold_bytes * workload.groups),
        Case(FFT_PYTHON, subject("torch_fft:plain"), **fft),
        Case(FFT_CPP, subject("torch_fft:plain"), build=FFT_EXTENSION, **fft),
        Case(OURS, subject("tuned:one_shot"), build=tuned_for(workload.dtype)),
    ]
    return {case.id: case for case in cases}


def workload_data(workload: Workload, seed: int) -> Call:
    return subject("conv_data:make", workload=workload, seed=seed)


def conv_group(
    setting: Setting,
    experiment: str,
    id: str,
    workload: Workload,
    cases: Iterable[Case],
    baseline: str = TORCH,
    **parameters: Any,
) -> Group:
    # The inputs, their float64 copies and the reference come before any algorithm's own needs.
    floor = workload.bytes // ITEM_BYTES[workload.dtype] * 20
    apart = subject("conv_data:make_apart", workload=workload, seed=setting.config.seed)
    sized = (
        replace(
            case,
            flops=case.flops or workload.flops,
            bytes=workload.bytes,
            memory=max(case.memory, floor),
            data=apart if case.sampling.spares_heap else case.data,
        )
        for case in cases
    )
    described = workload.model_dump(mode="json", exclude_defaults=True) | {
        "unfold_bytes": workload.unfold_bytes
    }
    if workload.files:
        described["content"] = content_fingerprint(workload.files)
    data = workload_data(workload, setting.config.seed)
    return Group(experiment, id, baseline, data, tuple(sized), parameters=described | parameters)
