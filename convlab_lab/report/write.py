"""Writes what is derived from a run's record."""

from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from convlab_lab import store
from convlab_lab.analysis.numbers import numbers
from convlab_lab.analysis.run import Run
from convlab_lab.analysis.summary import summarise, verdicts
from convlab_lab.files import to_json, write_text
from convlab_lab.report import formats, written
from convlab_lab.report.collecting import seldom_collecting
from convlab_lab.report.compose import compose
from convlab_lab.report.document import Section
from convlab_lab.report.settings import SETTINGS_FILE, Settings


def write_summaries(run: Run, folder: Path, settings: Settings) -> None:
    found = numbers(run)
    write_text(folder / "numbers.json", to_json(found))
    write_text(folder / "numbers.tex", formats.latex_numbers(found))
    write_text(folder / SETTINGS_FILE, to_json(settings.model_dump()))
    write_text(folder / "summary.csv", store.to_csv(summarise(run)))
    write_text(folder / "verdicts.csv", store.to_csv(verdicts(run)))


def write_pages(run: Run, folder: Path, plotted: Mapping[str, Section]) -> str:
    """Writes the tables and the report in each format. Returns the summary for a terminal."""
    document = compose(run, plotted)
    tables, summary = formats.table_files(document), formats.terminal(document)
    for name, text in tables.items():
        written.write(folder / "tables" / name, text)
    written.remove_others(folder / "tables", {Path(name).stem for name in tables})
    write_text(folder / "summary.txt", summary)
    write_text(folder / "report.md", formats.markdown(document))
    write_text(folder / "report.html", formats.page(document, folder))
    figures = [picture.name for section in plotted.values() for picture in section.pictures]
    figures += [figure for name in plotted for figure in run.experiments[name].figures]
    written.remove_others(folder / "figures", figures)
    return summary


@seldom_collecting()
def write_report(run: Run, folder: Path, settings: Settings | None = None) -> str:
    """All that the workflow's last rules write, in one go. By default, figures look as they last did."""
    from convlab_lab.report.plots import plot  # here, because the other callers need no Matplotlib

    with FileLock(folder / ".report.lock"):
        settings = settings or Settings.stored_in(folder)
        write_summaries(run, folder, settings)
        present = [e for name, e in run.experiments.items() if e.parts and run.has(name)]
        plotted = {e.name: plot(run, e, folder / "figures", settings=settings) for e in present}
        return write_pages(run, folder, plotted)
