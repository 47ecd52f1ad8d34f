"""What `convlab compare` prints and draws."""

import math
from pathlib import Path

import pandas as pd

from convlab_lab import store
from convlab_lab.analysis.compare import Change, Changes
from convlab_lab.looks import BLUE, RED, Look
from convlab_lab.report import charts, drawing, written
from convlab_lab.report.document import Table
from convlab_lab.report.formats import plain_table
from convlab_lab.report.frames import Measure

MOST_SHOWN = 30
RATIO = Measure("time", "ratio", "later time / earlier time")
LOOKS = {"slower": Look(RED), "faster": Look(BLUE)}


def _name(change: Change) -> str:
    _, group, variant, threads = change.key
    return f"{group}: {variant}" + (f" ({threads} threads)" if threads > 1 else "")


def _verdict(change: Change) -> str:
    return "slower" if change.ratio.above_one else "faster" if change.ratio.differs else "no clear change"


def _chart(changes: Changes) -> charts.Chart:
    by_size = sorted(changes.timed, key=lambda c: (not c.ratio.differs, -abs(math.log(c.ratio.value))))
    shown = sorted(by_size[:MOST_SHOWN], key=lambda change: -change.ratio.value)
    title = f"largest {len(shown)} of {len(changes.timed)} changes"
    rows = [
        {"panel": title, "series": _name(c), "variant_id": str(c.key), **RATIO.of(c.ratio)} for c in shown
    ]
    return charts.dots(rows, RATIO, {str(c.key): LOOKS.get(_verdict(c), Look()) for c in shown})


def write_comparison(changes: Changes, folder: Path) -> None:
    """Writes the table of every case, and the figure."""
    rows: list[tuple[object, ...]] = [
        (
            *c.key,
            c.before.seconds,
            c.after.seconds,
            c.ratio.value,
            c.ratio.low,
            c.ratio.high,
            _verdict(c),
        )
        for c in changes.timed
    ]
    rows += [(*key, *[math.nan] * 5, note) for key, note in changes.untimed]
    columns = [*store.KEY, "first_s", "second_s", "ratio", "ratio_low", "ratio_high", "change"]
    written.write_output(folder / "comparison.csv", store.to_csv(pd.DataFrame(rows, columns=columns)))
    if changes.timed:
        charts.write_output(_chart(changes), folder / "comparison")
    else:  # an earlier comparison's figure would pass for this one's
        for suffix in drawing.UNDATED:
            written.remove(folder / f"comparison.{suffix}")


def stored_runs_text(changes: Changes) -> str:
    assert changes.drift
    clear = [change for change in changes.timed if change.ratio.differs]
    settings = [
        [key, *("—" if value is None else str(value)[:60] for value in values)]
        for key, *values in changes.settings
    ]
    caption = (
        f"{len(clear)} of {len(changes.timed)} cases that both runs timed have clearly changed. The runs "
        "were timed at different moments, so each confidence interval is widened by at least "
        f"{changes.drift - 1:.0%} to allow for drift in the machine's speed."
    )
    tables = [
        Table(
            "",
            f"Differences in machine, versions and config: {len(settings)}.",
            ["setting", "first", "second"],
            settings,
        ),
        Table(
            "",
            caption,
            ["experiment", "case", "first", "second", "ratio", ""],
            [[c.key[0], _name(c), c.before.time, c.after.time, str(c.ratio), _verdict(c)] for c in clear],
        ),
        Table(
            "",
            f"Cases that could not be compared: {len(changes.untimed)}.",
            [*store.KEY, ""],
            [[*map(str, key), note] for key, note in changes.untimed],
        ),
    ]
    parts = []
    for table in tables:
        parts.append(table.caption)
        if table.rows:
            limit = len(table.rows) if table is tables[0] else MOST_SHOWN
            more = f"\n… and {len(table.rows) - limit} more" if len(table.rows) > limit else ""
            parts.append(plain_table(Table("", "", table.columns, table.rows[:limit])) + more)
    if changes.outdated:
        parts.append(f"Warning: these jobs' samples are outdated: {', '.join(changes.outdated)}.")
    return "\n\n".join(parts)
