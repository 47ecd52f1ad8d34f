"""Why is the same C++ slower under some compiler flags?"""

from convlab_lab.analysis.claims import Post
from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.config.loading import SectionRules
from convlab_lab.config.types import enabled
from convlab_lab.experiments.flags import cases, claims, names
from convlab_lab.experiments.flags.config import FlagsSection
from convlab_lab.experiments.flags.matrix import matrix_problems

EXPERIMENT = Experiment(
    name="flags",
    title="Is the same C++ slower when setuptools builds it?",
    role=Role.PUZZLE,
    section=SectionRules(FlagsSection, matrix_problems, claims.claims_left_out),
    jobs=cases.jobs,
    labels=cases.LABELS,
    needs=("limits",),
    claims=claims.CLAIMS,
    answer=claims.answer,
    parts=f"{__name__}.figures:PARTS",
    figures=("flags-matrix", "flags-cause"),
    compilers=lambda section: enabled(section.compilers).values(),
    post=Post(
        "Significant difference of performance between the extension that was compiled by g++ directly and "
        'that was built by "python3 setup.py install"',
        "A forum user's 3×3 convolution in C++ ran three times slower as a PyTorch extension than when g++ "
        "compiled it directly, and nobody found out why.",
    ),
    numbers=claims.NUMBERS,
    headlines={"gap": "slow build over fast build", "fix/speedup": "gain of the fix"},
    case_name=names.case_name,
    group_name=names.group_name,
)
