"""Draws one experiment's figures."""

from collections.abc import Collection
from pathlib import Path

from convlab.analysis.experiment import Experiment
from convlab.analysis.run import Run
from convlab.report import drawing
from convlab.report.document import Picture, Section


def plot(run: Run, experiment: Experiment, folder: Path, only: Collection[str] | None = None) -> Section:
    """Saves the figures in `folder`, or `only` the files so named, and returns all that the report shows."""
    section = Section(experiment.name, experiment.title)

    def save(picture: Picture) -> None:
        assert picture.figure
        if run.is_outdated(experiment.name):
            picture.figure.suptitle("Outdated samples", color=drawing.RED)
        suffixes = [s for s in drawing.UNDATED if only is None or f"{picture.name}.{s}" in only]
        if suffixes:
            drawing.save(picture.figure, folder / picture.name, suffixes)

    with drawing.figure_style():
        section.fill(run, experiment.load_parts(), save)
        # A paper may name these, so one that could not be drawn says so in its place.
        for name in set(experiment.figures) - {picture.name for picture in section.pictures}:
            save(Picture(name, "", drawing.notice(f"{name}: not measured. The report gives the reason.")))
    return section
