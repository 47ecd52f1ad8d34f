"""The user's cases as they are in the working tree, and as they were at an earlier revision."""

from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass, field, replace
from pathlib import Path

from convlab_base.errors import UserError
from convlab_lab import reads
from convlab_lab.analysis.experiment import Experiment, Role
from convlab_lab.config.loading import LOCAL
from convlab_lab.config.schema import Config
from convlab_lab.config.types import enabled
from convlab_lab.experiments import load_config, registry
from convlab_lab.machine.host import describe
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.model import Case, Group
from convlab_lab.pipeline.measuring import with_builds
from convlab_lab.pipeline.plan import Plan, compilers_of
from convlab_lab.revision.copies import Copy
from convlab_lab.revision.revisions import check_out
from convlab_lab.revision.working_tree import WorkingTree
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.own_builds import PROBES


@dataclass
class Side:
    root: Path  # of the repository, or of its copy
    here: Path
    experiments: dict[str, Experiment]
    has_setup: bool
    groups: dict[str, list[Group]] = field(default_factory=dict)  # by experiment; the user's cases, built
    sources: set[Path] = field(default_factory=set)  # that the config names, or that a compiler read
    probes: str | None = None


def _setups(config: Config, targets: Sequence[str]) -> dict[str, str | None]:
    """Each chosen study's command."""
    chosen = (
        e for name, e in registry(config).items() if e.role is Role.STUDY and name in (targets or [name])
    )
    return {experiment.name: experiment.setup(experiment.section_of(config)) for experiment in chosen}


def _is_chosen(experiment: Experiment, case: Case, config: Config, targets: Sequence[str]) -> bool:
    """A target is an experiment, or a kernel in whichever experiments time it."""
    kernels = [kernel for name, kernel in enabled(config.kernels).items() if name in targets]
    is_named = experiment.name in targets or any(case.sources[: len(k.sources)] == k.sources for k in kernels)
    return bool(case.sources) and (not targets or is_named)


def _side(
    config: Config,
    targets: Sequence[str],
    root: Path,
    has_setup: bool,
    placed: Callable[[Environment], Environment],
) -> Side:
    """Of the working directory."""
    experiments = registry(config)
    plan = Plan(config, experiments, describe(compilers_of(config, experiments.values())), None)
    roles = (Role.STUDY, Role.PUZZLE) if enabled(config.kernels) else (Role.STUDY,)
    side, chosen = Side(root, Path.cwd(), experiments, has_setup), []
    for job in plan.jobs(name for name, experiment in experiments.items() if experiment.role in roles):
        for group in () if job.after else job.groups:
            cases = [
                case for case in group.cases if _is_chosen(experiments[job.experiment], case, config, targets)
            ]
            own = (replace(case.environment, folder=side.here) for case in cases)
            cases = [replace(case, environment=placed(env)) for case, env in zip(cases, own, strict=True)]
            chosen += [replace(group, cases=tuple(cases))] if cases else []
    builds = {case.build for group in chosen for case in group.cases if case.build}
    side.sources = {path for group in chosen for case in group.cases for path in case.sources}
    if any(experiments[group.experiment].role is Role.PUZZLE for group in chosen):
        builds.add(PROBES)
    built = Builder(plan.setting.host, config.budget.compile_seconds)(builds)
    read = reads.merged(record["reads"] for record, _ in built.values())
    side.sources |= {reads.located(name, side.here).resolve() for name in read if read[name]}
    groups, side.probes = with_builds(chosen, built)
    for group in groups:
        side.groups.setdefault(group.experiment, []).append(group)
    return side


def _side_in(
    copy: Copy, config: Config, targets: Sequence[str], setups: list[str | None], commit: str, name: str
) -> Side:
    commands = list(dict.fromkeys(filter(None, setups)))
    copy.prepare(commands, commit, config.budget.compile_seconds, name)
    with chdir(copy.here):  # where relative paths among the flags start
        return _side(config, targets, copy.root, bool(commands), copy.environment)


def todays_side(config: Config, targets: Sequence[str], tree: WorkingTree, home: Path) -> Side:
    """It runs in place, unless a `setup` would write there."""
    if not any(_setups(config, targets).values()):
        return _side(config, targets, tree.root, False, lambda environment: environment)
    copy = Copy(tree, home)
    copy.add(tree.tracked)
    copy.supply(tree.extras(is_for_today=True))
    config = copy.relocated(config)
    return _side_in(copy, config, targets, [*_setups(config, targets).values()], "HEAD", "the working tree")


def _earlier_config(config: Config, files: list[Path], copy: Copy, say: Callable[[str], object]) -> Config:
    """The revision's own config, so that a changed flag or a removed study counts, or else today's."""
    given = [place if (place := copy.place_of(path)).exists() else path for path in map(Path.absolute, files)]
    if LOCAL.is_file() and not (copy.here / LOCAL).is_file():
        given.insert(0, LOCAL.resolve())
    try:
        with chdir(copy.here):
            earlier = load_config(given)
    except UserError as error:
        cause = str(error).splitlines()[0].replace(f"{copy.root}/", "")
        say(f"Today's config serves both sides, since it does not load in the revision: {cause}")
        earlier = config
    shared = {name: getattr(config, name) for name in ("seed", "timing", "budget")}
    return copy.relocated(earlier.model_copy(update=shared))  # type: ignore[no-any-return]


def earlier_side(
    config: Config,
    files: list[Path],
    targets: Sequence[str],
    copy: Copy,
    commit: str,
    say: Callable[[str], object],
) -> Side:
    check_out(copy.tree.root, commit, copy.root)
    copy.supply(copy.tree.extras(is_for_today=False))
    earlier, todays = _earlier_config(config, files, copy, say), _setups(copy.relocated(config), targets)
    setups = [command or todays.get(name) for name, command in _setups(earlier, targets).items()]
    return _side_in(copy, earlier, targets, setups, commit, commit)
