"""A study's figures, drawn from its axes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial, update_wrapper
from itertools import product
from typing import Any

from convlab_lab import units
from convlab_lab.analysis import trust
from convlab_lab.analysis.run import Run, TimedCase, TimedGroup
from convlab_lab.experiments.study import tables
from convlab_lab.experiments.study.cause import cause
from convlab_lab.experiments.study.suite import SELF_NAMED, Suite
from convlab_lab.looks import Looks, distinct_looks
from convlab_lab.report import charts, frames, grids
from convlab_lab.report.document import Parts, Picture, pages
from convlab_lab.report.drawing import ROWS_A_FIGURE
from convlab_lab.report.layouts import layout_parts

PANELS, SERIES, MAP_COLUMNS, MAP_ROWS = 4, 6, 4, 16  # in one figure
Point = tuple[str, float, TimedCase]  # its panel and its place on the x axis


def _looks(suite: Suite) -> Looks:
    return distinct_looks(list(suite.variants))


def _widest_axis(settings: Iterable[Mapping[str, Any]]) -> str | None:
    """Of the axes whose values are all sizes, the one that spans most."""
    values: dict[str, set[Any]] = {}
    for setting in settings:
        for axis, value in setting.items():
            values.setdefault(axis, set()).add(value if type(value) in (int, float) else 0)
    spans = {axis: max(own) / min(own) for axis, own in values.items() if len(own) > 1 and min(own) > 0}
    return max(spans, key=spans.__getitem__, default=None)


def _size_axis(suite: Suite) -> str | None:
    return _widest_axis(group.parameters["cell"] for group in suite.groups)


def means(suite: Suite) -> Parts:
    measure = frames.speedup_over(suite.baseline.name)
    timed = [
        (threads, standing)
        for threads, standings in suite.standings.items()
        for standing in sorted(standings, key=lambda s: (-len(s.speedups), -s.speed))
        if standing.mean and suite.has_summary
    ]
    for name, page in pages(f"{suite.name}-summary", timed, ROWS_A_FIGURE):
        rows = [
            {"panel": units.plural(threads, "thread") * (len(suite.counts) > 1), **frames.named(s.example)}
            | {"series": ", ".join(filter(None, [s.name, suite.coverage(s)])), "groups": len(s.speedups)}
            | measure.of(s.mean)
            for threads, s in page
        ]
        speeds = sorted((standing for _, standing in page), key=lambda standing: standing.speed)
        ends = (
            f"{s.mean} ({', '.join(filter(None, [s.name, suite.coverage(s)]))})"
            for s in (speeds[0], speeds[-1])
        )
        caption = (
            f"The geometric mean of each variant's speed-ups over {suite.baseline.name} in "
            f"{len(suite.groups)} groups goes from {' to '.join(ends)}."
        )
        yield Picture(name, caption, charts.dots(rows, measure, _looks(suite)))


def speedups(suite: Suite) -> Parts:
    panels = [
        (group, threads, cases)
        for group, threads, _ in suite.contests
        for _, cases in pages("", [case for case in group.listed(threads) if case.ok], ROWS_A_FIGURE)
    ]
    tallest = max((len(cases) for _, _, cases in panels), default=1)
    for name, page in pages(f"{suite.name}-speedup", panels, max(1, ROWS_A_FIGURE // (tallest + 2))):
        baselines = " or ".join(dict.fromkeys(cases[0].baseline for _, _, cases in page))
        measure = frames.speedup_over(baselines)
        found = [(suite.place(g, n), case, g.speedup(case)) for g, n, cases in page for case in cases]
        rows = [{"panel": place, **frames.named(case), **measure.of(gain)} for place, case, gain in found]
        found.sort(key=lambda point: point[2].value)
        ends = (
            f"{gain} ({case.name}{f' at {place}' * bool(place)})"
            for place, case, gain in (found[0], found[-1])
        )
        caption = f"The speed-up over {baselines} goes from {' to '.join(ends)}."
        yield Picture(name, caption, charts.dots(rows, measure, _looks(suite)))


def _line_charts(
    suite: Suite,
    name: str,
    points: Sequence[Point],
    x: charts.Scale,
    line: Callable[[TimedCase], str] | None = None,
) -> Iterator[tuple[str, charts.Chart, list[Point]]]:
    """Pages of a few panels, each with a few lines. A line is a variant, unless `line` names another."""
    key = line or (lambda case: case.id)
    lines = list(dict.fromkeys(key(case) for _, _, case in points)) if line else list(suite.variants)
    titles = {title: index // PANELS for index, title in enumerate(dict.fromkeys(p[0] for p in points))}
    chunks = {id: index // SERIES for index, id in enumerate(lines)}
    paged: dict[tuple[int, int], list[Point]] = {}
    for point in points:
        paged.setdefault((chunks[key(point[2])], titles[point[0]]), []).append(point)
    for page_name, [page] in pages(name, sorted(paged), 1):
        rows = [
            frames.timed(case, **{"panel": title, x.column: place})
            | ({"series": line(case), "variant_id": line(case)} if line else {})
            for title, place, case in paged[page]
        ]
        yield page_name, charts.lines(rows, x, distinct_looks(lines)), paged[page]


def _timed(suite: Suite) -> list[tuple[TimedGroup, TimedCase]]:
    return [(group, case) for group in suite.groups for case in group.listed() if case.ok]


def time_against_size(suite: Suite) -> Parts:
    if not (size := _size_axis(suite)):
        return
    points = [
        (suite.place(group, case.threads, size), group.parameters["cell"][size], case)
        for group, case in _timed(suite)
        if size in group.parameters["cell"]
    ]
    x = charts.Scale(f"axis_{size}", size)
    for name, chart, shown in _line_charts(suite, f"{suite.name}-time", points, x):
        cases = sorted((case for _, _, case in shown), key=lambda case: case.seconds)
        caption = f"Over these values of {size}, a call takes from {cases[0].time} to {cases[-1].time}."
        yield Picture(name, caption, chart)


def time_against_knobs(suite: Suite) -> Parts:
    """The numeric knob that spans most is the x axis. Any others tell the lines apart."""
    tuned = [(group, case) for group, case in _timed(suite) if case.parameters.get("knobs")]
    if not (knob := _widest_axis(case.parameters["knobs"] for _, case in tuned)):
        return

    def line(case: TimedCase) -> str:
        others = (f"{name}={value}" for name, value in case.parameters["knobs"].items() if name != knob)
        return ", ".join([case.parameters["series"], *others])

    points = [
        (suite.place(group, case.threads), case.parameters["knobs"][knob], case)
        for group, case in tuned
        if knob in case.parameters["knobs"]
    ]
    x = charts.Scale(f"knob_{knob}", knob)
    for name, chart, shown in _line_charts(suite, f"{suite.name}-knobs", points, x, line):
        best = {title: case for title, _, case in sorted(shown, key=lambda point: -point[2].seconds)}
        fastest = (f"{case.name}{f' at {title}' * bool(title)}" for title, case in sorted(best.items()))
        yield Picture(
            name,
            f"Of the knob values drawn, the shortest time is reached by {units.listing(fastest)}.",
            chart,
        )


def thread_scaling(suite: Suite) -> Parts:
    least, most = suite.counts[0], suite.counts[-1]
    points = [(suite.place(group), case.threads, case) for group, case in _timed(suite) if most > least]
    x = charts.Scale("threads", "threads")
    for name, chart, shown in _line_charts(suite, f"{suite.name}-threads", points, x):
        last = {(title, case.id): case for title, threads, case in shown if threads == most}
        gains = [c.over(last[title, c.id]) for title, n, c in shown if n == least and (title, c.id) in last]
        gains.sort(key=lambda gain: gain.value)
        caption = "No variant ran at both the fewest and the most threads."
        if gains:
            span = f"{gains[0].factor} to {gains[-1].factor}"
            caption = f"On {most} threads the variants are {span} as fast as on {least}."
        yield Picture(name, caption, chart)


def winner_map(suite: Suite) -> Parts:
    across = _size_axis(suite) or next(iter(suite.groups[0].parameters["cell"]), None)
    if across in SELF_NAMED:  # there may be many, and their names fit rows better
        across = None
    grid = {
        (suite.place(group, threads, across), str(group.parameters["cell"].get(across, ""))): ranked
        for group, threads, ranked in suite.contests
    }
    every_row, every_column = (list(dict.fromkeys(at[axis] for at in grid)) for axis in (0, 1))
    blocks = [
        cells
        for (_, rows), (_, columns) in product(
            pages("", every_row, MAP_ROWS), pages("", every_column, MAP_COLUMNS)
        )
        if len(grid) > 1 and (cells := [at for at in product(rows, columns) if at in grid])
    ]
    for name, [cells] in pages(f"{suite.name}-winners", blocks, 1):
        winners = [
            frames.timed(grid[at][0], row=at[0], column=at[1]) | {"clear_lead": trust.leads(grid[at])}
            for at in cells
        ]
        caption = (
            "The fastest variant for each combination of the axes' values. A star marks one where no variant "
            "was clearly fastest."
        )
        yield Picture(name, caption, grids.winners(winners, _looks(suite), across or ""))


def layouts(suite: Suite) -> Parts:
    yield from layout_parts(suite.name, [case for _, case in _timed(suite)])


def parts_of(name: str) -> list[Callable[[Run], Parts]]:
    suite_of = cache(partial(Suite, name))

    def for_suite(part: Callable[[Suite], Parts]) -> Callable[[Run], Parts]:
        return update_wrapper(lambda run: part(suite_of(run)), part)

    own = (
        means,
        speedups,
        time_against_size,
        time_against_knobs,
        tables.environments,
        thread_scaling,
        winner_map,
        layouts,
        tables.summary,
        tables.listings,
    )
    return [*map(for_suite, own), update_wrapper(partial(cause, name), cause)]
