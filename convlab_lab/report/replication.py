"""What `convlab compare` leads with: the runs' verdicts side by side, and their headline ratios."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

import pandas as pd

from convlab_lab import store, units
from convlab_lab.analysis import trust
from convlab_lab.analysis.claims import Verdict
from convlab_lab.analysis.replication import ClaimAcrossRuns, Headline, claims_across, headlines_across
from convlab_lab.analysis.run import Run
from convlab_lab.report import drawing, written
from convlab_lab.report.document import NOT_MEASURED, Table
from convlab_lab.report.formats import TERMINAL_WIDTH, plain_table
from convlab_lab.report.points import points_csv

COLOURS = (drawing.BLUE, drawing.ORANGE, drawing.GREEN, drawing.PURPLE, drawing.BROWN, drawing.SKY)


def _machine(run: Run) -> str:
    about = [run.host["cpu"], units.plural(run.threads, "thread"), f"torch {run.host['versions']['torch']}"]
    return ", ".join([*about, run.date]) + " (some samples are outdated)" * bool(run.outdated)


def _cell(verdict: Verdict) -> str:
    return verdict.word + " (noisy)" * bool(trust.noise_behind(verdict.cases))


def _flip(row: ClaimAcrossRuns) -> str:
    lines = [f"{row.claim.name} flips. The post says: {row.claim.reported}"]
    lines += [
        f"  {name}: {verdict.word}. {measured} {trust.noise_behind(verdict.cases)}"
        for name, (verdict, measured) in row.judgements.items()
    ]
    return "\n".join(textwrap.fill(line, TERMINAL_WIDTH, subsequent_indent="    ") for line in lines)


def _verdicts(rows: Sequence[ClaimAcrossRuns], names: list[str], folder: Path) -> list[str]:
    columns = ["claim", *names, "flips"]
    cells = [
        [row.claim.name, *(_cell(verdict) for verdict, _ in row.judgements.values()), "yes" * row.flips]
        for row in rows
    ]
    written.write_output(
        folder / "verdicts.csv", store.to_csv(pd.DataFrame(cells, columns=columns, dtype=object))
    )
    flips = [row for row in rows if row.flips]
    count = f"Verdicts that flip between reproduced and not reproduced: {len(flips)} of {len(rows)}."
    return [count, plain_table(Table("", "", columns, cells)), *map(_flip, flips)]


def _draw(headlines: Sequence[Headline], names: list[str], stem: Path) -> None:
    rows = [headline.name for headline in headlines]
    with drawing.figure_style():
        figure, [axes] = drawing.canvas(0.7 + 0.15 * len(names) + max(0.26, 0.09 * len(names)) * len(rows))
        for index, (name, colour, marker) in enumerate(zip(names, cycle(COLOURS), cycle("osD^v"))):
            points = {row: line.ratios[name] for row, line in enumerate(headlines) if name in line.ratios}
            shift = 0.7 * ((index + 0.5) / len(names) - 0.5)
            drawing.dots(axes, name, rows, points, shift, color=colour, marker=marker)
        axes.axvline(1, color="black", linewidth=0.8)
        drawing.name_rows(axes, rows)
        drawing.log_scale(axes.xaxis, drawing.factor)
        axes.set_xlabel("ratio of times")
        drawing.legend(figure)
        written.write_output(stem.with_suffix(".csv"), points_csv(figure))
        drawing.save_output(figure, stem)


def write_replication(runs: Mapping[str, Run], folder: Path) -> str:
    """Writes the verdicts and the figure, and returns the text for a terminal. Empty without any claims."""
    names, claims, headlines = list(runs), claims_across(runs), headlines_across(runs)
    parts = _verdicts(claims, names, folder) if claims else []
    if headlines:
        _draw(headlines, names, folder / "headlines")
        rows = [[line.name, *(str(line.ratios.get(n, NOT_MEASURED)) for n in names)] for line in headlines]
        parts += [
            plain_table(Table("", "", ["headline", *names], rows)),
            f"Figure: {folder / 'headlines.png'}",
        ]
    described = "\n".join(f"{name}: {_machine(run)}" for name, run in runs.items())
    return "\n\n".join([described, *parts]) if parts else ""
