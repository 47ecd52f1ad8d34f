"""A study's answer, which says what won, by how much and where, and its numbers for a paper."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from convlab_lab import units
from convlab_lab.analysis import trust
from convlab_lab.analysis.claims import Answer
from convlab_lab.analysis.entries import Entry, entry, not_measured, qualified
from convlab_lab.analysis.run import NotMeasured, Run, TimedGroup, where_measured
from convlab_lab.experiments.study.cause import named_cause
from convlab_lab.experiments.study.suite import Standing, Suite
from convlab_lab.stats import Interval

MOST_NAMED = 3  # in one sentence


def _is_clear(ratio: Interval) -> bool:
    return ratio.above_one and not trust.doubt(ratio)


def _at(suite: Suite, group: TimedGroup) -> str:
    return f" at {suite.place(group)}" if len(suite.groups) > 1 else ""


def _winner(suite: Suite, ranked: list[Standing]) -> str:
    best, baseline = ranked[0], suite.baseline
    if len(ranked) == 1:
        cases = sorted(best.cases.values(), key=lambda case: case.seconds)
        span = " to ".join(dict.fromkeys(c.time + _at(suite, c.timed_in) for c in (cases[0], cases[-1])))
        return f"There is no variant to compare {best.name} with. A call takes {span}."
    tied = [other.name for other in ranked[1:] if not _is_clear(best.lead_over(other))]
    is_baseline = best.example.id == baseline.id
    gain = best.lead_over(ranked[1]) if is_baseline else best.mean
    assert gain
    if reason := trust.doubt(gain):
        return trust.no_answer(suite.name, reason)
    who = units.some([best.name, *tied], MOST_NAMED) + (" tie for fastest" if tied else " is fastest")
    over = f"the next, {ranked[1].name}" if is_baseline else baseline.name
    speed = f"{best.name if tied else 'It'} is {gain} as fast as {over}"
    if len(suite.groups) == 1:
        return f"{who}. {speed}, and takes {next(iter(best.cases.values())).time} per call."
    groups = suite.coverage(best) or f"over {len(suite.groups)} groups"
    return f"{who} overall. {speed}, as the geometric mean {groups}. {_worst_loss(suite, best)}"


def _worst_loss(suite: Suite, best: Standing) -> str:
    losses = [
        (case.over(leader), leader)
        for case in best.cases.values()
        if (leader := case.timed_in.ranked(case.threads)[0]) is not case
    ]
    if not (losses := [pair for pair in losses if _is_clear(pair[0])]):
        return "No variant clearly beats it in any group."
    loss, leader = max(losses, key=lambda pair: pair[0].value)
    return f"Its worst loss is{_at(suite, leader.timed_in)}, where {leader.name} is {loss} as fast."


def _widest_gap(suite: Suite, threads: int) -> str:
    gaps = [(ranked[-1].over(ranked[0]), ranked) for _, n, ranked in suite.contests if n == threads]
    if len(suite.groups) * len(suite.variants) < 3 or not (
        gaps := [pair for pair in gaps if _is_clear(pair[0])]
    ):
        return ""
    gap, (fastest, *_, slowest) = max(gaps, key=lambda pair: pair[0].value)
    return (
        f"The widest gap is {gap}, between {fastest.name} and {slowest.name}{_at(suite, fastest.timed_in)}."
    )


def _is_outvoted(group: TimedGroup, threads: int) -> bool:
    """A variant that remembers its answer says nothing against the baseline's."""
    statuses = [case.status for case in group.listed(threads) if "remember" not in case.reason]
    return statuses.count("wrong") > statuses.count("ok") > 0


def _headline(suite: Suite, threads: int) -> Iterator[str]:
    every = suite.standings[threads]
    most = max(len(standing.speedups) for standing in every)
    if not most:
        yield f"The baseline, {suite.baseline.name}, has no time."
        return
    # A mean over fewer groups could win by leaving out the hard ones.
    ranked = sorted((s for s in every if len(s.speedups) == most), key=lambda standing: -standing.speed)
    yield _winner(suite, ranked)
    yield _widest_gap(suite, threads)
    if partial := [standing.name for standing in every if len(standing.speedups) < most]:
        yield (
            "These variants are not ranked, because they have no "
            f"time{' in some groups' * (len(suite.groups) > 1)}: {units.some(partial, MOST_NAMED)}."
        )
    if any(_is_outvoted(group, threads) for group in suite.groups):
        yield (
            "More variants were wrong than right. Unless the study has a reference, the answer comes from "
            f"the baseline, {suite.baseline.name}, so that may be the wrong one. List a variant that you "
            "trust first."
        )


def answer(name: str, run: Run) -> Answer:
    suite = Suite(name, run)
    if not suite.contests:
        raise NotMeasured("no variant has a time")
    texts = {
        threads: " ".join(filter(None, _headline(suite, threads)))
        for threads in (suite.counts[0], suite.counts[-1])
    }
    if len(texts) > 1:
        texts = {threads: f"On {units.plural(threads, 'thread')}: {text}" for threads, text in texts.items()}
    builds = [case for group in suite.groups for case in group.ranked() if case.id.startswith("build:")]
    mark = " (The builds had a single layout.)" * any(case.layouts == 1 for case in builds)
    causes = where_measured(lambda group: named_cause(run, group), run.find(name, part="cause"))
    return Answer(" ".join(filter(None, [*texts.values(), *causes])) + mark)


def _keys(names: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each id, its name as a part of a key. Names that would be alike are numbered."""
    keys: dict[str, str] = {}
    for id, name in names:
        key = plain = re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-") or "all"
        for number in range(2, len(keys) + 2):
            if key not in keys.values():
                break
            key = f"{plain}-{number}"
        keys[id] = key
    return keys


def _missing(suite: Suite, group: TimedGroup, id: str, threads: int) -> Entry:
    case = group.cases.get((id, threads))
    if case and case.ok:
        return not_measured(f"the baseline, {suite.baseline.name}, has no time here")
    return not_measured(f"{case.status}: {case.reason}" if case else "the group has no such variant")


def results(name: str, run: Run) -> Mapping[str, Any]:
    if not run.find(name, part="cell"):
        return {}
    suite, found = Suite(name, run), {}
    groups = _keys((group.id, suite.place(group)) for group in suite.groups)
    variants = _keys((id, case.name) for id, case in suite.variants.items())
    for threads, standings in suite.standings.items():
        for standing in standings:
            id = standing.example.id
            variant = variants[id] + f"-threads-{threads}" * (len(suite.counts) > 1)
            found[f"mean/{variant}"] = (
                qualified(entry(standing.mean), suite.coverage(standing))
                if standing.mean
                else not_measured("it has a speed-up in no group")
            )
            for group in suite.groups:
                for kind, known in (("time", standing.cases), ("speedup", standing.speedups)):
                    found[f"{groups[group.id]}/{variant}/{kind}"] = (
                        entry(known[group.id]) if group.id in known else _missing(suite, group, id, threads)
                    )
    return {f"study/{name}/{key}": value for key, value in found.items()}
