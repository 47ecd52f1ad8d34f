"""The config section `algorithms`. config/config.yaml explains each key."""

from convlab_lab.config.schema import Sweep, Workloads
from convlab_lab.config.types import Section
from convlab_lab.config.workload import PlanarWorkload


class AlgorithmsSection(Section):
    sweep: Sweep | None
    map: Sweep | None
    unfold: PlanarWorkload | None
    workloads: Workloads = {}  # noqa: RUF012
