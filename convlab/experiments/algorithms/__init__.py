"""Which convolution algorithm wins, and why can plain loops beat torch?"""

from convlab.analysis.experiment import Experiment, Role
from convlab.config.loading import SectionRules
from convlab.experiments.algorithms import cases, claims
from convlab.experiments.algorithms.config import AlgorithmsSection

EXPERIMENT = Experiment(
    name="algorithms",
    title="Four plain loops beat torch.conv2d",
    role=Role.PUZZLE,
    section=SectionRules(AlgorithmsSection),
    jobs=cases.jobs,
    labels=cases.LABELS,
    needs=("limits",),
    claims=claims.CLAIMS,
    answer=claims.answer,
    parts=f"{__name__}.figures:PARTS",
    figures=("algorithms-crossover", "algorithms-roofline", "algorithms-map"),
)
