"""A run and its experiments' figures and tables to a Document."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from convlab_lab import stats, units
from convlab_lab.analysis import trust
from convlab_lab.analysis.checks import checks_of
from convlab_lab.analysis.claims import Answer
from convlab_lab.analysis.experiment import Experiment, Role, named_with
from convlab_lab.analysis.run import NotMeasured, Run
from convlab_lab.analysis.summary import verdicts
from convlab_lab.report import method
from convlab_lab.report.document import Document, JudgedClaim, Link, Section, Table, timed, times

CLAIM_COLUMNS = ["claim", "verdict", "reported", "measured", "test"]


def _answer(run: Run, experiment: Experiment, section: Section) -> Answer:
    """Where the experiment gives none, its first figure says what was measured."""
    shown = [picture.caption for picture in section.pictures] + [table.caption for table in section.tables]
    try:
        answer = experiment.answer(run) if experiment.answer else Answer(shown[0] if shown else "")
    except NotMeasured as reason:
        answer = Answer(f"This run cannot answer the question, because {reason}.")
        if section.pictures and not trust.is_noisy(c for c in run.cases if c.experiment == experiment.name):
            answer.headline += f" {section.pictures[0].caption}"
    if run.is_outdated(experiment.name):
        answer.headline += " (These samples are outdated.)"
    return answer


def _evidence(run: Run, experiment: Experiment) -> tuple[Table, dict[str, Link]]:
    """A row for each comparison behind a verdict, and each claim's link to the one that decided it."""
    rows, links = [], {}
    for claim in experiment.claims:
        verdict, measured = claim.on(run)
        for check in checks_of(measured):
            shown = timed(check.measured) if check.is_time else times(check.measured)
            anchor = ""
            if check.verdict == verdict and claim.name not in links:
                anchor = f"evidence-{claim.name}"
                links[claim.name] = Link(f"{check.what}: {shown}", target=anchor)
            mark = " (single layout)" * trust.has_single_layout(run, check.measured.cases)
            rows.append(
                [Link(claim.name, anchor=anchor), check.what + mark, shown, check.needed, check.verdict.word]
            )
    caption = "The comparisons behind each verdict. “A over B” is A's time divided by B's."
    columns = ["claim", "comparison", "measured", "the claim needs", "verdict"]
    return Table(f"{experiment.name}-evidence", caption, columns, rows, folded=True), links


def _section(run: Run, experiment: Experiment, plotted: Section | None, judged: list[Any]) -> Section:
    section = plotted or Section(experiment.name, experiment.title)
    evidence, links = _evidence(run, experiment)
    named = {
        claim.name: evidence.name if claim.name in links else claim.evidence for claim in experiment.claims
    }
    claims = [
        JudgedClaim(**row, evidence=named[row["claim"]], decided_by=links.get(row["claim"]))
        for row in judged
        if row["claim"] in named
    ]
    rows = [[c.claim, c.verdict + " (noisy)" * bool(c.noise), c.reported, c.measured, c.test] for c in claims]
    listed = Table(f"{experiment.name}-claims", "The claims above, as a table.", CLAIM_COLUMNS, rows, True)
    tables = [table for table in (evidence, *section.tables, listed) if table.rows]
    if run.is_outdated(experiment.name):
        tables = [replace(table, caption=f"Outdated samples. {table.caption}") for table in tables]
    answer = _answer(run, experiment, section)
    return replace(section, answer=answer, tables=tables, post=experiment.post, claims=claims)


def _about(run: Run, puzzles: list[str]) -> str:
    host = run.host
    where = (
        f"The run was made on {run.date}, on {host['cpu']}, with up to {units.plural(run.threads, 'thread')} "
        f"and torch {host['versions']['torch']}. Brackets hold {stats.CONFIDENCE:.0%} confidence intervals."
    )
    if not puzzles:
        return f"convlab timed the code below. {where}"
    return (
        "People on the PyTorch forum reported CPU code that was slower than it should be. convlab rebuilt "
        f"{units.plural(len(puzzles), 'such puzzle')}, looked for the cause and timed a fix. {where}"
    )


def _trust(run: Run, sections: list[Section], is_disturbed: bool) -> str:
    statuses = Counter(case.status for group in run.all_groups.values() for case in group.listed())
    text = (
        "Read this run with care: see the warnings below."
        if is_disturbed
        else "No notable load from other programs and no throttling were seen during the run."
    )
    timed_cases = [case for group in run.all_groups.values() for case in group.ranked()]
    unchecked = sum(not trust.is_checked(case) for case in timed_cases)
    if unchecked:
        text += f" The output of {units.plural(unchecked, 'timed case')} was not checked."
    text += f" {units.plural(len(timed_cases) - unchecked, 'timed case')} gave the right result"
    text += f", and {statuses['skipped']:,} more had to be skipped." if statuses["skipped"] else "."
    claims = [claim for section in sections for claim in section.claims]
    if noisy := sum(bool(claim.noise) for claim in claims):
        text += f" The timings were noisy for {noisy} of the {len(claims)} verdicts, and those are marked."
    return text


def _broken(run: Run) -> list[trust.Caution]:
    statuses = Counter(case.status for group in run.all_groups.values() for case in group.listed())
    outcomes = {"failed": "failed", "wrong": "gave a wrong result"}
    counts = [f"{units.plural(statuses[s], 'case')} {text}" for s, text in outcomes.items() if statuses[s]]
    text = f"{' and '.join(counts)}. Such a case gets no time. The report's last table has the reasons."
    return [trust.Caution(text, [], "untimed")] if counts else []


def compose(run: Run, plotted: Mapping[str, Section]) -> Document:
    judged = verdicts(run).to_dict("records")
    measured = [e for name, e in run.experiments.items() if name in plotted or (e.answer and run.has(name))]
    sections = [_section(run, experiment, plotted.get(experiment.name), judged) for experiment in measured]
    sections.sort(key=lambda section: not section.claims)
    sections.append(Section("method", method.TITLE))
    sections[-1].fill(run, method.PARTS)

    every = named_with(Role.PUZZLE, run.experiments)
    puzzles, absent = list(filter(run.has, every)), [name for name in every if not run.has(name)]
    spoilers = trust.warnings(run)
    return Document(
        f"{'Why is this slow under PyTorch?' if puzzles else 'Timings'} (convlab run “{run.config['run']}”)",
        _about(run, puzzles),
        _trust(run, sections, bool(spoilers)),
        spoilers + _broken(run),
        sections,
        f"Not measured in this run: {units.listing(absent)}." if puzzles and absent else "",
        [table for experiment in run.experiments.values() for table in experiment.printed],
    )
