"""The user's cases as they are in the working tree, and as they were at an earlier revision."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from convlab_base.errors import UserError
from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.config.loading import LOCAL
from convlab_lab.config.schema import Config
from convlab_lab.config.types import enabled
from convlab_lab.experiments import load_config, registry
from convlab_lab.machine.host import describe
from convlab_lab.measure.model import Case, Group
from convlab_lab.pipeline.measuring import with_builds
from convlab_lab.pipeline.plan import Plan, compilers_of
from convlab_lab.toolchain.build import cached_build
from convlab_lab.toolchain.own_builds import PROBES


@dataclass
class Side:
    experiments: dict[str, Experiment]
    groups: dict[str, list[Group]]  # by experiment, with the user's own cases alone, built
    sources: dict[Path, str]  # each file's hash
    probes: str | None


@dataclass(frozen=True)
class Copy:
    """A revision of the repository at `root`, checked out at `folder`."""

    root: Path
    folder: Path

    def place_of(self, path: Path) -> Path:
        """A file that the revision lacks, such as untracked data, stays today's."""
        whole = path.resolve()
        copied = self.folder / whole.relative_to(self.root) if whole.is_relative_to(self.root) else whole
        return copied if copied.exists() else whole

    def relocated(self, value: Any) -> Any:
        if isinstance(value, Path):
            return self.place_of(value)
        if isinstance(value, BaseModel):
            return value.model_copy(update={name: self.relocated(item) for name, item in value})
        if isinstance(value, dict):
            return {key: self.relocated(item) for key, item in value.items()}
        return tuple(map(self.relocated, value)) if isinstance(value, tuple) else value


def _is_chosen(experiment: Experiment, case: Case, config: Config, targets: Sequence[str]) -> bool:
    """A target is an experiment, or a kernel in whichever experiments time it."""
    kernels = [kernel for name, kernel in enabled(config.kernels).items() if name in targets]
    is_named = experiment.name in targets or any(case.sources[: len(k.sources)] == k.sources for k in kernels)
    return bool(case.sources) and (not targets or is_named)


def side_of(config: Config, targets: Sequence[str], relocate: Callable[[Path], Path] = Path) -> Side:
    experiments = registry(config)
    plan = Plan(config, experiments, describe(compilers_of(config, experiments.values())), None)
    plan.setting = replace(plan.setting, relocate=relocate)
    roles = (Role.STUDY, Role.PUZZLE) if enabled(config.kernels) else (Role.STUDY,)
    side, chosen = Side(experiments, {}, {}, None), []
    for job in plan.jobs(name for name, experiment in experiments.items() if experiment.role in roles):
        for group in () if job.after else job.groups:
            experiment = experiments[job.experiment]
            if cases := tuple(case for case in group.cases if _is_chosen(experiment, case, config, targets)):
                chosen.append(replace(group, cases=cases))
                side.sources |= {Path(path): digest for path, digest in job.sources.items()}
    builds = {case.build for group in chosen for case in group.cases if case.build}
    if any(experiments[group.experiment].role is Role.PUZZLE for group in chosen):
        builds.add(PROBES)
    host, limit = plan.setting.host, config.budget.compile_seconds
    # Equal builds share a folder in the cache, so they are not built side by side.
    distinct = {replace(build, name="") for build in builds}
    with ThreadPoolExecutor(host.usable_cores) as pool:
        built = dict(
            zip(distinct, pool.map(lambda build: cached_build(build, host, limit), distinct), strict=True)
        )
    groups, side.probes = with_builds(chosen, {build: built[replace(build, name="")] for build in builds})
    for group in groups:
        side.groups.setdefault(group.experiment, []).append(group)
    return side


def _earlier_config(
    config: Config, files: list[Path], copy: Copy, here: Path, say: Callable[[str], object]
) -> Config:
    """The revision's own config, so that a changed flag or a removed study counts, or else today's."""
    given = [copy.place_of(path) for path in files]
    if LOCAL.is_file() and not (here / LOCAL).is_file():
        given.insert(0, LOCAL.resolve())
    try:
        with chdir(here):
            earlier = load_config(given)
    except UserError as error:
        say(
            "Today's config serves both sides, since it does not load in the revision: "
            f"{str(error).splitlines()[0]}"
        )
        earlier = config
    shared = {name: getattr(config, name) for name in ("seed", "timing", "budget")}
    return copy.relocated(earlier.model_copy(update=shared))  # type: ignore[no-any-return]


def earlier_side(
    config: Config, files: list[Path], targets: Sequence[str], copy: Copy, say: Callable[[str], object]
) -> Side:
    here = copy.folder / Path.cwd().resolve().relative_to(copy.root)
    here.mkdir(parents=True, exist_ok=True)
    earlier = _earlier_config(config, files, copy, here, say)
    with chdir(here):  # where relative paths among the flags start
        side = side_of(earlier, targets, copy.place_of)
    # A case whose file is not in the revision did not exist then.
    for name, groups in side.groups.items():
        kept = [
            replace(group, cases=tuple(c for c in group.cases if c.sources[0].is_relative_to(copy.folder)))
            for group in groups
        ]
        side.groups[name] = [group for group in kept if group.cases]
    side.sources = {
        copy.root / path.relative_to(copy.folder): digest
        for path, digest in side.sources.items()
        if path.is_relative_to(copy.folder)
    }
    return side
