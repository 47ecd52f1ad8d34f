"""The config section `gather`. config/config.yaml explains each key."""

from convlab.config.schema import Counts
from convlab.config.types import Count, Section


class Table(Section):
    rows: Count
    ids: Count
    widths: Counts


class GatherSection(Table):
    cause_width: Count
