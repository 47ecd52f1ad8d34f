"""Why is the same C++ slower under some compiler flags?"""

from convlab.analysis.experiment import Experiment, Role
from convlab.config.loading import SectionRules
from convlab.config.types import enabled
from convlab.experiments.flags import cases, claims
from convlab.experiments.flags.config import FlagsSection, with_former_names
from convlab.experiments.flags.matrix import matrix_problems

EXPERIMENT = Experiment(
    name="flags",
    title="The same C++ is slower when setuptools builds it",
    role=Role.PUZZLE,
    section=SectionRules(FlagsSection, matrix_problems, claims.claims_left_out, with_former_names),
    jobs=cases.jobs,
    labels=cases.LABELS,
    needs=("limits",),
    claims=claims.CLAIMS,
    answer=claims.answer,
    parts=f"{__name__}.figures:PARTS",
    figures=("flags-matrix", "flags-cause"),
    compilers=lambda section: enabled(section.compilers).values(),
)
