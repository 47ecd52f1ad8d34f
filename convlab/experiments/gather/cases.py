"""Looking up rows of a large table: the ways to do it, and one change at a time to the slow way."""

from dataclasses import replace

from convlab.config.schema import Table
from convlab.convolution.cases import CLAIM_ROUNDS, TUNED, Setting, subject
from convlab.measure.model import Case, Group

INDEXING, SELECT, SELECT_OUT, COPY = "feats[ids]", "index_select", "index_select(out=)", "contiguous copy"
OURS, OURS_OUT = "gather_rows", "gather_rows(out=)"
ALLOCATING = (INDEXING, SELECT, "embedding", "np.take")
KEPT_HEAP, HUGE_OUTPUT = "index_select, malloc keeps memory", "index_select, huge pages"
CHANGES = {
    change: f"out=, {change}" for change in ("huge pages", "sorted ids", "small table", "busy neighbour")
}
COPY_IDS, STAGE_ROWS, WHOLE = "copy ids", "stage rows", "whole function"
UNSYNCHRONISED, SYNCHRONISED = "device to host, unsynchronised", "device to host, synchronised"


def ways() -> list[Case]:
    cases = [Case(way, subject("lookup:look_up", way=way)) for way in (*ALLOCATING, SELECT_OUT)]
    cases += [Case(way, subject("lookup:look_up", way=way), build=TUNED) for way in (OURS, OURS_OUT)]
    # What malloc does with a large fresh result is the subject here, so it keeps its own settings.
    return [
        replace(case, malloc="default") for case in [*cases, Case(COPY, subject("lookup:contiguous_copy"))]
    ]


def _interventions(setting: Setting) -> list[Case]:
    select = subject("lookup:look_up", way=SELECT)
    cases = [Case(HUGE_OUTPUT, select, env={"THP_MEM_ALLOC_ENABLE": "1"})]
    cases += [Case(name, subject("lookup:look_up", way=SELECT_OUT, change=c)) for c, name in CHANGES.items()]
    if setting.host.huge_pages in (None, "never"):
        refusal = {"refusal": ("skipped", "transparent huge pages are off")}
        cases = [replace(c, **refusal) if "huge pages" in c.variant else c for c in cases]  # type: ignore[arg-type]
    cases += [Case(name, subject("lookup:stage", name=name)) for name in (COPY_IDS, STAGE_ROWS)]
    cases.append(Case(WHOLE, subject("lookup:stage", name=WHOLE), least_samples=8))
    for name in (UNSYNCHRONISED, SYNCHRONISED):
        cases.append(Case(name, subject("lookup:device_to_host", synchronise=name == SYNCHRONISED)))
    return [Case(KEPT_HEAP, select), *(replace(case, malloc="default") for case in cases)]


def table_group(
    setting: Setting,
    experiment: str,
    name: str,
    table: Table,
    width: int,
    cases: list[Case],
    **parameters: object,
) -> Group:
    with_huge_pages = any(case.variant == CHANGES["huge pages"] for case in cases)
    data = subject(
        "lookup:make",
        rows=table.rows,
        count=table.ids,
        width=width,
        seed=setting.config.seed,
        with_huge_pages=with_huge_pages,
    )
    result_bytes = table.ids * width * 4
    memory = table.rows * width * 4 + result_bytes
    sized = tuple(replace(case, bytes=2 * result_bytes, memory=memory, essential=True) for case in cases)
    described = {"rows": table.rows, "ids": table.ids, "width": width, **parameters}
    return Group(experiment, name, INDEXING, data, sized, parameters=described)


def jobs(setting: Setting) -> dict[str, list[Group]]:
    section = setting.config.gather
    assert section
    groups = []
    for width in sorted({*section.widths, section.cause_width}):
        has_causes = width == section.cause_width
        cases = [
            replace(case, threads=setting.cores, least_samples=max(case.least_samples, 3))
            for case in ways() + (_interventions(setting) if has_causes else [])
        ]
        if has_causes:
            judged = (INDEXING, SELECT, WHOLE)
            cases = [replace(c, least_rounds=CLAIM_ROUNDS) if c.variant in judged else c for c in cases]
        groups.append(
            table_group(setting, "gather", f"width {width}", section, width, cases, causes=has_causes)
        )
    return {"gather": groups}
