"""How do our operators do against the fastest alternatives?"""

from convlab.analysis.experiment import Experiment, Role
from convlab.config.loading import SectionRules
from convlab.experiments.peers import cases
from convlab.experiments.peers.config import PeersSection

EXPERIMENT = Experiment(
    name="peers",
    title="Our operators against the fastest peers",
    role=Role.ON_REQUEST,
    section=SectionRules(PeersSection),
    jobs=cases.jobs,
    labels=cases.LABELS,
    needs=("limits",),
    parts=f"{__name__}.figures:PARTS",
    figures=("peers",),
    printed=("peers-shapes", "peers-targets"),
)
