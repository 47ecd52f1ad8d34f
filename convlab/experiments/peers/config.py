"""The config section `peers`. config/config.yaml explains each key."""

from convlab.config.schema import ThreadCounts, Workloads
from convlab.config.types import Name, Section
from convlab.experiments.gather.config import Table


class PeersSection(Section):
    threads: ThreadCounts
    shapes: dict[Name, Workloads]
    gather: Table | None
