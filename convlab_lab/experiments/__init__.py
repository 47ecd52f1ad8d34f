"""The registry. Each experiment is a package here that exports one `Experiment`, as EXPERIMENT."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from convlab_lab import store
from convlab_lab.analysis.experiment import Experiment, owners
from convlab_lab.analysis.run import Run
from convlab_lab.config.loading import Findings, SectionRules, load_layers
from convlab_lab.config.schema import Config
from convlab_lab.config.types import enabled, suggestion
from convlab_lab.currency import outdated_in
from convlab_lab.experiments.older_runs import bring_up_to_date
from convlab_lab.report.settings import FiguresSection

# In the order of the report.
NAMES = [
    "flags",
    "threads",
    "algorithms",
    "overhead",
    "gather",
    "study",
    "peers",
    "calibrate",
    "limits",
]


@cache
def _exported() -> dict[str, Experiment]:
    found = (import_module(f"{__name__}.{name}").EXPERIMENT for name in NAMES)
    return {experiment.name: experiment for experiment in found}


def registry(config: Config | None = None, stored: Iterable[Mapping[str, Any]] = ()) -> dict[str, Experiment]:
    """In a family's place stand its members: those of the config, and those of the stored jobs."""
    found, stored = {}, list(stored)
    for name, experiment in _exported().items():
        if not experiment.member:
            found[name] = experiment
            continue
        entries = config and experiment.section_of(config)
        names = [*enabled(entries.root if entries else {})]
        names += [job["experiment"] for job in stored if job.get("family") == name]
        found |= {member: experiment.member(member) for member in names}
    return found


def unknown_target(name: str, config: Config) -> str:
    known = registry(config)
    advice = suggestion(name, [*known])
    if not any(experiment.family for experiment in known.values()):
        advice += " It has no studies at all, so you may have forgotten --configfile."
    return f'The config has no study or experiment "{name}". {advice}'


def config_keys() -> list[str]:
    sections = (name for name, experiment in _exported().items() if experiment.section)
    return [*Config.model_fields, *sections, "figures"]


def _unknown_figures(values: dict[str, Any]) -> Findings:
    """Only a figure's experiment can be checked here, as some names depend on the run."""
    section, studies = values.get("figures"), values.get("studies")
    named = section.get("each") if isinstance(section, dict) else None
    own = tuple(f"{name}-" for name in studies) if isinstance(studies, dict) else ()
    known = [figure for experiment in registry().values() for figure in experiment.figures]
    return [
        (("figures", "each", name), f"is not a figure. {suggestion(name, known)}")
        for name in (named if isinstance(named, dict) else ())
        if not owners(name, registry()) and not f"{name}-".startswith(own)
    ]


def load_config(
    files: Iterable[Path | str] = (),
    overrides: dict[str, Any] | None = None,
    local: bool = True,
    warn: Callable[[str], object] = lambda text: None,
    origin: str = "--config",
) -> Config:
    """With every experiment's section. `origin` is what messages call the overrides."""
    sections = {name: experiment.section for name, experiment in _exported().items() if experiment.section}
    sections["figures"] = SectionRules(FiguresSection, _unknown_figures)
    return load_layers(sections, files, (origin, overrides) if overrides else None, local, warn)


def open_run(folder: Path) -> Run:
    record = store.load(folder)
    bring_up_to_date(record)
    record.outdated = outdated_in(folder, record.jobs)
    return Run(record, registry(stored=record.jobs.values()))
