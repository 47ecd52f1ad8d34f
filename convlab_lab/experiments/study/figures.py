"""A study's figures and tables, drawn from its axes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial, update_wrapper
from itertools import cycle, product
from typing import Any

from convlab_lab import units
from convlab_lab.analysis.run import Run, TimedCase, TimedGroup
from convlab_lab.experiments.study.cause import cause
from convlab_lab.report import drawing
from convlab_lab.report.document import Parts, Picture, Quantity, Table, speedup, time_of, times

PANELS, SERIES, MAP_COLUMNS, MAP_ROWS = 4, 6, 4, 16  # in one figure
COLOURS = (drawing.BLUE, drawing.ORANGE, drawing.GREEN, drawing.RED, drawing.PURPLE, drawing.BROWN)
Lines = dict[str, dict[float, TimedCase]]  # a panel: each variant's cases, by their place on the x axis


class StudyReport:
    def __init__(self, name: str, run: Run) -> None:
        self.name, self.cells = name, run.groups(name, part="cell")
        self.counts = self.cells[0].thread_counts
        self.names = {case.id: case.name for cell in self.cells for case in cell.listed()}
        styles = cycle((colour, marker) for marker, colour in product("osD^v", COLOURS))
        self.looks = dict(zip(self.names, styles, strict=False))
        axes = {
            axis: [cell.parameters["cell"][axis] for cell in self.cells]
            for axis in self.cells[0].parameters["cell"]
        }
        sizes = [axis for axis, values in axes.items() if all(map(_is_size, values)) and len(set(values)) > 1]
        self.size = max(sizes, key=lambda axis: max(axes[axis]) / min(axes[axis]), default=None)
        self.across = self.size or next(iter(axes), None)  # the columns of the map of winners

    def place(self, cell: TimedGroup, threads: int | None, without: str | None = None) -> str:
        parts = [f"{axis}={value}" for axis, value in cell.parameters["cell"].items() if axis != without]
        if threads and len(self.counts) > 1:
            parts.append(units.plural(threads, "thread"))
        return ", ".join(parts)

    @property
    def contests(self) -> list[tuple[TimedGroup, int, list[TimedCase]]]:
        return [(cell, n, ranked) for cell in self.cells for n in self.counts if (ranked := cell.ranked(n))]


def _is_size(value: Any) -> bool:
    return type(value) in (int, float) and value > 0


def _is_clear(ranked: list[TimedCase]) -> bool:
    return len(ranked) == 1 or ranked[1].over(ranked[0]).above_one


def _tally(contests: Sequence[tuple[TimedGroup, int, list[TimedCase]]]) -> str:
    wins = Counter(ranked[0].name for _, _, ranked in contests if _is_clear(ranked))
    parts = [f"{name} is fastest in {count}" for name, count in wins.most_common()]
    if ties := len(contests) - wins.total():
        parts.append(f"the lead is within the noise in {ties}")
    return f"Of {units.plural(len(contests), 'setting')}, {'; '.join(parts)}."


def speedups(study: StudyReport) -> Parts:
    panels = [
        (cell, threads, cases)
        for cell, threads, _ in study.contests
        for _, cases in drawing.pages("", [case for case in cell.listed(threads) if case.ok])
    ]
    tallest = max((len(cases) for _, _, cases in panels), default=1)
    for name, page in drawing.pages(
        f"{study.name}-speedup", panels, max(1, drawing.ROWS_A_FIGURE // (tallest + 2))
    ):
        figure, every = drawing.canvas(0.4 + len(page) * (0.3 + 0.15 * tallest), len(page), sharex=True)
        for axes, (cell, threads, cases) in zip(every, page, strict=True):
            rows = [case.name for case in cases]
            for row, case in enumerate(cases):
                drawing.dots(
                    axes, case.name, rows, {row: cell.speedup(case)}, **drawing.look(case.id, study.looks)
                )
            axes.axvline(1, color="black", linewidth=0.6)
            drawing.name_rows(axes, rows)
            axes.set_title(drawing.label(study.place(cell, threads), 40))
        drawing.log_scale(every[-1].xaxis, drawing.factor)
        baselines = " or ".join(dict.fromkeys(cases[0].baseline for _, _, cases in page))
        every[-1].set_xlabel(drawing.label(f"speed-up over {baselines}", 40))
        shown = {(cell.id, threads) for cell, threads, _ in page}
        tally = _tally([contest for contest in study.contests if (contest[0].id, contest[1]) in shown])
        yield Picture(name, f"{tally} Each speed-up is over {baselines}.", figure)


def _line_figures(
    study: StudyReport, name: str, panels: dict[str, Lines], x: str
) -> Iterator[tuple[str, Any, list[Lines]]]:
    """Pages of a few panels, each with a few of the variants."""
    chunks = [ids for _, ids in drawing.pages("", list(study.names), SERIES)]
    pages = [(titles, ids) for ids in chunks for _, titles in drawing.pages("", list(panels), PANELS)]
    pages = [
        (titles, ids) for titles, ids in pages if any(id in panels[title] for title in titles for id in ids)
    ]
    for page_name, [(titles, ids)] in drawing.pages(name, pages, 1):
        shown = {title: {id: panels[title][id] for id in ids if id in panels[title]} for title in titles}
        shown = {title: lines for title, lines in shown.items() if lines}
        columns = min(2, len(shown))
        rows = math.ceil(len(shown) / columns)
        figure, every = drawing.canvas(0.9 + 1.4 * rows, rows, columns)
        for axes, (title, lines) in zip(every, shown.items(), strict=False):
            for id, cases in lines.items():
                points = {place: cases[place].interval for place in sorted(cases)}
                drawing.curve(axes, study.names[id], points, **drawing.look(id, study.looks))
            drawing.log_scale(axes.yaxis)
            drawing.log_ticks(axes, [place for cases in lines.values() for place in cases])
            axes.tick_params("x", labelrotation=30)
            axes.set(title=drawing.label(title, 44 // columns), xlabel=x)
        for unused in every[len(shown) :]:
            unused.set_visible(False)
        figure.supylabel("time a call")
        drawing.legend(figure)
        yield page_name, figure, list(shown.values())


def _panels(
    study: StudyReport, place: Callable[[TimedGroup, TimedCase], tuple[str, float]]
) -> dict[str, Lines]:
    panels: dict[str, Lines] = {}
    for cell in study.cells:
        for case in cell.ranked():
            title, x = place(cell, case)
            panels.setdefault(title, {}).setdefault(case.id, {})[x] = case
    return panels


def time_against_size(study: StudyReport) -> Parts:
    if size := study.size:
        panels = _panels(
            study, lambda cell, case: (study.place(cell, case.threads, size), cell.parameters["cell"][size])
        )
        for name, figure, shown in _line_figures(study, f"{study.name}-time", panels, size):
            cases = sorted(
                (c for lines in shown for line in lines.values() for c in line.values()),
                key=lambda c: c.seconds,
            )
            yield Picture(
                name,
                f"Over these values of {size}, a call takes from {cases[0].time} to {cases[-1].time}.",
                figure,
            )


def thread_scaling(study: StudyReport) -> Parts:
    least, most = study.counts[0], study.counts[-1]
    panels = (
        _panels(study, lambda cell, case: (study.place(cell, None), case.threads)) if most > least else {}
    )
    for name, figure, shown in _line_figures(study, f"{study.name}-threads", panels, "threads"):
        whole = [line for lines in shown for line in lines.values() if least in line and most in line]
        gains = sorted(line[least].over(line[most]).value for line in whole)
        caption = "No variant ran at both the fewest and the most threads."
        if gains:
            span = f"{gains[0]:.2g} to {gains[-1]:.2g}×"
            caption = f"From {least} to {most} threads, the variants run at {span} their speed."
        yield Picture(name, caption, figure)


def winner_map(study: StudyReport) -> Parts:
    grid: dict[str, dict[str, list[TimedCase]]] = {}
    for cell, threads, ranked in study.contests if len(study.contests) > 1 else ():
        column = str(cell.parameters["cell"].get(study.across, ""))
        grid.setdefault(study.place(cell, threads, study.across), {})[column] = ranked
    every_column = list(dict.fromkeys(column for row in grid.values() for column in row))
    blocks = product(drawing.pages("", list(grid), MAP_ROWS), drawing.pages("", every_column, MAP_COLUMNS))
    for name, [((_, rows), (_, columns))] in drawing.pages(f"{study.name}-winners", list(blocks), 1):
        figure, [axes] = drawing.canvas(0.5 + 0.42 * len(rows))
        for (y, row), (x, column) in product(enumerate(rows), enumerate(columns)):
            if ranked := grid[row].get(column, []):
                best, colour = ranked[0], drawing.look(ranked[0].id, study.looks)["color"]
                axes.barh(y, 0.96, 0.94, x - 0.48, color=colour, alpha=0.3)
                star = "" if _is_clear(ranked) else "*"
                text = f"{drawing.label(best.name, 44 // len(columns))}{star}\n{best.time}"
                axes.text(x, y, text, ha="center", va="center", fontsize="small")
                drawing.record(axes, best.name, best.interval, row=row, column=column)
        axes.set_yticks(range(len(rows)), [drawing.label(row, 16) for row in rows])
        axes.set_xticks(range(len(columns)), [drawing.label(column, 12) for column in columns])
        axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5), xlabel=study.across or "")
        axes.grid(False)
        yield Picture(name, "The fastest variant in each cell. A star marks a lead within the noise.", figure)


def tables(study: StudyReport) -> Parts:
    rows = [
        [study.place(cell, threads) or cell.name, ranked[0].name, time_of(ranked[0])]
        + ([ranked[1].name, times(ranked[1].over(ranked[0]))] if len(ranked) > 1 else ["none", ""])
        for cell, threads, ranked in study.contests
    ]
    columns = ["cell", "fastest", "time", "runner-up", "its time over the fastest's"]
    yield Table(f"{study.name}-winners", f"The winner for each cell of {study.name}.", columns, rows)
    yield Table(
        f"{study.name}-cases",
        f"Every case. A speed-up is over {study.cells[0].listed()[0].baseline}, or the first variant that "
        "worked.",
        ["cell", "variant", "time", "speed-up", "error", "warning"],
        [
            [
                study.place(cell, threads) or cell.name,
                case.name,
                time_of(case),
                speedup(cell, case),
                Quantity(case.error, "{:.1e}".format),
                "; ".join(case.parameters.get("ineffective", ())),
            ]
            for cell, threads, ranked in study.contests
            for case in ranked
        ],
        folded=True,
    )
    listed = [case for cell in study.cells for case in cell.listed()]
    for name, reason in {c.name: f"{c.status}: {c.reason}" for c in reversed(listed) if not c.ok}.items():
        yield f"{name} has no time in some cell. It is {reason}."
    for name, warnings in {
        c.name: c.parameters["ineffective"] for c in listed if "ineffective" in c.parameters
    }.items():
        yield f"A flag of {name} did nothing: {'; '.join(warnings)}."
    if any(case.parameters.get("inputs_vary") is False for case in listed):
        yield (
            "In some cell, both seeded sets of inputs were equal, so a remembered answer would not have been "
            "noticed. Draw the inputs from the global generators of torch, NumPy or Python."
        )


def parts_of(name: str) -> list[Callable[[Run], Parts]]:
    def for_study(part: Callable[[StudyReport], Parts]) -> Callable[[Run], Parts]:
        return update_wrapper(lambda run: part(StudyReport(name, run)), part)

    own = map(for_study, (speedups, time_against_size, thread_scaling, winner_map, tables))
    return [*own, update_wrapper(partial(cause, name), cause)]
