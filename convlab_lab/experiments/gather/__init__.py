"""Why is table[ids] slow and unsteady, and what is faster?"""

from convlab_lab.analysis.claims import Post
from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.config.loading import SectionRules
from convlab_lab.experiments.gather import cases, claims
from convlab_lab.experiments.gather.config import GatherSection

EXPERIMENT = Experiment(
    name="gather",
    title="Why is looking up rows with feats[ids] slow and unsteady?",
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
    post=Post(
        "How to find the cause of function runtime instability",
        "A forum user looked up 256,000 rows of a table of 1.2 million with feats[ids]. That was the slowest "
        "step of their function, whose time also jumped from call to call.",
    ),
    numbers=claims.NUMBERS,
    headlines={"gap": "feats[ids] over a plain copy", "fix/speedup": "gain of the fix"},
    case_name=lambda run, case: claims.NAMES.get(case.id),
    group_name=claims.group_name,
)
