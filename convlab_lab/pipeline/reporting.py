"""What the rules that summarise, plot and report run. They read the record alone."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from convlab_base.errors import UserError
from convlab_lab import store
from convlab_lab.config.types import suggestion
from convlab_lab.experiments import open_run
from convlab_lab.files import read_json, remove_leftovers, to_json, write_text
from convlab_lab.machine.lock import machine_lock
from convlab_lab.pipeline.measuring import discard_outputs, publish
from convlab_lab.pipeline.plan import Job
from convlab_lab.pipeline.script import Usage
from convlab_lab.report.document import Section
from convlab_lab.report.settings import Settings


@dataclass(frozen=True)
class Update:
    """What bringing a run up to date does to its record."""

    config: dict[str, Any]
    measured: list[Job]
    planned: dict[str, str]  # the fingerprint that each job should now have


def _apply(update: Update, folder: Path) -> None:
    for job in update.measured:
        publish(folder, update.config, job)
    stored = store.stored_jobs(folder)
    dropped = [job for job in stored if job not in update.planned]
    store.retire(folder, dropped)
    for name in dropped:
        discard_outputs(folder, name)
    fingerprints = {job: info["fingerprint"] for job, info in stored.items() if job in update.planned}
    store.mark_outdated(folder, {job: old for job, old in fingerprints.items() if old != update.planned[job]})


def summarise(folder: Path, update: Update | None, settings: Settings) -> None:
    from convlab_lab.report.write import write_summaries  # here and below, so that planning stays quick

    if update:
        _apply(update, folder)
    with machine_lock(timing=False):
        write_summaries(open_run(folder), folder, settings)


def plot(folder: Path, experiment: str, section: Path) -> None:
    from convlab_lab.report import plots

    with machine_lock(timing=False):
        run, settings = open_run(folder), Settings.stored_in(folder)
        plotted = plots.plot(run, run.experiments[experiment], folder / "figures", settings=settings)
        write_text(section, to_json(plotted.as_json()))


def _sections(paths: Iterable[str]) -> dict[str, Section]:
    return {section.name: section for section in (Section.from_json(read_json(Path(p))) for p in paths)}


def report(folder: Path, sections: Iterable[str]) -> None:
    from convlab_lab.report.write import write_pages

    remove_leftovers(folder)
    with machine_lock(timing=False):
        write_pages(open_run(folder), folder, _sections(sections))


def write_product(path: Path, sections: Iterable[str]) -> None:
    """One figure or table that no rule names, as its name depends on the run."""
    from convlab_lab.report import formats, plots
    from convlab_lab.report.compose import compose

    run, plotted = open_run(path.parents[1]), _sections(sections)
    owners = {picture.name: name for name, section in plotted.items() for picture in section.pictures}
    is_table = path.parent.name == "tables"
    tables = formats.table_files(compose(run, plotted)) if is_table else {}
    names = [Path(name).stem for name in tables] if is_table else list(owners)
    if path.stem not in names:
        raise UserError(f"{path}: this run has none of that name. {suggestion(path.stem, names)}")
    if path.suffix not in ((".tex", ".csv") if is_table else (".pdf", ".svg", ".png", ".csv")):
        raise UserError(
            f"{path}: a figure is a .pdf, .svg, .png or .csv file, and a table a .tex or .csv file."
        )
    if is_table:
        write_text(path, tables[path.name])
    else:
        with machine_lock(timing=False):
            experiment, settings = run.experiments[owners[path.stem]], Settings.stored_in(path.parents[1])
            plots.plot(run, experiment, path.parent, [path.name], settings)


def recorded_usage(folder: Path) -> dict[tuple[str, str], Usage]:
    """What each job used when it last ran, by its rule and name."""
    notes = sorted((folder / "logs").rglob("*.usage"), key=lambda path: path.stat().st_mtime)
    return {(usage.rule, usage.job): usage for usage in (Usage(**read_json(path)) for path in notes)}


def write_usage(folder: Path) -> None:
    import pandas as pd

    table = pd.DataFrame(map(vars, recorded_usage(folder).values()), columns=[f.name for f in fields(Usage)])
    write_text(folder / "jobs.csv", store.to_csv(table))
