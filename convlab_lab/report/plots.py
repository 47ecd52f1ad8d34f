"""Draws one experiment's figures, each as the `figures` section of the config says."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from convlab_base.errors import UserError
from convlab_lab.analysis.experiment import Experiment
from convlab_lab.analysis.run import Run
from convlab_lab.config.types import suggestion
from convlab_lab.report import drawing, written
from convlab_lab.report.document import Parts, Picture, Section
from convlab_lab.report.points import description, points_csv
from convlab_lab.report.settings import Drawn, Settings


def _settings_for(name: str, offered: list[str], settings: Settings) -> Drawn:
    """A list of series that is meant for all figures leaves alone those that have none of them."""
    owner = settings.owner(name)
    drawn = settings.each[owner] if owner else settings.every
    known = {series.casefold() for series in offered}
    unknown = [series for series in drawn.series if series.casefold() not in known]
    if unknown and owner == name and drawn.series != settings.every.series:
        raise UserError(
            f'figures.each.{name}.series: this figure has no series "{unknown[0]}". '
            + suggestion(unknown[0], list(dict.fromkeys(offered)))
        )
    return drawn.model_copy(update={"series": ()}) if len(unknown) == len(drawn.series) else drawn


def _save(picture: Picture, run: Run, experiment: str, folder: Path, only: Collection[str] | None) -> Picture:
    figure = picture.figure
    assert figure
    for axes in figure.axes:
        axes.set(xlabel=drawing.renamed(axes.get_xlabel()), ylabel=drawing.renamed(axes.get_ylabel()))
    if shared := figure.get_supylabel():
        figure.supylabel(drawing.renamed(shared))
    if run.is_outdated(experiment):
        figure.suptitle(
            f"Outdated samples\n{figure.get_suptitle()}".strip(), color=drawing.RED, size="medium"
        )
    saved = replace(picture, figure=None, alt=picture.alt or description(figure), width=figure.get_figwidth())
    if only is None or f"{picture.name}.csv" in only:
        written.write(folder / f"{picture.name}.csv", points_csv(figure))
    if suffixes := [s for s in drawing.UNDATED if only is None or f"{picture.name}.{s}" in only]:
        drawing.save(figure, folder / picture.name, suffixes)
    return saved


def plot(
    run: Run,
    experiment: Experiment,
    folder: Path,
    only: Collection[str] | None = None,
    settings: Settings | None = None,
) -> Section:
    """Saves the figures in `folder`, or `only` the files so named, and returns all that the report shows."""
    section, settings = Section(experiment.name, experiment.title), settings or Settings()
    common = settings.every.model_copy(update={"series": ()})

    def save(picture: Picture, part: Callable[[Run], Parts]) -> Picture:
        """A figure's name is known only once it is drawn, so one with its own settings is drawn again."""
        drawn = _settings_for(picture.name, pen.offered, settings)
        pen.offered.clear()
        if drawn == common:
            return _save(picture, run, experiment.name, folder, only)
        with drawing.figure_style(drawn):
            picture = next(p for p in part(run) if isinstance(p, Picture) and p.name == picture.name)
            if drawn.series:
                picture.caption += " The config leaves some series out of the figure."
            return _save(picture, run, experiment.name, folder, only)

    with drawing.figure_style(common) as pen:
        section.fill(run, experiment.load_parts(), save)
        # A paper may name these, so one that could not be drawn says so in its place.
        for name in set(experiment.figures) - {picture.name for picture in section.pictures}:
            notice = drawing.notice(f"{name}: not measured. The report gives the reason.")
            _save(Picture(name, "", notice), run, experiment.name, folder, only)
    return section
