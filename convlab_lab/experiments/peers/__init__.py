"""How do our operators do against the fastest alternatives?"""

from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.config.loading import SectionRules
from convlab_lab.experiments.peers import cases, means, model_cases
from convlab_lab.experiments.peers.config import PeersSection, unknown_families

EXPERIMENT = Experiment(
    name="peers",
    title="Are convlab's operators faster than the fastest peers?",
    role=Role.ON_REQUEST,
    section=SectionRules(PeersSection, warnings=unknown_families),
    jobs=cases.jobs,
    labels=cases.LABELS,
    needs=("limits",),
    answer=means.answer,
    open_cases=means.open_cases,
    parts=f"{__name__}.figures:PARTS",
    figures=("peers",),
    printed=("peers-shapes", "peers-models", "peers-means", "peers-means-avx2"),
    numbers=means.NUMBERS,
    complete=lambda groups, harness: list(map(model_cases.with_kernels, groups)),
)
