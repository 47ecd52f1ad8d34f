"""What the experiments share: the setting, the builds, and the convolution variants."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from convlab.config.schema import Config, Kernel
from convlab.config.workload import ITEM_BYTES, Workload
from convlab.experiments.flags.matrix import enabled
from convlab.files import content_fingerprint
from convlab.machine.host import Host
from convlab.measure.model import Call, Case, Group
from convlab.paths import CSRC, PACKAGE
from convlab.toolchain.flags import default_compiler
from convlab.toolchain.spec import STUDY, Build

TORCH, NO_ONEDNN, GEMM = "F.conv2d", "F.conv2d, oneDNN off", "im2col + GEMM"
FFT_PYTHON, FFT_CPP, OURS = "FFT, Python", "FFT, C++", "convlab"

CLAIM_ROUNDS = 6  # for slow cases whose verdict needs a narrow interval

COMPILER = default_compiler()
TUNED = Build("convlab", "tuned", COMPILER)
PROBES = Build(
    "probes",
    "library",
    COMPILER,
    ("-O2", "-march=native", "-ffp-contract=fast", "-pthread"),
    (STUDY / "probes.cpp",),
)
FFT_EXTENSION = Build("FFT extension", "library", COMPILER, ("-O1",), (CSRC / "bindings/fft_extension.cpp",))


@dataclass(frozen=True)
class Setting:
    config: Config
    host: Host
    cores: int  # what "all" threads means

    def thread_counts(self, counts: Iterable[int | str]) -> list[int]:
        words = {"all": self.cores, "half": max(1, self.cores // 2)}
        return sorted({words[count] if isinstance(count, str) else count for count in counts})


def subject(function: str, **arguments: Any) -> Call:
    [path] = PACKAGE.rglob(f"{function.partition(':')[0]}.py")
    return Call(".".join(["convlab", *path.relative_to(PACKAGE).parts[:-1], function]), arguments)


def on_workload(index: int, setup: Call) -> Call:
    return subject("conv_data:on_workload", index=index, setup=setup)


def loops(name: str, flags: str, *defines: str) -> Build:
    return Build(name, "library", COMPILER, tuple(flags.split()), (STUDY / "loops.cpp",), defines=defines)


def kernel_case(name: str, kernel: Kernel, compiler: str, flags: tuple[str, ...]) -> Case:
    build = Build(name, "library", compiler, flags, kernel.sources, kernel.include)
    if not kernel.driver:
        return Case(name, subject("native:kernel"), build=build)
    content = {"driver": content_fingerprint([kernel.driver])}
    return Case(name, subject("torch_conv:driven", driver=kernel.driver), build=build, parameters=content)


def user_cases(config: Config) -> list[Case]:
    return [
        replace(
            kernel_case(name, kernel, kernel.compiler or COMPILER, kernel.flags), variant=f"kernel: {name}"
        )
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
        Case(OURS, subject("tuned:one_shot"), build=TUNED),
    ]
    return {case.variant: case for case in cases}


def conv_group(
    setting: Setting,
    experiment: str,
    name: str,
    workload: Workload,
    cases: Iterable[Case],
    baseline: str = TORCH,
    **parameters: Any,
) -> Group:
    # The inputs, their float64 copies and the reference come before any algorithm's own needs.
    floor = workload.bytes // ITEM_BYTES[workload.dtype] * 20
    sized = (
        replace(
            case, flops=case.flops or workload.flops, bytes=workload.bytes, memory=max(case.memory, floor)
        )
        for case in cases
    )
    described = workload.model_dump(mode="json", exclude_defaults=True) | {
        "unfold_bytes": workload.unfold_bytes
    }
    if workload.files:
        described["content"] = content_fingerprint(workload.files)
    data = subject("conv_data:make", workload=workload, seed=setting.config.seed)
    return Group(experiment, name, baseline, data, tuple(sized), parameters=described | parameters)
