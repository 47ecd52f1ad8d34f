"""What do more threads buy, and why does an FFT lose despite fewer operations?"""

from convlab_lab.analysis.claims import Post
from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.config.loading import SectionRules
from convlab_lab.experiments.threads import cases, claims
from convlab_lab.experiments.threads.config import ThreadsSection

EXPERIMENT = Experiment(
    name="threads",
    title="Do threads make no difference, and does an FFT lose to F.conv2d?",
    role=Role.PUZZLE,
    section=SectionRules(ThreadsSection),
    jobs=cases.jobs,
    labels=cases.LABELS,
    needs=("limits",),
    claims=claims.CLAIMS,
    answer=claims.answer,
    parts=f"{__name__}.figures:PARTS",
    figures=("threads-scaling", "threads-vectors"),
    post=Post(
        "Understanding Time Performance of F.Conv2d",
        "A forum user timed four ways to convolve. One thread was as fast as many, and F.conv2d beat an FFT "
        "that needs fewer operations.",
    ),
    numbers=claims.NUMBERS,
    headlines={"speedup": "F.conv2d's gain from all threads"},
    facts=claims.facts,
    group_name=claims.group_name,
)
