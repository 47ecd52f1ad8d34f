"""What can this machine do at best?"""

from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.experiments.limits import cases, shares

EXPERIMENT = Experiment(
    name="limits",
    title="The machine's limits",
    role=Role.YARDSTICK,
    jobs=cases.jobs,
    labels=cases.LABELS,
    columns=shares.columns,
    facts=shares.facts,
)
