"""Tables and figures' data as CSV, for a spreadsheet or a program."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from convlab_lab.report.document import Quantity, Table

_FLAGS = re.compile(r"-[\w\s,.=+/-]*")  # as a formula, these could call nothing


def _as_text(cell: Any) -> Any:
    """A spreadsheet reads what starts with one of these signs as a formula."""
    if not (isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))):
        return cell
    return f" {cell}" if _FLAGS.fullmatch(cell) else f"'{cell}"


def to_csv(frame: pd.DataFrame) -> str:
    guarded = frame.map(_as_text).rename(columns=_as_text)
    return guarded.to_csv(index=False, float_format="%.6g", lineterminator="\n")


def _columns(name: str, cells: Sequence[str]) -> Iterator[tuple[str, list[Any]]]:
    """Numbers are followed by their intervals' ends, and by the text of the cells that have no number."""
    if not (units := {cell.unit for cell in cells if isinstance(cell, Quantity)}):
        yield name, list(map(str, cells))
        return
    unit = f" ({min(units)})" if len(units) == 1 and min(units) else ""
    for field in ("value", "low", "high"):
        values = [getattr(cell, field, math.nan) for cell in cells]
        if field == "value" or not all(map(math.isnan, values)):
            yield f"{name}{f' {field}' * (field != 'value')}{unit}", values
    if len(units) > 1:
        yield f"{name} unit", [getattr(cell, "unit", "") for cell in cells]
    notes = [str(cell) * math.isnan(getattr(cell, "value", math.nan)) for cell in cells]
    if any(notes):
        yield f"{name} note", notes


def table_csv(table: Table) -> str:
    given = zip(table.columns, zip(*table.rows, strict=True), strict=True)
    columns = [pd.Series(values, name=heading) for column in given for heading, values in _columns(*column)]
    return to_csv(pd.concat(columns, axis=1))
