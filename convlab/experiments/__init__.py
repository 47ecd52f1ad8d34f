"""The registry. Each experiment is a package here that exports one `Experiment`, as EXPERIMENT."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from convlab import store
from convlab.analysis.experiment import Experiment
from convlab.analysis.run import Run
from convlab.config.loading import load_layers
from convlab.config.schema import Config
from convlab.config.types import enabled
from convlab.experiments.format_1 import add_ids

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


def config_keys() -> list[str]:
    return [*Config.model_fields, *(name for name, experiment in _exported().items() if experiment.section)]


def load_config(
    files: Iterable[Path | str] = (),
    overrides: dict[str, Any] | None = None,
    local: bool = True,
    warn: Callable[[str], object] = lambda text: None,
    origin: str = "--config",
) -> Config:
    """With every experiment's section. `origin` is what messages call the overrides."""
    sections = {name: experiment.section for name, experiment in _exported().items() if experiment.section}
    return load_layers(sections, files, (origin, overrides) if overrides else None, local, warn)


def open_run(folder: Path) -> Run:
    record = store.load(folder)
    add_ids(record.cases)
    return Run(record, registry(stored=record.jobs.values()))
