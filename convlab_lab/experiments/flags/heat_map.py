"""The matrix of builds as heat maps: full blocks of rows and columns, with a panel for each workload."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from convlab_lab.analysis.run import Run, TimedCase, TimedGroup
from convlab_lab.convolution.names import shapes, workload_name
from convlab_lab.experiments.flags import names
from convlab_lab.report import frames, grids
from convlab_lab.report.charts import Chart
from convlab_lab.report.document import pages

MOST_COLUMNS = 5
MOST_ROWS = 16  # of a block
ROWS_A_PAGE = 31
MARK = "†"  # beside the time of a build in which a flag did nothing


class Heading(NamedTuple):
    """Of a row or a column."""

    id: str  # its names in the config, with commas between them
    name: str


@dataclass
class Block:
    title: str
    ids: dict[tuple[Heading, Heading], str]  # of the case in each row and column


Panel = tuple[Block, TimedGroup]


def ineffective(run: Run, case: TimedCase) -> list[str]:
    return list(run.jobs[case.job]["builds"].get(case.variant, {}).get("ineffective", ()))


def _place(run: Run, case: TimedCase) -> tuple[str, Heading, Heading]:
    """The title of the case's block, its row and its column."""
    given = case.parameters
    source = ", ".join(names.source_parts(given["source"]))
    if "route" in given:
        return "", Heading(given["route"], case.name), Heading(given["source"], "real extensions")
    code = Heading(
        f"{given['compiler']}, {given['source']}", f"{names.compiler_name(given['compiler'])}, {source}"
    )
    if "axes" not in given:
        return "", Heading(given["set"], names.set_name(run, given["set"])), code
    row, *others = (Heading(value, f"{axis}: {value}") for axis, value in given["axes"].items())
    if not others:
        return "", row, code
    column = Heading(f"{others[0].id}, {code.id}", f"{code.name}, {others[0].name}")
    return ", ".join(other.name for other in others[1:]), row, column


def _blocks(run: Run, cases: Sequence[TimedCase]) -> Iterator[Block]:
    """Columns share a block if they have the same rows, so that no cell is blank."""
    columns: dict[tuple[str, str], dict[Heading, tuple[Heading, str]]] = {}
    for case in cases:
        title, row, column = _place(run, case)
        columns.setdefault((title, column.name), {})[row] = column, case.id
    alike: dict[tuple[str, frozenset[Heading]], list[dict[Heading, tuple[Heading, str]]]] = {}
    for (title, _), cells in columns.items():
        alike.setdefault((title, frozenset(cells)), []).append(cells)
    for (title, _), members in alike.items():
        ids = {(row, column): id for cells in members for row, (column, id) in cells.items()}
        if len(members[0]) < MOST_COLUMNS < len(members):  # few rows and many columns fit better turned
            ids = {(column, row): id for (row, column), id in ids.items()}
        rows = list(dict.fromkeys(row.name for row, _ in ids))
        for _, across in pages("", list(dict.fromkeys(column.name for _, column in ids)), MOST_COLUMNS):
            for _, down in pages("", rows, MOST_ROWS):
                yield Block(
                    title, {at: id for at, id in ids.items() if at[0].name in down and at[1].name in across}
                )


def paged_panels(run: Run, groups: Sequence[TimedGroup]) -> list[list[Panel]]:
    """A block's panels stay on one page where they fit."""
    found: list[list[Panel]] = []
    free = 0
    for block in _blocks(run, groups[0].listed()):
        rows, columns = (len({at[axis].name for at in block.ids}) for axis in (0, 1))
        height = rows + (3 if columns > 3 else 2)  # with its title, and its columns' names
        for index, group in enumerate(groups):
            if free < height * (1 if index else len(groups)):
                found.append([])
                free = ROWS_A_PAGE
            found[-1].append((block, group))
            free -= height
    return found


def heat_maps(run: Run, panels: Sequence[Panel]) -> tuple[Chart, list[TimedCase]]:
    """The figure, and the cases in it."""
    rows, shown, spans = [], [], {}
    has_workloads = bool(run.find("flags", part="workload"))
    for number, (block, group) in enumerate(panels, 1):
        cases, times = {case.id: case for case in group.listed()}, [case.seconds for case in group.ranked()]
        spans[group.id] = min(times, default=1), max(times, default=1)
        workload = (workload_name(group.parameters) or shapes(group.parameters)) * has_workloads
        panel = {
            "panel": ", ".join(filter(None, [block.title, workload])),
            "block": number,
            "group_id": group.id,
        }
        for (row, column), id in block.ids.items():
            shown.append(case := cases[id])
            place = {"row": row.name, "row_id": row.id, "column": column.name, "column_id": column.id}
            note = MARK * bool(ineffective(run, case)) if case.ok else case.status
            rows.append(frames.timed(case, **panel, **place) | {"note": note})
    shape = "" if has_workloads else f"\n{shapes(panels[0][1].parameters)}"
    return grids.times(rows, f"Time per call (darker is slower){shape}", spans), shown
