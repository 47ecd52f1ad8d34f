"""Draws one experiment's figures, each as the `figures` section of the config says."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from convlab_base.errors import UserError
from convlab_lab.analysis.experiment import Experiment
from convlab_lab.analysis.run import Run
from convlab_lab.config.types import suggestion
from convlab_lab.looks import RED
from convlab_lab.report import drawing, frames, written
from convlab_lab.report.charts import Chart
from convlab_lab.report.collecting import seldom_collecting
from convlab_lab.report.document import Picture, Section
from convlab_lab.report.settings import Drawn, Settings
from convlab_lab.report.sheets import to_csv

GRID_AXES = (("row", "row_id"), ("column", "column_id"))


def _names(chart: Chart) -> list["pd.Series[object]"]:
    """The names that `figures.series` can choose the rows by. A grid has those of each of its two axes."""
    if chart.is_grid:
        return [frames.names_in(chart.frame, columns, in_parts=True) for columns in GRID_AXES]
    return [frames.names_in(chart.frame, frames.SERIES)]


def _settings_for(name: str, chart: Chart, settings: Settings) -> Drawn:
    """A list of series that is meant for all figures leaves alone those that have none of them."""
    owner = settings.owner(name)
    drawn = settings.each[owner] if owner else settings.every
    if not drawn.series:
        return drawn
    offered = list(dict.fromkeys(name for axis in _names(chart) for names in axis for name in names))
    known = {series.casefold() for series in offered}
    unknown = [series for series in drawn.series if series.casefold() not in known]
    if unknown and owner == name and drawn.series != settings.every.series:
        raise UserError(
            f'figures.each.{name}.series: this figure has no series "{unknown[0]}". '
            + suggestion(unknown[0], offered)
        )
    return drawn.model_copy(update={"series": ()}) if len(unknown) == len(drawn.series) else drawn


def _chosen(chart: Chart, series: Collection[str]) -> pd.DataFrame:
    """In a grid, naming only rows keeps every column, and the other way round."""
    frame = chart.frame
    for names in _names(chart) if series else ():
        if (is_named := frames.having(names, series)[frame.index]).any():
            frame = frame[is_named]
    return frame


def _label(figure: Figure, drawn: Drawn, is_outdated: bool) -> None:
    for axes in figure.axes:
        for label in (axes.xaxis.label, axes.yaxis.label):
            label.set_text(drawing.wrapped(frames.renamed(label.get_text(), drawn.labels), 34))
    if shared := figure.get_supylabel():
        figure.supylabel(frames.renamed(shared, drawn.labels))
    if is_outdated:
        title = f"Outdated samples\n{figure.get_suptitle()}".strip()
        figure.suptitle(title, color=RED, size="medium")


def _placeholder(name: str) -> Picture:
    text = f"{name}: not measured. The report gives the reason."
    frame = pd.DataFrame(columns=["series", *frames.TIME.columns])
    return Picture(name, "", Chart(frame, lambda _: drawing.notice(text), text))


@seldom_collecting()
def plot(
    run: Run,
    experiment: Experiment,
    folder: Path,
    only: Collection[str] | None = None,
    settings: Settings | None = None,
) -> Section:
    """Saves the figures in `folder`, or `only` the files so named, and returns all that the report shows."""

    def save(picture: Picture) -> Picture:
        chart, name = picture.chart, picture.name
        assert chart
        drawn = _settings_for(name, chart, settings or Settings())
        frame = frames.relabelled(_chosen(chart, drawn.series or chart.usual), drawn.labels)
        if only is None or f"{name}.csv" in only:
            written.write(folder / f"{name}.csv", to_csv(frame.drop(columns=frames.KEY)))
        if suffixes := [suffix for suffix in drawing.UNDATED if only is None or f"{name}.{suffix}" in only]:
            with drawing.figure_style(drawn):
                figure = chart.draw(frame)
                _label(figure, drawn, run.is_outdated(experiment.name))
                drawing.save(figure, folder / name, suffixes)
        caption = picture.caption + " This figure shows only the series that the config selects." * bool(
            drawn.series
        )
        return replace(picture, caption=caption, chart=None, alt=chart.alt, width=drawn.width)

    section = Section(experiment.name, experiment.title)
    section.fill(run, experiment.load_parts(), save)
    # A paper may name these, so one that could not be drawn says so in its place.
    for name in set(experiment.figures) - {picture.name for picture in section.pictures}:
        save(_placeholder(name))
    return section
