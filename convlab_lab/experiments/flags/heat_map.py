"""The matrix of builds as heat maps: blocks of rows and columns, each with a facet for every workload."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from convlab_lab.analysis.run import Run, TimedCase, TimedGroup
from convlab_lab.convolution.names import shapes, workload_name
from convlab_lab.experiments.flags import names
from convlab_lab.report import drawing

MOST_COLUMNS = 5
MOST_ROWS = 16  # of a block
ROWS_A_PAGE = 30
BLOCK_MARGIN = 4  # the rows that a block's title and column names take up
MARK = "†"  # beside the time of a build in which a flag did nothing


@dataclass(frozen=True)
class Heading:
    """Of a row or a column: its names in the config, and what is shown, a part to a line."""

    keys: tuple[str, ...]
    parts: tuple[str, ...]


@dataclass
class Block:
    title: str
    rows: list[Heading] = field(default_factory=list)
    columns: list[Heading] = field(default_factory=list)
    ids: dict[tuple[Heading, Heading], str] = field(default_factory=dict)


Panel = tuple[Block, TimedGroup]


def ineffective(run: Run, case: TimedCase) -> list[str]:
    return list(run.jobs[case.job]["builds"].get(case.variant, {}).get("ineffective", ()))


def _place(run: Run, case: TimedCase) -> tuple[str, Heading, Heading]:
    """The title of the case's block, its row and its column."""
    given = case.parameters
    source = tuple(names.source_parts(given["source"]))
    if "route" in given:
        row = Heading((given["route"],), (names.route_name(given["route"]),))
        return "real extensions", row, Heading((given["source"],), source)
    code = Heading((given["compiler"], given["source"]), (names.compiler_name(given["compiler"]), *source))
    if "axes" not in given:
        return "", Heading((given["set"],), (names.set_name(run, given["set"]),)), code
    (first, *others) = (Heading((value,), (f"{axis}:", value)) for axis, value in given["axes"].items())
    row = Heading(first.keys, (" ".join(first.parts),))
    if not others:
        return "", row, code
    return ", ".join([*code.parts, *(" ".join(other.parts) for other in others[1:])]), row, others[0]


def _blocks(run: Run, cases: Sequence[TimedCase]) -> Iterator[Block]:
    """A column joins the block before it if they share a title or a row, so that few cells are blank."""
    columns: dict[tuple[str, bool], dict[Heading, dict[Heading, str]]] = {}
    for case in cases:
        title, row, column = _place(run, case)
        columns.setdefault((title, "axes" in case.parameters), {}).setdefault(column, {})[row] = case.id
    for (title, _), members in columns.items():
        runs: list[list[Heading]] = []
        for column, rows in members.items():
            fits = (
                runs and len(runs[-1]) < MOST_COLUMNS and (title or rows.keys() & members[runs[-1][0]].keys())
            )
            if not fits:
                runs.append([])
            runs[-1].append(column)
        for together in runs:
            ids = {(row, column): id for column in together for row, id in members[column].items()}
            for _, page in drawing.pages("", list(dict.fromkeys(row for row, _ in ids)), MOST_ROWS):
                yield Block(title, list(page), together, {at: id for at, id in ids.items() if at[0] in page})


def paged_panels(run: Run, groups: Sequence[TimedGroup]) -> list[list[Panel]]:
    """A block's facets stay on one page where they fit."""
    pages: list[list[Panel]] = []
    free = 0
    for block in _blocks(run, groups[0].listed()):
        height = len(block.rows) + BLOCK_MARGIN
        for index, group in enumerate(groups):
            if free < height * (1 if index else len(groups)):
                pages.append([])
                free = ROWS_A_PAGE
            pages[-1].append((block, group))
            free -= height
    return pages


def _chosen(block: Block) -> Block:
    """A series is a row, a column, or a part of a column's name, such as its compiler."""
    rows, columns = (
        [heading for heading in headings if drawing.shows(*heading.keys, *heading.parts)]
        for headings in (block.rows, block.columns)
    )
    if not rows and not columns:
        return Block(block.title)
    rows, columns = rows or block.rows, columns or block.columns
    ids = {(row, column): id for (row, column), id in block.ids.items() if row in rows and column in columns}
    return Block(block.title, [row for row in rows if any(row == at for at, _ in ids)], columns, ids)


def _cell_text(run: Run, case: TimedCase) -> str:
    return case.time + MARK * bool(ineffective(run, case)) if case.ok else case.status


def _draw(run: Run, axes: Axes, block: Block, group: TimedGroup, width: int) -> None:
    cases = {case.id: case for case in group.listed()}
    times = [case.seconds for case in group.ranked()] or [1]
    norm = LogNorm(times[0], max(times[-1], 2 * times[0]))  # so that noise does not take the whole scale
    columns = [[drawing.renamed(part) for part in column.parts] for column in block.columns]
    rows = [drawing.renamed(row.parts[0], *row.keys) for row in block.rows]
    grid = np.full((len(rows), len(columns)), np.nan)
    for (row, column), id in block.ids.items():
        case, y, x = cases[id], block.rows.index(row), block.columns.index(column)
        grid[y, x], text = case.seconds, _cell_text(run, case)
        colour = "white" if case.ok and norm(case.seconds) > 0.5 else "black"
        axes.text(x, y, text, ha="center", va="center", color=colour, fontsize="small", in_layout=False)
        place = {"row": rows[y], "column": ", ".join(columns[x]), "shown": text}
        drawing.record(axes, drawing.case_label(case), case.interval if case.ok else None, **place)
    edges = (np.arange(len(columns) + 1) - 0.5, np.arange(len(rows) + 1) - 0.5)
    axes.pcolormesh(*edges, grid, norm=norm, cmap=matplotlib.colormaps["YlGnBu"], edgecolors="white", lw=0.5)

    # What all columns share goes into the title.
    shared = [
        part for part in columns[0] if all(part in other for other in columns) and not part.endswith(":")
    ]
    own = [[p.removesuffix(" indices") for p in column if p not in shared] for column in columns]
    fits = round(9 * MOST_COLUMNS / width)
    axes.set_xticks(range(len(own)), ["\n".join(drawing.wrapped(p, fits) for p in parts) for parts in own])
    axes.set_yticks(range(len(rows)), [drawing.wrapped(row, 24) for row in rows])
    axes.set(xlim=(-0.5, width - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.tick_params(labelsize="small", labelbottom=False, labeltop=True, length=0, pad=2)
    axes.grid(False)
    title = [drawing.renamed(block.title), *shared]
    if run.find("flags", part="workload"):
        title.append(workload_name(group.parameters) or shapes(group.parameters))
    text = drawing.wrapped(", ".join(filter(None, title)), 42, 4)
    axes.set_title(text, loc="left", fontsize="small", fontweight="bold", pad=3)


def heat_maps(run: Run, panels: Sequence[Panel]) -> tuple[drawing.Chart, list[TimedCase]]:
    """The figure, and the cases in it."""
    panels = [(chosen, group) for block, group in panels if (chosen := _chosen(block)).ids]
    heights = [len(block.rows) for block, _ in panels]
    is_narrow = drawing.room() < 1.7
    height = 0.3 + (0.21 if is_narrow else 0.16) * sum(heights) + (0.55 if is_narrow else 0.45) * len(panels)
    figure, every = drawing.canvas(height, len(panels), height_ratios=heights)
    width = max(3, *(len(block.columns) for block, _ in panels))
    for axes, (block, group) in zip(every, panels, strict=True):
        _draw(run, axes, block, group, width)
    groups = {group.id: group for _, group in panels}.values()
    shape = f"\n{drawing.wrapped(shapes(panels[0][1].parameters), 56)}" if len(groups) == 1 else ""
    figure.suptitle(f"Time a call (darker is slower){shape}", fontsize="medium")
    cases = [case for block, group in panels for case in group.listed() if case.id in block.ids.values()]
    return figure, cases
