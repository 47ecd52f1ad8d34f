"""How often is the harness wrong on this machine?"""

from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.config.loading import SectionRules
from convlab_lab.experiments.calibrate import cases, rates
from convlab_lab.experiments.calibrate.config import CalibrateSection

EXPERIMENT = Experiment(
    name="calibrate",
    title="How often is the timing wrong on this machine?",
    role=Role.SELF_TEST,
    section=SectionRules(CalibrateSection),
    jobs=cases.jobs,
    measure=cases.measure,
    labels=cases.LABELS,
    needs=("limits",),
    parts=f"{__name__}.figures:PARTS",
    figures=("calibration",),
    printed=("calibration", "calibration-gate"),
    open_cases=rates.open_cases,
    facts=rates.facts,
    numbers=rates.NUMBERS,
)
