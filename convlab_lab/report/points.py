"""What a finished figure draws: as a table, and in words for someone who cannot see it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from convlab_lab import store


def _one_line(text: object) -> str:
    return str(text).replace("\n", " ")


def _read_back(figure: Figure) -> Iterator[tuple[Axes, dict[str, Any]]]:
    """For a figure that was drawn with Matplotlib alone, the points of its lines."""
    for axes in figure.axes:
        named = {container[0]: container.get_label() for container in axes.containers}
        for line in axes.lines:
            if line.get_transform() == axes.transData:
                name = _one_line(named.get(line, line.get_label()))
                for x, y in np.asarray(line.get_xydata()):
                    yield axes, {"series": "" if name.startswith("_") else name, "x": x, "y": y}


def _points(figure: Figure) -> list[tuple[Axes, dict[str, Any]]]:
    return list(getattr(figure, "points", None) or _read_back(figure))


def points_csv(figure: Figure) -> str:
    rows = [
        {"panel": _one_line(axes.get_title() or axes.get_title("left"))} | point
        for axes, point in _points(figure)
    ]
    return store.to_csv(pd.DataFrame(rows, columns=None if rows else ["panel", "series", "value"]))


def description(figure: Figure) -> str:
    if alt := getattr(figure, "alt", ""):
        return str(alt)
    labels = [figure.get_supylabel(), *(axes.get_ylabel() for axes in figure.axes)]
    labels += [axes.get_xlabel() for axes in figure.axes]
    axes_text = " against ".join(dict.fromkeys(filter(None, labels)))
    series = "; ".join(dict.fromkeys(filter(None, (point["series"] for _, point in _points(figure)))))
    return _one_line(
        f"Chart of {axes_text or 'the measurements'}" + (f", with the series {series}." if series else ".")
    )
