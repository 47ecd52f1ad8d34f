"""The registry. Each experiment is a package here that exports one `Experiment`, as EXPERIMENT."""

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from convlab import store
from convlab.analysis.experiment import Experiment
from convlab.analysis.run import Run
from convlab.config.loading import load_layers
from convlab.config.schema import Config
from convlab.experiments.format_1 import add_ids

# In the order of the report.
NAMES = [
    "flags",
    "threads",
    "algorithms",
    "overhead",
    "gather",
    "peers",
    "calibrate",
    "limits",
]


@cache
def registry() -> dict[str, Experiment]:
    return {name: import_module(f"{__name__}.{name}").EXPERIMENT for name in NAMES}


def load_config(
    files: Iterable[Path | str] = (),
    overrides: dict[str, Any] | None = None,
    local: bool = True,
    warn: Callable[[str], object] = lambda text: None,
    origin: str = "--config",
) -> Config:
    """With every experiment's section. `origin` is what messages call the overrides."""
    sections = {name: experiment.section for name, experiment in registry().items() if experiment.section}
    return load_layers(sections, files, (origin, overrides) if overrides else None, local, warn)


def open_run(folder: Path) -> Run:
    record = store.load(folder)
    add_ids(record.cases)
    return Run(record, registry())
