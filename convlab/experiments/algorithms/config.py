"""The config section `algorithms`. config/config.yaml explains each key."""

from convlab.config.schema import Sweep, Workloads
from convlab.config.types import Section
from convlab.config.workload import PlanarWorkload


class AlgorithmsSection(Section):
    sweep: Sweep | None
    map: Sweep | None
    unfold: PlanarWorkload | None
    workloads: Workloads = {}  # noqa: RUF012
