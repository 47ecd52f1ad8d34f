"""What do more threads buy, and why does an FFT lose despite fewer operations?"""

from convlab.analysis.experiment import Experiment, Role
from convlab.config.loading import SectionRules
from convlab.experiments.threads import cases, claims
from convlab.experiments.threads.config import ThreadsSection

EXPERIMENT = Experiment(
    name="threads",
    title="One thread changes nothing, and FFT loses despite fewer operations",
    role=Role.PUZZLE,
    section=SectionRules(ThreadsSection),
    jobs=cases.jobs,
    labels=cases.LABELS,
    needs=("limits",),
    claims=claims.CLAIMS,
    answer=claims.answer,
    parts=f"{__name__}.figures:PARTS",
    figures=("threads-scaling", "threads-vectors"),
)
