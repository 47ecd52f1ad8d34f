"""The post's implementations and ours: over thread counts, with narrower vectors, and oversubscribed."""

from dataclasses import replace

from convlab_lab.config.types import enabled
from convlab_lab.config.workload import Workload
from convlab_lab.convolution.cases import (
    FFT_CPP,
    FFT_PYTHON,
    GEMM,
    NO_ONEDNN,
    OURS,
    TORCH,
    conv_group,
    library_cases,
    loops,
    subject,
    user_cases,
)
from convlab_lab.convolution.cases import LABELS as CONVOLUTION_LABELS
from convlab_lab.experiments.threads.config import ThreadsSection
from convlab_lab.measure.environment import STEADY
from convlab_lab.measure.model import Case, Group, Need, Sampling
from convlab_lab.measure.setting import Setting

ASKERS = (TORCH, GEMM, FFT_PYTHON, FFT_CPP)
AVX2, SSE41, NO_ATEN_VECTORS = "avx2", "sse41", "no-aten-vectors"
VECTORISED, UNVECTORISED = "vectorised", "unvectorised"
LADDER = (TORCH, AVX2, SSE41, NO_ONEDNN, NO_ATEN_VECTORS, VECTORISED, UNVECTORISED, FFT_PYTHON)
OVERSUBSCRIBED, LOADER = "oversubscribed", "loader"
LABELS = CONVOLUTION_LABELS | {
    "scaling": "{}",
    "vectors": "vectors {}",
    OVERSUBSCRIBED: "oversubscribed",
    LOADER: "data loader",
    AVX2: "oneDNN at AVX2",
    SSE41: "oneDNN at SSE4.1",
    NO_ATEN_VECTORS: "oneDNN off, ATen unvectorised",
    VECTORISED: "loops, vectorised",
    UNVECTORISED: "loops, unvectorised",
    "workers": "{} workers",
}
LOADER_CALLS = 8


def _scaling(
    section: ThreadsSection, setting: Setting, name: str, workload: Workload, part: str, **parameters: object
) -> Group:
    library = library_cases(workload)
    variants = [replace(library[id], need=Need.REPORT).deciding(part == "scaling") for id in ASKERS]
    variants += [library[OURS], *user_cases(setting.config)]
    counts = setting.thread_counts(section.counts)
    cases = [replace(case, threads=count) for count in counts for case in variants]
    return conv_group(setting, "threads", name, workload, cases, TORCH, part=part, **parameters)


def _ladder(setting: Setting, workload: Workload) -> list[Case]:
    library = library_cases(workload)
    cases = [library[TORCH], library[NO_ONEDNN], library[FFT_PYTHON]]
    for name, isa, feature in ((AVX2, "AVX2", "avx2"), (SSE41, "SSE41", "sse4_1")):
        case = replace(library[TORCH], id=name, environment=STEADY.with_late(ONEDNN_MAX_CPU_ISA=isa))
        has_it = feature in setting.host.features
        cases.append(case if has_it else replace(case, refusal=("skipped", f"this CPU has no {isa}")))
    cases.append(
        replace(
            library[NO_ONEDNN],
            id=NO_ATEN_VECTORS,
            environment=STEADY.with_late(ATEN_CPU_CAPABILITY="default"),
        )
    )
    for name, flags in ((VECTORISED, ""), (UNVECTORISED, "-fno-tree-vectorize")):
        build = loops(LABELS[name], f"-O3 -march=native {flags}", "-DREORDERED", "-DSTUDY_INDEX=int64_t")
        cases.append(Case(name, subject("native:kernel"), build=build, sampling=Sampling(is_stateless=True)))
    return [case.deciding(case.id in (TORCH, SSE41, FFT_PYTHON)) for case in cases]


def _crowded(section: ThreadsSection, setting: Setting, workload: Workload) -> list[Group]:
    cores, torch = setting.cores, library_cases(workload)[TORCH]
    # One thread a performance core may beat one for each SMT sibling and efficiency core.
    whole_cores = [count] if 0 < (count := len(setting.host.performance_cores)) < cores else []
    counts = setting.thread_counts(
        [1, "half", "all", *whole_cores, *(n * cores for n in section.oversubscribe)]
    )
    processes = min(4, max(2, cores))
    loader = subject("torch_conv:in_processes", processes=processes, calls=LOADER_CALLS)
    sharing = [
        Case(f"workers:{processes}", loader, count, workload.flops * processes * LOADER_CALLS)
        for count in setting.thread_counts([max(1, cores // processes), "all"])
    ]
    return [
        conv_group(setting, "threads", OVERSUBSCRIBED, workload, [replace(torch, threads=n) for n in counts]),
        conv_group(setting, "threads", LOADER, workload, sharing, sharing[0].id, processes=processes),
    ]


def jobs(section: ThreadsSection, setting: Setting) -> dict[str, list[Group]]:
    sweep = section.sweep.workloads()
    scaling = [
        _scaling(section, setting, f"scaling:c{c} k{k}", w, part="scaling", channels=c, kernel=k)
        for (c, k), w in sweep.items()
    ]
    ladders = [
        conv_group(
            setting,
            "threads",
            f"vectors:c{c} k{k}",
            w,
            _ladder(setting, w),
            part="vectors",
            channels=c,
            kernel=k,
        )
        for (c, k), w in sweep.items()
    ]
    given = [
        _scaling(section, setting, f"workload:{name}", workload, part="workload", name_given=name)
        for name, workload in enabled(section.workloads).items()
    ]
    middle = list(sweep.values())[(len(sweep) - 1) // 2]
    return {
        "threads-scaling": scaling,
        "threads-workloads": given,
        "threads-causes": ladders + _crowded(section, setting, middle),
    }
