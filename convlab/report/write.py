"""Writes all that is derived from a run's record."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from filelock import FileLock

from convlab import store
from convlab.analysis.run import Run
from convlab.analysis.summary import summarise
from convlab.files import write_text
from convlab.report import drawing, formats
from convlab.report.compose import compose, verdicts


@contextmanager
def figure_style() -> Iterator[None]:
    with matplotlib.rc_context(drawing.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a box in a label, as the docs say
        yield


@contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    """A fresh folder that takes the old one's place once it is complete."""
    part = folder.with_name(f".{folder.name}.part")
    shutil.rmtree(part, ignore_errors=True)
    part.mkdir()
    try:
        yield part
        shutil.rmtree(folder, ignore_errors=True)
        part.rename(folder)
    finally:
        shutil.rmtree(part, ignore_errors=True)


def write_report(folder: Path) -> str:
    """Returns the summary for a terminal."""
    run = Run(store.load(folder))
    judged = verdicts(run)
    with FileLock(folder / ".report.lock"):
        with _replacing(folder / "figures") as figures, figure_style():
            document = compose(
                run, judged, lambda picture: drawing.save(picture.figure, figures / picture.name)
            )
        with _replacing(folder / "tables") as tables:
            for name, text in formats.latex_tables(document).items():
                (tables / f"{name}.tex").write_text(text, encoding="utf-8")
        summary = formats.terminal(document)
        write_text(folder / "summary.csv", store.to_csv(summarise(run)))
        write_text(folder / "verdicts.csv", store.to_csv(judged))
        write_text(folder / "summary.txt", summary)
        write_text(folder / "report.md", formats.markdown(document))
        write_text(folder / "report.html", formats.page(document, folder / "figures"))
    return summary
