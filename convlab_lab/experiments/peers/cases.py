"""The jobs: one for each family of shapes and instruction set, one for the gather, and the models'."""

from collections.abc import Iterator
from dataclasses import replace

from convlab_lab.config.types import enabled
from convlab_lab.config.workload import Workload
from convlab_lab.convolution.cases import OURS, TORCH, conv_group
from convlab_lab.experiments.gather import cases as gather
from convlab_lab.experiments.gather.config import Table
from convlab_lab.experiments.peers import avx2, model_cases, variants
from convlab_lab.experiments.peers.config import PeersSection
from convlab_lab.files import fingerprint, slug
from convlab_lab.measure.environment import STEADY
from convlab_lab.measure.model import Case, Group, Need, Sampling
from convlab_lab.measure.setting import Setting

NATIVE, AVX2, GATHER, TAILS = "shape", "avx2", "gather", "tails"  # each starts the ids of its groups
# The look-ups that race a second time with malloc keeping freed memory, as gather_rows keeps its own.
KEPT_HEAP = {gather.SELECT: gather.KEPT_HEAP, "take": "take-kept-heap"}
TAIL_SAMPLES = 16  # a round: p99 needs many
LABELS = {
    NATIVE: "{}",
    AVX2: "{}, AVX2",
    GATHER: "gather, width {}",
    TAILS: "gather's slowest calls, width {}",
    **variants.LABELS,
    **model_cases.LABELS,
    **gather.WAY_LABELS,
    **{kept: f"{gather.WAY_LABELS[way]}, malloc keeps memory" for way, kept in KEPT_HEAP.items()},
}


def _labelled(case: Case, workload: Workload) -> Case:
    """F.conv2d stands for F.conv1d too, as it has in every stored run."""
    if case.id.removesuffix("-last") != TORCH or not (workload.transposed or workload.dimensions == 3):
        return case
    function = "conv_transpose" if workload.transposed else "conv3d"
    return replace(case, label=LABELS[case.id].replace("conv2d", function))


def shape_group(
    setting: Setting, kind: str, family: str, name: str, workload: Workload, threads: int
) -> Group:
    cases = variants.variants(workload, setting.host)
    cases = avx2.held(cases) if kind == AVX2 else cases
    group = conv_group(
        setting,
        "peers",
        f"{kind}:{family}: {name}",
        workload,
        [replace(_labelled(case, workload), threads=threads) for case in cases],
        # The baseline is timed twice and in every round, and torch can take seconds a call.
        OURS if any(case.id == OURS for case in cases) else variants.OURS_PREPARED,
        family=family,
        name_given=name,
        unavoidable_flops=workload.unavoidable_flops,
    )
    return replace(group, twin=kind == NATIVE)  # one noise floor for each shape is enough


def _gather_groups(setting: Setting, table: Table, width: int, threads: int) -> Iterator[Group]:
    """The race, and our spread against a copy's. Within each, every case gets as many samples a round."""
    ways = {case.id: case for case in gather.ways()}
    steady = [ways[gather.OURS], ways.pop(gather.COPY)]
    racing = [
        *ways.values(),
        *(replace(ways[way], id=id, environment=STEADY) for way, id in KEPT_HEAP.items()),
    ]
    usual = setting.config.timing.samples
    for kind, cases, samples in ((GATHER, racing, usual), (TAILS, steady, max(usual, TAIL_SAMPLES))):
        group = gather.table_group(setting, "peers", f"{kind}:{width}", table, width, cases)
        entered = []
        for case in group.cases:
            malloc = "fixed" if case.environment.keeps_memory else "default"
            race = malloc if case.id in (*gather.ALLOCATING, *KEPT_HEAP.values()) else None
            entered.append(
                replace(
                    case,
                    threads=threads,
                    sampling=Sampling(samples),
                    race=race,
                    need=Need.OPTIONAL if race else Need.REPORT,
                )
            )
        yield replace(group, baseline=gather.OURS, cases=tuple(entered), twin=kind == GATHER)


def _job_name(kind: str, family: str) -> str:
    is_plain = slug(family) == family != "gather" and not family.startswith(AVX2)
    return f"peers-{f'{AVX2}-' * (kind == AVX2)}{family if is_plain else fingerprint(family)}"


def jobs(section: PeersSection, setting: Setting) -> dict[str, list[Group]]:
    counts, host = setting.thread_counts(section.threads), setting.host
    races = [(NATIVE, family) for family in section.shapes]
    if not avx2.why_not(host.architecture, host.features):
        races += [(AVX2, family) for family in section.shapes if family in section.avx2]
    found = {
        _job_name(kind, family): [
            shape_group(setting, kind, family, name, workload, count)
            for name, workload in enabled(section.shapes[family]).items()
            for count in counts
        ]
        for kind, family in races
    }
    if table := section.gather:
        found["peers-gather"] = [
            group
            for width in sorted(set(table.widths))
            for count in counts
            for group in _gather_groups(setting, table, width, count)
        ]
    return found | model_cases.jobs(list(dict.fromkeys(section.models or ())), counts, setting)
