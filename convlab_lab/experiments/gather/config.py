"""The config section `gather`. config/config.yaml explains each key."""

from convlab_lab.config.schema import Counts
from convlab_lab.config.types import Count, Section


class Table(Section):
    rows: Count
    ids: Count
    widths: Counts


class GatherSection(Table):
    cause_width: Count
