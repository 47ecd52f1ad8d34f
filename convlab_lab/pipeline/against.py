"""`convlab compare --against`: each of the user's cases alternates with itself at an earlier revision."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from convlab_base.errors import UserError
from convlab_lab import reads
from convlab_lab.analysis.compare import Change, Changes, Key, check_patterns, differing_sources, is_picked
from convlab_lab.config.schema import Config
from convlab_lab.config.types import enabled, suggestion
from convlab_lab.files import scratch_folder
from convlab_lab.machine.host import describe
from convlab_lab.machine.lock import machine_lock
from convlab_lab.measure import gate
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Case, Group, Need
from convlab_lab.measure.timed import TimedCase
from convlab_lab.pipeline.sides import Side, earlier_side, todays_side
from convlab_lab.revision import revisions
from convlab_lab.revision.copies import Copy
from convlab_lab.revision.working_tree import SOURCES, WorkingTree, check_own_code, is_convlabs

Placed = tuple[Group, Case]
EARLIER, LATER = "earlier", "later"


def _key(group: Group, case: Case) -> Key:
    return group.experiment, group.label, case.label, case.threads


def _cases(side: Side, harness: Harness, only: Sequence[str]) -> dict[Key, Placed]:
    """By their ids. Each has been called once, so the harness knows which files they read."""
    groups = [g for name, own in side.groups.items() for g in side.experiments[name].complete(own, harness)]
    groups = [replace(g, cases=tuple(c for c in g.cases if is_picked(_key(g, c), only))) for g in groups]
    harness.observe(groups)
    return {(g.experiment, g.id, case.id, case.threads): (g, case) for g in groups for case in g.cases}


def _files_of(side: Side, harness: Harness) -> set[Path]:
    read = {path for path, stamp in harness.seen(side.here) if stamp} | side.sources
    return {path.resolve() for path in read if path.is_file()}


def _differing_sources(sides: list[Side], harness: Harness, tree: WorkingTree) -> list[str]:
    """What a `setup` read cannot be seen, so then every tracked file counts."""
    names = {
        path.relative_to(side.root)
        for side in sides
        for path in _files_of(side, harness)
        if path.is_relative_to(side.root) and not is_convlabs(path)
    }
    if any(side.has_setup for side in sides):
        names = {path.relative_to(tree.root) for path in tree.tracked} | {
            n for n in names if n.suffix in SOURCES
        }
    names = {name for name in names if tree.has(tree.root / name)}
    digests = ({os.path.relpath(tree.root / n): reads.digest(side.root / n) for n in names} for side in sides)
    return differing_sources(*({name: sha for name, sha in found.items() if sha} for found in digests))


def _untracked(then: Side, harness: Harness, tree: WorkingTree) -> list[str]:
    """What the earlier side read of today's files. With a `setup`, it may have made its own."""
    read = (path for path in _files_of(then, harness) if path.is_relative_to(then.root))
    twins = {path: tree.root / path.relative_to(then.root) for path in read if not then.has_setup}
    return sorted(
        os.path.relpath(twin)
        for path, twin in twins.items()
        if twin not in tree.tracked and twin.is_file() and reads.digest(twin) == reads.digest(path)
    )


def _alone(harness: Harness, group: Group, case: Case) -> TimedCase:
    """One round, to learn whether a case that only one side has works."""
    alone = replace(group, cases=(replace(case, need=Need.REPORT),), twin=False)
    return harness.measure(alone, stopping=harness.stopping.fixed(1))[0].variant(case.id)


def _pair(earlier: Placed, later: Placed) -> Group:
    cases = (
        replace(
            case,
            id=id,
            label=id,
            data=group.data_of(case),
            parameters={**group.parameters, **case.parameters},
        )
        for id, (group, case) in {EARLIER: earlier, LATER: later}.items()
    )
    return replace(later[0], baseline=EARLIER, cases=tuple(cases))


def _compare(
    harness: Harness,
    now: Side,
    earlier: Placed | None,
    later: Placed | None,
    percent: float,
    changes: Changes,
) -> None:
    if not earlier or not later:
        [placed] = filter(None, (earlier, later))
        case = _alone(harness, *placed)
        changes.add_untimed(_key(*placed), earlier and case, later and case)
        return
    pair = _pair(earlier, later)
    is_alike = now.experiments[pair.experiment].align(harness, pair)
    before, after = gate.measure_pair(harness, pair, percent).cases.values()
    if before.ok and after.ok and is_alike:
        changes.timed.append(Change(before, after, gate.slowdown(before, after), _key(*later)))
    else:
        changes.add_untimed(_key(*later), before, after)


def _check_targets(targets: Sequence[str], config: Config, sides: list[Side]) -> None:
    known = [*{name: None for side in sides for name in side.experiments}, *enabled(config.kernels)]
    for target in targets:
        if target not in known:
            raise UserError(f'"{target}" is no study, kernel or experiment. {suggestion(target, known)}')
    if not any(side.groups for side in sides):
        raise UserError("there is no study or kernel to compare. Name the --configfile that lists yours.")


def against(
    revision: str,
    config: Config,
    files: list[Path],
    targets: Sequence[str],
    only: Sequence[str],
    percent: float,
    say: Callable[[str], object],
) -> Changes:
    root, commit = revisions.find(revision)
    say(f"Comparing the working tree with {revision} ({commit}).")
    with scratch_folder() as name:
        scratch, tree = Path(name).resolve(), WorkingTree(root)
        with machine_lock(timing=False):
            now = todays_side(config, targets, tree, scratch / "today")
            then = earlier_side(config, files, targets, Copy(tree, scratch / "prior"), commit, say)
        _check_targets(targets, config, [then, now])
        options = config.seed, describe().usable_cores, now.probes or then.probes
        with machine_lock(timing=True), Harness(config.timing, config.budget, *options) as harness:
            harness.prepare(group for side in (now, then) for own in side.groups.values() for group in own)
            later = _cases(now, harness, only)
            check_own_code(_files_of(now, harness), tree, now.root, scratch, now.has_setup)
            try:
                earlier = _cases(then, harness, only)
            except UserError as error:
                raise UserError(f"in {revision}: {str(error).replace(f'{then.root}/', '')}") from error
            check_own_code(_files_of(then, harness), tree, then.root, scratch, then.has_setup)
            check_patterns([_key(*placed) for placed in (*earlier.values(), *later.values())], only)
            sources = _differing_sources([then, now], harness, tree)
            changes = Changes([("revision", commit, "the working tree")], sources)
            changes.untracked = _untracked(then, harness, tree)
            for ids in tqdm(later | earlier, unit="case", leave=False, disable=None):
                _compare(harness, now, earlier.get(ids), later.get(ids), percent, changes)
    changes.untimed = [(key, note.replace(f"{then.root}/", "")) for key, note in changes.untimed]
    changes.timed.sort(key=lambda change: -change.ratio.value)
    return changes
