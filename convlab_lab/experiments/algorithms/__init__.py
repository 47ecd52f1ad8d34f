"""Which convolution algorithm wins, and why can plain loops beat torch?"""

from convlab_lab.analysis.claims import Post
from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.config.loading import SectionRules
from convlab_lab.experiments.algorithms import cases, claims
from convlab_lab.experiments.algorithms.config import AlgorithmsSection

EXPERIMENT = Experiment(
    name="algorithms",
    title="Do four plain loops beat torch.conv2d on a large kernel?",
    role=Role.PUZZLE,
    section=SectionRules(AlgorithmsSection),
    jobs=cases.jobs,
    labels=cases.LABELS,
    needs=("limits",),
    claims=claims.CLAIMS,
    answer=claims.answer,
    parts=f"{__name__}.figures:PARTS",
    figures=("algorithms-crossover", "algorithms-roofline", "algorithms-map"),
    post=Post(
        None,
        "A forum user convolved a 512×512 image with a 256×256 kernel, and found four nested loops in C 91 "
        "times as fast as torch.conv2d.",
        keywords="conv2d slow large kernel",
    ),
    numbers=claims.NUMBERS,
    headlines={"gap": "F.conv2d over plain loops", "fix/speedup": "gain of the fix"},
    group_name=claims.group_name,
)
