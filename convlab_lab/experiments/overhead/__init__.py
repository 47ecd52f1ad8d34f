"""What does torch cost on tiny tensors, and where does that time go?"""

from convlab_lab.analysis.claims import Post
from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.config.loading import SectionRules
from convlab_lab.experiments.overhead import cases, claims
from convlab_lab.experiments.overhead.config import OverheadSection

EXPERIMENT = Experiment(
    name="overhead",
    title="Is torch many times slower than NumPy on tiny tensors?",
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
    post=Post(
        "PyTorch Tensor slow on small matrix operations (large overhead?)",
        "A forum user added 1 to a 3×3 array, and found torch 15 times slower than NumPy.",
    ),
    numbers=claims.NUMBERS,
    headlines={"gap": "torch over NumPy", "fix/speedup": "gain of the fix"},
    group_name=claims.group_name,
)
