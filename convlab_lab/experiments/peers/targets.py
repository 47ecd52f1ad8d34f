"""The speed targets, and what a run says of each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from convlab_lab import stats, units
from convlab_lab.analysis.claims import INCONCLUSIVE, NOT_MEASURED, REPRODUCED, Verdict, all_of, within
from convlab_lab.analysis.experiment import Numbers
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase
from convlab_lab.experiments.peers import contests
from convlab_lab.experiments.peers.cases import NATIVE
from convlab_lab.experiments.peers.contests import Contest
from convlab_lab.experiments.peers.variants import PREPARED
from convlab_lab.stats import Interval

# The geometric mean of the speed-ups over each shape's fastest peer.
FAMILY_TARGETS = {
    "image": 3.0,
    "signal": 3.0,
    "dense": 2.0,
    "depthwise": 1.6,
    "pointwise": 1.05,
    "strided": 1.05,
    "sequence": 1.3,
    "transposed": 1.3,
    "volume": 2.0,
    "training": 1.7,
}
GATHER_TARGET, STEADINESS_TARGET, NO_LOSS_TARGET = 1.25, 1.2, 0.95
MODELS_TARGET, EACH_MODEL_TARGET, ENABLE_TARGET = 1.2, 0.85, 0.97
MET, MISSED, REACHED = "met", "missed", "reached, but incomplete"


@dataclass
class Standing:
    name: str
    threads: int
    target: str
    measured: str
    verdict: Verdict  # of the interval alone
    absent: list[str]  # the labels of the cases that should have run and did not

    @property
    def result(self) -> str:
        if self.verdict in (INCONCLUSIVE, NOT_MEASURED):
            return self.verdict.word
        if self.verdict != REPRODUCED:
            return MISSED
        return REACHED if self.absent else MET


def geometric_mean(ratios: Sequence[Interval]) -> Interval:
    """Of ratios that were timed apart. Adding their half-widths as squares errs on the wide side."""
    below = math.hypot(*(math.log(ratio.value / ratio.low) for ratio in ratios)) / len(ratios)
    above = math.hypot(*(math.log(ratio.high / ratio.value) for ratio in ratios)) / len(ratios)
    centre = float(np.log([ratio.value for ratio in ratios]).mean())
    cases = (case for ratio in ratios for case in ratio.cases)
    return Interval(centre, centre - below, centre + above).exp().of(*cases)


def _absent(members: list[Contest]) -> list[str]:
    return list(dict.fromkeys(label for contest in members for label in contest.absent))


def _unmeasured(name: str, threads: int, target: str, members: list[Contest]) -> Standing:
    reason = "one side has no time" if members else "the run has no such race"
    return Standing(name, threads, target, reason, NOT_MEASURED, _absent(members))


def mean_of(members: list[Contest], noun: str = "shape") -> tuple[Interval, str] | None:
    """The geometric mean, and a phrase that gives it with the number of shapes behind it."""
    if not (ratios := [contest.speedup for contest in members if contest.speedup]):
        return None
    mean, part = geometric_mean(ratios), f"{len(ratios)} of " * (len(ratios) < len(members))
    return mean, f"{mean} over {part}{units.plural(len(members), noun)}"


def _mean_at_least(
    family: str, threads: int, least: float, members: list[Contest], noun: str = "shape"
) -> Standing:
    target = f"geometric mean ≥ {least:g}×"
    if not (found := mean_of(members, noun)):
        return _unmeasured(family, threads, target, members)
    mean, measured = found
    is_whole = all(contest.speedup for contest in members)
    verdict = within(mean, least, math.inf) if is_whole else INCONCLUSIVE
    return Standing(family, threads, target, measured, verdict, _absent(members))


def _each_at_least(name: str, threads: int, least: float, members: list[Contest]) -> Standing:
    target = f"each ≥ {least:g}×"
    ratios = [(contest.speedup, contest.shape) for contest in members if contest.speedup]
    if not ratios:
        return _unmeasured(name, threads, target, members)
    worst, shape = min(ratios, key=lambda pair: pair[0].value)
    verdict = all_of(within(ratio, least, math.inf) for ratio, _ in ratios)
    return Standing(name, threads, target, f"worst {worst} ({shape})", verdict, _absent(members))


def _tails(case: TimedCase, rounds: np.ndarray) -> np.ndarray:
    """The logarithm of p99 over p50, in each of these rounds."""
    series = case.series()
    times = (series.value[series.round == index] for index in rounds)
    return np.log([np.percentile(each, 99) / np.median(each) for each in times])


def _unsteadiness(ours: TimedCase, copy: TimedCase) -> Interval:
    rounds = np.intersect1d(ours.samples["round"], copy.samples["round"])
    differences = _tails(ours, rounds) - _tails(copy, rounds)
    return stats.mean_interval(differences, min(ours.looks, copy.looks)).exp()


def _steadiness(threads: int, members: list[Contest]) -> Standing:
    name, target = "gather, p99/p50 over a copy's", f"each ≤ {STEADINESS_TARGET:g}×"
    ratios = [(_unsteadiness(c.ours, c.peer), c.shape) for c in members if c.ours and c.peer]
    if not ratios:
        return _unmeasured(name, threads, target, members)
    worst, shape = max(ratios, key=lambda pair: pair[0].value)
    verdict = all_of(within(ratio, 0, STEADINESS_TARGET) for ratio, _ in ratios)
    return Standing(name, threads, target, f"worst {worst} ({shape})", verdict, _absent(members))


def thread_counts(run: Run) -> list[int]:
    return sorted({threads for group in run.find("peers") for threads in group.thread_counts})


def among(every: list[Contest], threads: int, family: str | None = None) -> list[Contest]:
    return [contest for contest in every if contest.threads == threads and family in (None, contest.family)]


def family_standings(run: Run, kind: str) -> Iterator[Standing]:
    every = contests.against_peers(run, kind, PREPARED)
    for family, least in FAMILY_TARGETS.items():
        for threads in thread_counts(run):
            yield _mean_at_least(family, threads, least, among(every, threads, family))


def model_standings(run: Run) -> Iterator[Standing]:
    counts, compiled, enabled = thread_counts(run), contests.models(run), contests.under_enable(run)
    for threads in counts:
        yield _mean_at_least("models, compiled", threads, MODELS_TARGET, among(compiled, threads), "model")
    for threads in counts:
        yield _each_at_least("any one model, compiled", threads, EACH_MODEL_TARGET, among(compiled, threads))
    for use in contests.USES:
        for threads in counts:
            name = f"any one model under enable, against torch, in {use}"
            yield _each_at_least(name, threads, ENABLE_TARGET, among(enabled, threads, use))


def other_standings(run: Run) -> Iterator[Standing]:
    counts, same_tensors = thread_counts(run), contests.against_torch(run)
    gathers, copies = contests.gathers(run), contests.against_copy(run)
    for threads in counts:
        name = "any one shape, against torch's function"
        yield _each_at_least(name, threads, NO_LOSS_TARGET, among(same_tensors, threads))
    for name in contests.GATHERS:
        for threads in counts:
            yield _each_at_least(name, threads, GATHER_TARGET, among(gathers, threads, name))
    for threads in counts:
        yield _steadiness(threads, among(copies, threads))


def open_cases(run: Run) -> list[TimedCase]:
    """The cases behind a family's inconclusive target, and behind any other that looks set to be missed."""
    others = [*model_standings(run), *other_standings(run)]
    standings = [*family_standings(run, NATIVE), *(s for s in others if s.verdict.lean < 0)]
    return [case for standing in standings for case in standing.verdict.undecided]


def _mean(family: str, place: int, run: Run) -> Interval:
    """At the fewest threads (0) or the most (-1)."""
    every = (
        contests.models(run) if family == contests.MODELS else contests.against_peers(run, NATIVE, PREPARED)
    )
    members = among(every, thread_counts(run)[place], family) if every else []
    if not (members and all(contest.speedup for contest in members) and (found := mean_of(members))):
        raise NotMeasured(f"the run has no complete race of {family}")
    return found[0]


NUMBERS: Numbers = {
    f"{family}/{threads}-threads": partial(_mean, family, place)
    for family in (*FAMILY_TARGETS, contests.MODELS)
    for threads, place in (("fewest", 0), ("most", -1))
}
