"""Looking up rows of a large table: the ways to do it, and one change at a time to the slow way."""

from dataclasses import replace

from convlab_lab.experiments.gather.config import GatherSection, Table
from convlab_lab.measure.environment import STEADY
from convlab_lab.measure.model import Case, Group, Need, Sampling, calls_in
from convlab_lab.measure.setting import Setting
from convlab_lab.toolchain.own_builds import TUNED

INDEXING, SELECT, SELECT_OUT, COPY = "indexing", "select", "select-out", "copy"
OURS, OURS_OUT = "gather-rows", "gather-rows-out"
ALLOCATING = (INDEXING, SELECT, "embedding", "take")
KEPT_HEAP, HUGE_OUTPUT = "kept-heap", "huge-output"
CHANGES = HUGE_TABLE, SORTED_IDS, SMALL_TABLE, BUSY = (
    "huge-table",
    "sorted-ids",
    "small-table",
    "busy-neighbour",
)
COPY_IDS, STAGE_ROWS, WHOLE = "copy-ids", "stage-rows", "whole"
UNSYNCHRONISED, SYNCHRONISED = "unsynchronised", "synchronised"
JUDGED = (*ALLOCATING, SELECT_OUT, COPY_IDS, STAGE_ROWS, WHOLE, UNSYNCHRONISED, SYNCHRONISED)
WAY_LABELS = {
    INDEXING: "feats[ids]",
    SELECT: "index_select",
    "embedding": "embedding",
    "take": "np.take",
    SELECT_OUT: "index_select(out=)",
    OURS: "gather_rows",
    OURS_OUT: "gather_rows(out=)",
    COPY: "contiguous copy",
}
LABELS = WAY_LABELS | {
    "width": "width {}",
    KEPT_HEAP: "index_select, malloc keeps memory",
    HUGE_OUTPUT: "index_select, huge pages",
    HUGE_TABLE: "out=, huge pages",
    SORTED_IDS: "out=, sorted ids",
    SMALL_TABLE: "out=, small table",
    BUSY: "out=, busy neighbour",
    COPY_IDS: "copy ids",
    STAGE_ROWS: "stage rows",
    WHOLE: "whole function",
    UNSYNCHRONISED: "device to host, unsynchronised",
    SYNCHRONISED: "device to host, synchronised",
}

subject = calls_in(__package__)


def _with_default_malloc(case: Case) -> Case:
    """What malloc does with a large fresh result is the subject here, so it keeps its own settings."""
    return replace(case, environment=replace(case.environment, keeps_memory=False))


def ways() -> list[Case]:
    cases = [Case(way, subject("subjects:look_up", way=way)) for way in (*ALLOCATING, SELECT_OUT)]
    cases += [Case(way, subject("subjects:look_up", way=way), build=TUNED) for way in (OURS, OURS_OUT)]
    cases.append(Case(COPY, subject("subjects:contiguous_copy")))
    return list(map(_with_default_malloc, cases))


def _interventions(setting: Setting) -> list[Case]:
    select = subject("subjects:look_up", way=SELECT)
    cases = [Case(HUGE_OUTPUT, select, environment=STEADY.with_late(THP_MEM_ALLOC_ENABLE="1"))]
    cases += [Case(change, subject("subjects:look_up", way=SELECT_OUT, change=change)) for change in CHANGES]
    for index, case in enumerate(cases):
        if case.id in (HUGE_OUTPUT, HUGE_TABLE) and setting.host.huge_pages in (None, "never"):
            cases[index] = replace(case, refusal=("skipped", "transparent huge pages are off"))
    cases += [Case(name, subject("subjects:stage", name=name)) for name in (COPY_IDS, STAGE_ROWS)]
    cases.append(Case(WHOLE, subject("subjects:stage", name=WHOLE), sampling=Sampling(least=8)))
    for name in (UNSYNCHRONISED, SYNCHRONISED):
        cases.append(Case(name, subject("subjects:device_to_host", synchronise=name == SYNCHRONISED)))
    return [Case(KEPT_HEAP, select), *map(_with_default_malloc, cases)]


def table_group(
    setting: Setting,
    experiment: str,
    name: str,
    table: Table,
    width: int,
    cases: list[Case],
    **parameters: object,
) -> Group:
    with_huge_pages = any(case.id == HUGE_TABLE for case in cases)
    data = subject(
        "subjects:make",
        rows=table.rows,
        count=table.ids,
        width=width,
        seed=setting.config.seed,
        with_huge_pages=with_huge_pages,
    )
    result_bytes = table.ids * width * 4
    memory = table.rows * width * 4 + result_bytes
    sized = tuple(
        replace(case, bytes=2 * result_bytes, memory=memory, need=max(case.need, Need.REPORT))
        for case in cases
    )
    described = {"rows": table.rows, "ids": table.ids, "width": width, **parameters}
    return Group(experiment, name, INDEXING, data, sized, parameters=described)


def jobs(section: GatherSection, setting: Setting) -> dict[str, list[Group]]:
    groups = []
    for width in sorted({*section.widths, section.cause_width}):
        has_causes = width == section.cause_width
        cases = ways()
        if has_causes:
            cases = [
                case.deciding(case.id in (*JUDGED, COPY, OURS_OUT))
                for case in cases + _interventions(setting)
            ]
        cases = [
            replace(
                c, threads=setting.cores, sampling=Sampling(max(c.sampling.least, 2 if has_causes else 1))
            )
            for c in cases
        ]
        groups.append(
            table_group(setting, "gather", f"width:{width}", section, width, cases, causes=has_causes)
        )
    return {"gather": groups}
