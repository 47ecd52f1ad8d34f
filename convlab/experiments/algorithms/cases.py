"""Direct, unfolded and FFT convolution over kernel sizes and channel counts, at one thread."""

from dataclasses import replace

from convlab.config.workload import Workload
from convlab.convolution.cases import (
    CLAIM_ROUNDS,
    FFT_CPP,
    NO_ONEDNN,
    OURS,
    TORCH,
    TUNED,
    Setting,
    conv_group,
    library_cases,
    loops,
    on_workload,
    subject,
    user_cases,
)
from convlab.experiments.flags.matrix import enabled
from convlab.measure.model import Case, Group

TEXTBOOK, REORDERED = "textbook loops", "reordered loops"
UNFOLD = {dtype: f"unfold {dtype}" for dtype in ("float32", "float64")}
POSTS_CASE = Workload(input=(1, 1, 512, 512), weight=(1, 1, 256, 256))
# The post used Clang, which vectorises loops at -O2. GCC needs the last flag to do the same.
POSTS_FLAGS = "-O2 -ffast-math -ftree-vectorize"
FILTERS, MANY_FILTERS, FILTER_COUNT = "filters", "F.conv2d, 16 times the filters", 16


def _variants(workload: Workload) -> dict[str, Case]:
    cases = list(library_cases(workload).values())
    cases += [
        Case(TEXTBOOK, subject("native:kernel"), build=loops(TEXTBOOK, POSTS_FLAGS)),
        Case(REORDERED, subject("native:kernel"), build=loops(REORDERED, POSTS_FLAGS, "-DREORDERED")),
    ]
    forced = ["direct", "fft"] + ["winograd"] * (workload.weight_shape[2:] == (3, 3) and workload.groups == 1)
    cases += [
        Case(f"{OURS} {name}", subject("tuned:one_shot", algorithm=name), build=TUNED) for name in forced
    ]
    for_claim = (TORCH, REORDERED, OURS) if workload == POSTS_CASE else ()
    return {
        c.variant: replace(c, essential=True, least_rounds=CLAIM_ROUNDS) if c.variant in for_claim else c
        for c in cases
    }


def _filters(setting: Setting, workload: Workload) -> Group:
    """Shows whether torch's vector lanes lie idle when there are few filters."""
    filters, *rest = workload.weight_shape
    one = Workload(input=workload.input_shape, weight=workload.weight_shape, groups=workload.groups)
    many = one.model_copy(update={"weight": (filters * FILTER_COUNT, *rest)})
    torch, reordered = (_variants(one)[variant] for variant in (TORCH, REORDERED))
    cases = (
        replace(torch, setup=on_workload(0, torch.setup), flops=one.flops),
        replace(reordered, setup=on_workload(0, reordered.setup), flops=one.flops),
        Case(MANY_FILTERS, on_workload(1, torch.setup), flops=many.flops),
    )
    data = subject("conv_data:make_several", workloads=(one, many), seed=setting.config.seed)
    return Group("algorithms", FILTERS, TORCH, data, cases)


def jobs(setting: Setting) -> dict[str, list[Group]]:
    section, users = setting.config.algorithms, user_cases(setting.config)
    assert section

    def group(name: str, workload: Workload, cases: list[Case], **parameters: object) -> Group:
        return conv_group(setting, "algorithms", name, workload, cases, TORCH, **parameters)

    def every_variant(name: str, workload: Workload, **parameters: object) -> Group:
        return group(name, workload, [*_variants(workload).values(), *users], **parameters)

    sweep = [
        every_variant(f"sweep c{c} k{k}", workload, part="sweep", channels=c, kernel=k)
        for (c, k), workload in (section.sweep.workloads() if section.sweep else {}).items()
    ]
    layers = [
        every_variant(f"workload {name}", workload, part="workload", name_given=name)
        for name, workload in enabled(section.workloads).items()
    ]
    causes = []
    for (c, k), workload in (section.map.workloads() if section.map else {}).items():
        left_out = (NO_ONEDNN, TEXTBOOK, REORDERED, FFT_CPP, OURS)
        cases = [case for name, case in _variants(workload).items() if name not in left_out]
        causes.append(group(f"map c{c} k{k}", workload, cases, part="map", channels=c, kernel=k))
    if section.unfold:
        causes.append(_filters(setting, section.unfold))
        for dtype, name in UNFOLD.items():
            workload = section.unfold.model_copy(update={"dtype": dtype})
            chosen = (TORCH, NO_ONEDNN, REORDERED, OURS) if dtype == "float32" else (TORCH, OURS)
            variants = _variants(workload)
            causes.append(group(name, workload, [variants[variant] for variant in chosen], part="unfold"))
    return {"algorithms-sweep": sweep, "algorithms-workloads": layers, "algorithms-causes": causes}
