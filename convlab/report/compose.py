"""A run to a Document."""

from collections import Counter
from collections.abc import Callable
from importlib import import_module

import pandas as pd

from convlab import units
from convlab.analysis import trust
from convlab.analysis.claims import Answer
from convlab.analysis.run import NotMeasured, Run
from convlab.experiments import ON_REQUEST, PUZZLES
from convlab.report.document import Document, Picture, Section, Table

FIGURES = {name: f"convlab.experiments.{name}.figures" for name in PUZZLES + ON_REQUEST}


def verdicts(run: Run) -> pd.DataFrame:
    rows = []
    for puzzle in PUZZLES:
        for claim in import_module(f"convlab.experiments.{puzzle}.claims").CLAIMS:
            verdict, measured = claim.on(run)
            rows.append((claim.name, verdict, claim.reported, measured, claim.test, puzzle))
    return pd.DataFrame(rows, columns=["claim", "verdict", "reported", "measured", "test", "experiment"])


def _fill(section: Section, run: Run, draw: Callable[[Picture], None]) -> Section:
    for part in import_module(FIGURES.get(section.name, "convlab.report.method")).PARTS:
        try:
            for item in part(run):
                if isinstance(item, Picture):
                    draw(item)
                    section.pictures.append(item)
                elif isinstance(item, Table):
                    section.tables += [item] if item.rows else []
                else:
                    section.paragraphs.append(item)
        except NotMeasured as reason:
            section.paragraphs.append(
                f"{part.__name__.replace('_', ' ').capitalize()}: not measured: {reason}."
            )
    return section


def compose(run: Run, judged: pd.DataFrame, draw: Callable[[Picture], None]) -> Document:
    """`draw` gets each picture as it is made, so that a large run's figures are never all in memory."""
    sections, summary = [], []
    for puzzle in PUZZLES:
        analysis = import_module(f"convlab.experiments.{puzzle}.claims")
        claims = judged[judged.experiment == puzzle]
        try:
            answer = analysis.answer(run)
        except NotMeasured as reason:
            answer = Answer(f"Not measured: {reason}.")
        columns = ["claim", "verdict", "reported", "measured", "test"]
        table = Table(
            f"{puzzle}-claims",
            "What was claimed, and what this machine measured.",
            columns,
            claims[columns].to_numpy().tolist(),
        )
        section = Section(puzzle, analysis.TITLE, answer, tables=[table])
        sections.append(_fill(section, run, draw) if run.has(puzzle) else section)
        summary.append((puzzle, list(zip(claims.claim, claims.verdict, strict=True))))
    for name in (*filter(run.has, ON_REQUEST), "method"):
        title = import_module(FIGURES.get(name, "convlab.report.method")).TITLE
        sections.append(_fill(Section(name, title), run, draw))

    warnings = trust.warnings(run)
    broken = Counter(
        c.status for g in run.all_groups.values() for c in g.listed() if c.status in ("failed", "wrong")
    )
    if broken:
        counts = " and ".join(f"{count} {status}" for status, count in broken.items())
        warnings.append(
            f"Cases that are not ranked: {counts}. summary.csv and the report's last section say why."
        )
    host, threads = run.host, max(job["threads"] for job in run.jobs.values())
    finished = max(job["finished"] for job in run.jobs.values())[:10]
    subtitle = (
        f"{host['cpu']}, {units.plural(threads, 'thread')}, torch {host['versions']['torch']}, {finished}"
    )
    return Document(f"convlab: run {run.config['run']}", subtitle, summary, warnings, sections)
