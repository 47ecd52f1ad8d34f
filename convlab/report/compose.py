"""A run and its experiments' figures and tables to a Document."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from convlab import units
from convlab.analysis import trust
from convlab.analysis.claims import Answer
from convlab.analysis.experiment import Experiment
from convlab.analysis.run import NotMeasured, Run
from convlab.analysis.summary import verdicts
from convlab.report import method
from convlab.report.document import Document, Section, Table

CLAIM_COLUMNS = ["claim", "verdict", "reported", "measured", "test"]


def _answer(run: Run, experiment: Experiment) -> Answer:
    assert experiment.answer
    try:
        answer = experiment.answer(run)
    except NotMeasured as reason:
        return Answer(f"Not measured: {reason}.")
    if run.is_outdated(experiment.name):
        answer.headline += " (These samples are outdated.)"
    return answer


def _warnings(run: Run) -> list[str]:
    found = trust.warnings(run)
    statuses = Counter(case.status for group in run.all_groups.values() for case in group.listed())
    if broken := [f"{statuses[status]} {status}" for status in ("failed", "wrong") if statuses[status]]:
        found.append(
            f"Cases that are not ranked: {' and '.join(broken)}. summary.csv and the report's last section "
            "say why."
        )
    return found


def compose(run: Run, plotted: Mapping[str, Section]) -> Document:
    judged, sections, summary = verdicts(run), [], []
    for name, experiment in run.experiments.items():
        section = plotted.get(name) or Section(name, experiment.title)
        if run.is_outdated(name):
            tables = [
                replace(table, caption=f"Outdated samples. {table.caption}") for table in section.tables
            ]
            section = replace(section, tables=tables)
        if experiment.answer:
            claims = judged[judged.experiment == name]
            caption = "What was claimed, and what this machine measured."
            table = Table(f"{name}-claims", caption, CLAIM_COLUMNS, claims[CLAIM_COLUMNS].to_numpy().tolist())
            tables = [table, *section.tables] if table.rows else section.tables
            sections.append(replace(section, answer=_answer(run, experiment), tables=tables))
            summary.append((name, list(zip(claims.claim, claims.verdict, strict=True))))
        elif name in plotted:
            sections.append(section)
    sections.sort(key=lambda section: not section.answer)
    sections.append(Section("method", method.TITLE))
    sections[-1].fill(run, method.PARTS, lambda picture: None)

    host, threads = run.host, max(job["threads"] for job in run.jobs.values())
    finished = max(job["finished"] for job in run.jobs.values())[:10]
    subtitle = (
        f"{host['cpu']}, {units.plural(threads, 'thread')}, torch {host['versions']['torch']}, {finished}"
    )
    printed = [table for experiment in run.experiments.values() for table in experiment.printed]
    return Document(f"convlab: run {run.config['run']}", subtitle, summary, _warnings(run), sections, printed)
