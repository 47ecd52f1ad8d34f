"""Why is table[ids] slow and unsteady, and what is faster?"""

from convlab.analysis.experiment import Experiment, Role
from convlab.config.loading import SectionRules
from convlab.experiments.gather import cases, claims
from convlab.experiments.gather.config import GatherSection

EXPERIMENT = Experiment(
    name="gather",
    title="A feature look-up is slow and unsteady",
    role=Role.PUZZLE,
    section=SectionRules(GatherSection),
    jobs=cases.jobs,
    labels=cases.LABELS,
    needs=("limits",),
    claims=claims.CLAIMS,
    answer=claims.answer,
    open_cases=claims.open_cases,
    parts=f"{__name__}.figures:PARTS",
    figures=("gather-distribution", "gather-causes"),
)
