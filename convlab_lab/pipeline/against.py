"""`convlab compare --against`: each of the user's cases alternates with itself at an earlier revision."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from convlab_base.errors import UserError
from convlab_lab import store
from convlab_lab.analysis.compare import Change, Changes, Key, differing_sources, is_picked
from convlab_lab.analysis.run import Run, TimedCase
from convlab_lab.config.schema import Config
from convlab_lab.config.types import enabled, suggestion
from convlab_lab.files import scratch_folder
from convlab_lab.machine.host import describe
from convlab_lab.machine.lock import machine_lock
from convlab_lab.measure import gate
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Case, Group, calls_in, modules_of
from convlab_lab.measure.trial import Result
from convlab_lab.pipeline.earlier import Copy, Side, earlier_side, side_of
from convlab_lab.pipeline.revisions import check_out

Placed = tuple[Group, Case]
EARLIER, LATER = "earlier", "later"

pairs = calls_in("convlab_lab.measure")


def _cases(side: Side, harness: Harness, refused: Callable[[UserError], object]) -> dict[Key, Placed]:
    """By their ids."""
    found: dict[Key, Placed] = {}
    for name, groups in side.groups.items():
        try:
            for group in side.experiments[name].complete(groups, harness) if groups else ():
                found |= {(name, group.id, case.id, case.threads): (group, case) for case in group.cases}
        except UserError as error:
            refused(error)
    return found


def _key(group: Group, case: Case) -> Key:
    return group.experiment, group.label, case.label, case.threads


def _timed(result: Result) -> list[TimedCase]:
    cases, samples = store.tables(result.cases, result.samples)
    return Run(store.Record({}, {}, cases.assign(job=""), samples), {}).cases


def _alone(harness: Harness, group: Group, case: Case) -> TimedCase:
    """One round, to learn whether a case that only one side has works."""
    once = harness.timing.model_copy(update={"rounds": 1, "threaded_rounds": 1})
    with harness.using(once, harness.budget):
        return _timed(harness.measure(replace(group, cases=(replace(case, essential=True),), twin=False)))[0]


def _compare(
    harness: Harness, earlier: Placed | None, later: Placed | None, percent: float, changes: Changes
) -> None:
    if not earlier or not later:
        [placed] = filter(None, (earlier, later))
        case = _alone(harness, *placed)
        changes.add_untimed(_key(*placed), earlier and case, later and case, is_alike=True)
        return
    sides = tuple(
        replace(case, id=id, label=id, setup=pairs("pairs:on_side", index=index, setup=case.setup))
        for index, (id, case) in enumerate({EARLIER: earlier[1], LATER: later[1]}.items())
    )
    # A tensor that is read from a file has another path in the revision's copy.
    is_same_work = later[0].parameters.get("content", "") == earlier[0].parameters.get("content")
    data = pairs("pairs:make", earlier=earlier[0].data, later=later[0].data)
    is_alike = harness.summary_of(data) or is_same_work
    before, after = _timed(
        gate.measure_pair(harness, replace(later[0], baseline=EARLIER, data=data, cases=sides, gate=percent))
    )
    if before.ok and after.ok and is_alike:
        ratio = gate.slowdown(before.series(), after.series())
        after.timed_in.times[after] = before.seconds * ratio.value  # so that the two times divide to it
        changes.timed.append(Change(before, after, ratio, _key(*later)))
    else:
        changes.add_untimed(_key(*later), before, after, is_alike)


def _check_targets(targets: Sequence[str], config: Config, sides: list[Side]) -> None:
    known = [*{name: None for side in sides for name in side.experiments}, *enabled(config.kernels)]
    for target in targets:
        if target not in known:
            raise UserError(f'"{target}" is no study, kernel or experiment. {suggestion(target, known)}')


def _raise(error: UserError) -> None:
    raise error


def against(
    revision: str,
    config: Config,
    files: list[Path],
    targets: Sequence[str],
    only: Sequence[str],
    percent: float,
    say: Callable[[str], object],
) -> Changes:
    with scratch_folder() as scratch:
        root, folder, commit = check_out(revision, Path(scratch).resolve())
        say(f"Comparing the working tree with {revision} ({commit}).")
        with machine_lock(timing=False):
            then, now = (
                earlier_side(config, files, targets, Copy(root, folder), say),
                side_of(config, targets),
            )
        _check_targets(targets, config, [then, now])
        hashes = (
            {
                os.path.relpath(path): sha
                for path, sha in side.sources.items()
                if path.resolve().is_relative_to(root)
            }
            for side in (then, now)
        )
        changes = Changes([("revision", commit, "the working tree")], differing_sources(*hashes))
        groups = [group for side in (then, now) for own in side.groups.values() for group in own]
        options = modules_of(groups), describe().usable_cores, now.probes or then.probes
        with (
            machine_lock(timing=True),
            Harness(config.timing, config.budget, config.seed, *options) as harness,
        ):
            earlier = _cases(then, harness, lambda error: say(f"In {revision}: {error}"))
            later = _cases(now, harness, _raise)
            picked = [ids for ids, placed in (later | earlier).items() if is_picked(_key(*placed), only)]
            if not set(picked) & set(earlier):
                raise UserError(
                    f"{revision} has none of these cases. Name studies or kernels whose files are committed, "
                    "and the --configfile that lists them."
                )
            for ids in tqdm(picked, unit="case", leave=False, disable=None):
                _compare(harness, earlier.get(ids), later.get(ids), percent, changes)
    changes.timed.sort(key=lambda change: -change.ratio.value)
    return changes
