"""What `convlab compare` leads with: the runs' verdicts side by side, and their headline ratios."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from convlab_lab import store, units
from convlab_lab.analysis import trust
from convlab_lab.analysis.claims import Verdict
from convlab_lab.analysis.replication import (
    CONTRADICTED,
    ClaimAcrossRuns,
    Headline,
    agreement,
    claims_across,
    headlines_across,
    results_across,
)
from convlab_lab.analysis.run import Run
from convlab_lab.looks import distinct_looks
from convlab_lab.report import charts, written
from convlab_lab.report.document import NOT_MEASURED, Table
from convlab_lab.report.formats import TERMINAL_WIDTH, plain_table
from convlab_lab.report.frames import Measure, speedup_over
from convlab_lab.report.sheets import to_csv

RATIO = Measure("time", "ratio", "ratio of times")
SPEEDUP = speedup_over("the baseline")
MOST_SHOWN = 30


def _machine(run: Run) -> str:
    about = [run.host["cpu"], units.plural(run.threads, "thread"), f"torch {run.host['versions']['torch']}"]
    return ", ".join([*about, run.date]) + " (some samples are outdated)" * bool(run.outdated)


def _cell(verdict: Verdict) -> str:
    return verdict.word + " (noisy)" * bool(trust.noise_behind(verdict.cases))


def _flip(row: ClaimAcrossRuns) -> str:
    lines = [
        f"{row.claim.name} flips between reproduced and not reproduced. The post says: {row.claim.reported}"
    ]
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
    rows = [
        {"series": name, "row": headline.name, **RATIO.of(ratio)}
        for headline in headlines
        for name, ratio in headline.ratios.items()
    ]
    chart = charts.dots(rows, RATIO, distinct_looks(names))
    written.write_output(stem.with_suffix(".csv"), to_csv(chart.frame))
    charts.write_output(chart, stem)


def _ratios(heading: str, lines: Sequence[Headline], names: list[str]) -> str:
    rows = [
        [
            line.name,
            *(str(line.ratios.get(name, NOT_MEASURED)) for name in names),
            agreement(line, len(names)),
        ]
        for line in lines
    ]
    return plain_table(Table("", "", [heading, *names, "outcome"], rows))


def _results(lines: Sequence[Headline], names: list[str], folder: Path) -> list[str]:
    outcomes = {line.key: agreement(line, len(names)) for line in lines}
    rows = [
        {"key": line.key, "run": name, **SPEEDUP.of(line.ratios.get(name)), "outcome": outcomes[line.key]}
        for line in lines
        for name in names
    ]
    written.write_output(folder / "studies.csv", to_csv(pd.DataFrame(rows)))
    tally = "; ".join(f"{outcome}: {count}" for outcome, count in Counter(outcomes.values()).most_common())
    shown = sorted(lines, key=lambda line: ("/mean/" not in line.key, outcomes[line.key] != CONTRADICTED))
    more = f"\n… and {len(lines) - MOST_SHOWN} more in studies.csv" * (len(lines) > MOST_SHOWN)
    return [
        f"The studies have {units.plural(len(lines), 'speed-up')}, means included ({tally}).",
        _ratios("result", shown[:MOST_SHOWN], names) + more,
    ]


def write_replication(runs: Mapping[str, Run], folder: Path) -> str:
    """Writes the verdicts and the figure, and returns the text for a terminal. Empty with nothing to say."""
    names, claims, headlines = list(runs), claims_across(runs), headlines_across(runs)
    parts = _verdicts(claims, names, folder) if claims else []
    if headlines:
        _draw(headlines, names, folder / "headlines")
        parts += [_ratios("headline", headlines, names), f"Figure: {folder / 'headlines.png'}"]
    if results := results_across(runs):
        parts += _results(results, names, folder)
    described = "\n".join(f"{name}: {_machine(run)}" for name, run in runs.items())
    return "\n\n".join([described, *parts]) if parts else ""
