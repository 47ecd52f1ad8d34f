"""What does torch cost on tiny tensors, and where does that time go?"""

from convlab.analysis.experiment import Experiment, Role
from convlab.config.loading import SectionRules
from convlab.experiments.overhead import cases, claims
from convlab.experiments.overhead.config import OverheadSection

EXPERIMENT = Experiment(
    name="overhead",
    title="Tiny tensors are many times slower than NumPy",
    role=Role.PUZZLE,
    section=SectionRules(OverheadSection),
    jobs=cases.jobs,
    labels=cases.LABELS,
    needs=("limits",),
    claims=claims.CLAIMS,
    answer=claims.answer,
    open_cases=claims.open_cases,
    parts=f"{__name__}.figures:PARTS",
    figures=("overhead-size", "overhead-split", "overhead-remedies"),
)
