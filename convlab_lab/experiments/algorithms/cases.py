"""Direct, unfolded and FFT convolution over kernel sizes and channel counts, at one thread."""

from dataclasses import replace

from convlab_lab.config.types import enabled
from convlab_lab.config.workload import Workload
from convlab_lab.convolution.cases import (
    FFT_CPP,
    NO_ONEDNN,
    OURS,
    TORCH,
    conv_group,
    library_cases,
    loops,
    subject,
    user_cases,
    workload_data,
)
from convlab_lab.convolution.cases import LABELS as CONVOLUTION_LABELS
from convlab_lab.experiments.algorithms.config import AlgorithmsSection
from convlab_lab.measure.model import Case, Group, Need, Sampling
from convlab_lab.measure.setting import Setting
from convlab_lab.toolchain.own_builds import tuned_for

TEXTBOOK, REORDERED = "textbook", "reordered"
FORCED = {algorithm: f"convlab-{algorithm}" for algorithm in ("direct", "fft", "winograd")}
UNFOLD = {dtype: f"unfold-{dtype}" for dtype in ("float32", "float64")}
POSTS_CASE = Workload(input=(1, 1, 512, 512), weight=(1, 1, 256, 256))
# The post used Clang, which vectorises loops at -O2. GCC needs the last flag to do the same.
POSTS_FLAGS = "-O2 -ffast-math -ftree-vectorize"
# Beyond this, plain loops are far behind whatever their layout, and timing four would take minutes.
MOST_RELINKED_FLOPS = 1e8
FILTERS, MANY_FILTERS, FILTER_COUNT = "filters", "many-filters", 16
LABELS = CONVOLUTION_LABELS | {
    "sweep": "sweep {}",
    "map": "map {}",
    FILTERS: "filters",
    **{id: f"unfold {dtype}" for dtype, id in UNFOLD.items()},
    TEXTBOOK: "textbook loops",
    REORDERED: "reordered loops",
    **{id: f"convlab {algorithm}" for algorithm, id in FORCED.items()},
    MANY_FILTERS: f"F.conv2d, {FILTER_COUNT} times the filters",
}


def _variants(workload: Workload) -> dict[str, Case]:
    cases = list(library_cases(workload).values())
    sampling = Sampling(is_stateless=True, varies_layout=workload.flops < MOST_RELINKED_FLOPS)
    cases += [
        Case(
            TEXTBOOK, subject("native:kernel"), build=loops(LABELS[TEXTBOOK], POSTS_FLAGS), sampling=sampling
        ),
        Case(
            REORDERED,
            subject("native:kernel"),
            build=loops(LABELS[REORDERED], POSTS_FLAGS, "-DREORDERED"),
            sampling=sampling,
        ),
    ]
    for algorithm, id in FORCED.items():
        if algorithm != "winograd" or (workload.weight_shape[2:] == (3, 3) and workload.groups == 1):
            cases.append(
                Case(id, subject("tuned:one_shot", algorithm=algorithm), build=tuned_for(workload.dtype))
            )
    variants = {case.id: case for case in cases}
    if workload == POSTS_CASE:
        # The post timed one cold call, and at these lengths a call to warm up would double the cost.
        variants |= {
            id: replace(variants[id], need=Need.VERDICT, sampling=replace(sampling, warming="never"))
            for id in (TORCH, REORDERED)
        }
        variants[OURS] = replace(variants[OURS], need=Need.REPORT)
    return variants


def _filters(setting: Setting, workload: Workload) -> Group:
    """Shows whether torch's vector lanes lie idle when there are few filters."""
    filters, *rest = workload.weight_shape
    one = Workload(input=workload.input_shape, weight=workload.weight_shape, groups=workload.groups)
    many = one.model_copy(update={"weight": (filters * FILTER_COUNT, *rest)})
    torch, reordered = (_variants(one)[variant] for variant in (TORCH, REORDERED))
    cases = (
        replace(torch, flops=one.flops),
        replace(reordered, flops=one.flops),
        Case(MANY_FILTERS, torch.setup, flops=many.flops, data=workload_data(many, setting.config.seed)),
    )
    return Group("algorithms", FILTERS, TORCH, workload_data(one, setting.config.seed), cases)


def jobs(section: AlgorithmsSection, setting: Setting) -> dict[str, list[Group]]:
    users = user_cases(setting.config)

    def group(name: str, workload: Workload, cases: list[Case], **parameters: object) -> Group:
        return conv_group(setting, "algorithms", name, workload, cases, TORCH, **parameters)

    def every_variant(name: str, workload: Workload, **parameters: object) -> Group:
        return group(name, workload, [*_variants(workload).values(), *users], **parameters)

    sweep = [
        every_variant(f"sweep:c{c} k{k}", workload, part="sweep", channels=c, kernel=k)
        for (c, k), workload in (section.sweep.workloads() if section.sweep else {}).items()
    ]
    layers = [
        every_variant(f"workload:{name}", workload, part="workload", name_given=name)
        for name, workload in enabled(section.workloads).items()
    ]
    causes = []
    for (c, k), workload in (section.map.workloads() if section.map else {}).items():
        left_out = (NO_ONEDNN, TEXTBOOK, REORDERED, FFT_CPP, OURS)
        cases = [case for name, case in _variants(workload).items() if name not in left_out]
        causes.append(group(f"map:c{c} k{k}", workload, cases, part="map", channels=c, kernel=k))
    if section.unfold:
        causes.append(_filters(setting, section.unfold))
        for dtype, name in UNFOLD.items():
            workload = section.unfold.model_copy(update={"dtype": dtype})
            chosen = (TORCH, NO_ONEDNN, REORDERED, OURS) if dtype == "float32" else (TORCH, OURS)
            variants = _variants(workload)
            causes.append(group(name, workload, [variants[variant] for variant in chosen], part="unfold"))
    return {"algorithms-sweep": sweep, "algorithms-workloads": layers, "algorithms-causes": causes}
