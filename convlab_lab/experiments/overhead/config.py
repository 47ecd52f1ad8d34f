"""The config section `overhead`. config/config.yaml explains each key."""

from typing import Annotated, Literal

from pydantic import Field

from convlab_lab.config.schema import Counts
from convlab_lab.config.types import Count, OneOrMany, Section


class OverheadSection(Section):
    sides: Counts
    operations: OneOrMany[Literal["x + 1", "x * y", "x.sum()", "x @ y"]]
    items: Annotated[Count, Field(le=1_000_000)]
    compile: bool
