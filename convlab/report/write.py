"""Writes what is derived from a run's record."""

from collections.abc import Collection, Mapping
from pathlib import Path

from filelock import FileLock

from convlab import store
from convlab.analysis.run import Run
from convlab.analysis.summary import summarise, verdicts
from convlab.files import write_text
from convlab.report import formats
from convlab.report.compose import compose
from convlab.report.document import Section


def write_summaries(run: Run, folder: Path) -> None:
    write_text(folder / "summary.csv", store.to_csv(summarise(run)))
    write_text(folder / "verdicts.csv", store.to_csv(verdicts(run)))


def _keep_only(names: Collection[str], folder: Path) -> None:
    for path in folder.glob("[!.]*.*"):
        if path.stem not in names:
            path.unlink()


def write_pages(run: Run, folder: Path, plotted: Mapping[str, Section]) -> str:
    """Writes the LaTeX tables and the report in each format. Returns the summary for a terminal."""
    document = compose(run, plotted)
    tables, summary = formats.latex_tables(document), formats.terminal(document)
    for name, text in tables.items():
        write_text(folder / "tables" / f"{name}.tex", text)
    write_text(folder / "summary.txt", summary)
    write_text(folder / "report.md", formats.markdown(document))
    write_text(folder / "report.html", formats.page(document, folder / "figures"))
    figures = [picture.name for section in plotted.values() for picture in section.pictures]
    figures += [figure for name in plotted for figure in run.experiments[name].figures]
    _keep_only(figures, folder / "figures")
    _keep_only(tables, folder / "tables")
    return summary


def write_report(run: Run, folder: Path) -> str:
    """All that the workflow's last rules write, in one go."""
    from convlab.report.plots import plot  # here, because the other callers need no Matplotlib

    with FileLock(folder / ".report.lock"):
        write_summaries(run, folder)
        present = [e for name, e in run.experiments.items() if e.parts and run.has(name)]
        return write_pages(run, folder, {e.name: plot(run, e, folder / "figures") for e in present})
