"""A user's own functions or kernels, over axes of their own. Each entry of `studies` is an experiment."""

from dataclasses import replace
from functools import partial

from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.config.loading import SectionRules
from convlab_lab.config.types import enabled
from convlab_lab.experiments.study import cases, claims
from convlab_lab.experiments.study.config import Studies, study_problems


def _study(name: str) -> Experiment:
    return replace(
        EXPERIMENT,
        name=name,
        title=f"Which variant of {name} is fastest?",
        family=EXPERIMENT.name,
        member=None,
        jobs=partial(cases.jobs, name),
        answer=partial(claims.answer, name),
        results=partial(claims.results, name),
        figures=(f"{name}-speedup",),
        printed=(f"{name}-winners", f"{name}-means"),
    )


EXPERIMENT = Experiment(
    name="studies",
    title="Your own studies",
    role=Role.STUDY,
    section=SectionRules(Studies, study_problems),
    jobs=lambda section, setting: {},
    labels=cases.LABELS,
    parts=f"{__name__}.figures:parts_of",
    compilers=lambda section: enabled(section.compilers or {}).values(),
    complete=cases.complete,
    measure=cases.measure,
    align=cases.align,
    setup=lambda section: section.setup,
    choose=cases.widest_gap,
    member=_study,
)
