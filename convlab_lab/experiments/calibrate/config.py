"""The config section `calibrate`. config/config.yaml explains each key."""

from typing import Annotated

from pydantic import Field

from convlab_lab.config.types import Count, Section, Whole


class CalibrateSection(Section):
    gate: Annotated[Whole, Field(le=10_000)] = 0
    comparisons: Annotated[Count, Field(le=10_000)]
