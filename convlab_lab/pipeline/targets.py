"""What the targets on the command line ask to have measured."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from convlab_lab.analysis.experiment import Experiment, Role, named_with, owners

REDRAWING_RULES = ("figures", "report", "summarise")
PRODUCT_FOLDERS = ("figures", "tables")
NUMBERS = ("numbers.tex", "numbers.json")


@dataclass
class Request:
    experiments: list[str] = field(default_factory=list)  # whose jobs must be up to date
    updates: bool = False  # if not, the config is not held against what is stored


def run_of_product(target: str) -> Path | None:
    """The run's folder, if the target is one of its figures, tables or files of numbers."""
    path = Path(target)
    if path.name in NUMBERS:
        return path.parent
    return path.parents[1] if path.parent.name in PRODUCT_FOLDERS else None


def request_of(
    targets: Iterable[str], experiments: Mapping[str, Experiment], stored: Collection[str], is_copy: bool
) -> Request:
    """`stored` has the experiments with samples. A copy is a record that was measured elsewhere."""
    defaults, request = (
        [*named_with(Role.PUZZLE, experiments), *named_with(Role.STUDY, experiments)],
        Request(),
    )
    for target in targets:
        if target in experiments or target == "all":
            request.experiments += defaults if target == "all" else [target]
            request.updates = True
        elif target in REDRAWING_RULES or target.startswith("plot_") or run_of_product(target):
            own = owners(Path(target).stem.removeprefix("plot_"), experiments)
            request.experiments += [
                name for name in own or ([] if stored else defaults) if name not in stored
            ]
        elif not is_copy:  # a file such as summary.csv, or a rule of the workflow that uses this one
            request.experiments += defaults
            request.updates = True
    needed = {need for name in request.experiments for need in experiments[name].needs}
    if not request.updates:
        needed -= set(stored)
    request.experiments = [name for name in experiments if name in request.experiments or name in needed]
    return request
