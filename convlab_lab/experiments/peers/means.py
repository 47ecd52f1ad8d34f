"""Our speed-up over the peers for each family of shapes: its mean, and its worst case."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from convlab_lab import stats, units
from convlab_lab.analysis import trust
from convlab_lab.analysis.claims import Answer
from convlab_lab.analysis.experiment import Numbers
from convlab_lab.analysis.means import geometric_mean
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase
from convlab_lab.experiments.peers import contests
from convlab_lab.experiments.peers.cases import NATIVE
from convlab_lab.experiments.peers.config import FAMILIES
from convlab_lab.experiments.peers.contests import MODELS, Contest
from convlab_lab.experiments.peers.variants import ONE_SHOT, PREPARED
from convlab_lab.stats import Interval

PRECISE = 1.05  # a ratio that is known within this factor needs no more rounds


@dataclass
class Standing:
    """The contests of one family at one thread count."""

    name: str
    threads: int
    members: list[Contest]

    @cached_property
    def timed(self) -> list[tuple[Interval, str]]:
        """The speed-up and the name of each shape that has one, the worst first."""
        found = [(contest.speedup, contest.shape) for contest in self.members if contest.speedup]
        return sorted(found, key=lambda pair: pair[0].value)

    @property
    def mean(self) -> Interval | None:
        return geometric_mean([ratio for ratio, _ in self.timed]) if self.timed else None

    @property
    def absent(self) -> list[str]:
        """The labels of the cases that should have run and have no time."""
        return list(dict.fromkeys(label for contest in self.members for label in contest.absent))


def standings(every: list[Contest], name: str = "{}") -> list[Standing]:
    """`name` says what to call a family."""
    members: dict[tuple[str, int], list[Contest]] = {}
    for contest in every:
        members.setdefault((contest.family, contest.threads), []).append(contest)
    return [Standing(name.format(family), threads, found) for (family, threads), found in members.items()]


def main_standings(run: Run) -> list[Standing]:
    """Of layers with prepared weights, and of whole models."""
    return standings([*contests.against_peers(run, NATIVE, PREPARED), *contests.models(run)])


def other_standings(run: Run) -> Iterator[Standing]:
    yield from standings(contests.under_enable(run), "models under enable against torch, {}")
    same_tensors = contests.against_torch(run)
    for threads in sorted({contest.threads for contest in same_tensors}):
        members = [contest for contest in same_tensors if contest.threads == threads]
        yield Standing("every shape against torch's function", threads, members)
    yield from standings(contests.gathers(run))


def _tails(case: TimedCase, rounds: np.ndarray) -> np.ndarray:
    """The logarithm of p99 over p50, in each of these rounds."""
    series = case.series()
    times = (series.value[series.round == index] for index in rounds)
    return np.log([np.percentile(each, 99) / np.median(each) for each in times])


def unsteadiness(ours: TimedCase, copy: TimedCase) -> Interval:
    rounds = np.intersect1d(ours.samples["round"], copy.samples["round"])
    differences = _tails(ours, rounds) - _tails(copy, rounds)
    return stats.mean_interval(differences, min(ours.looks, copy.looks)).exp()


def _is_open(ratio: Interval) -> bool:
    return ratio.low < 1 < ratio.high and ratio.high > PRECISE**2 * ratio.low


def open_cases(run: Run) -> list[Any]:
    """The cases behind a mean that may be a gain or a loss, and behind a shape that looks like a loss."""
    main = main_standings(run)
    ratios = [mean for standing in main if (mean := standing.mean)]
    ratios += [r for s in (*main, *other_standings(run)) for r, _ in s.timed[:1] if r.value < 1]
    return [case for ratio in ratios if _is_open(ratio) for case in ratio.cases]


def answer(run: Run) -> Answer:
    """At the fewest threads."""
    found = main_standings(run) or standings(contests.against_peers(run, NATIVE, ONE_SHOT))
    found = found or standings(contests.gathers(run))
    threads = min((standing.threads for standing in found), default=1)
    means = [(mean, s.name) for s in found if s.threads == threads and (mean := s.mean)]
    if not means:
        raise NotMeasured("no shape has a time on both sides")
    clear = sorted((pair for pair in means if not trust.doubt(pair[0])), key=lambda pair: pair[0].value)
    if not clear:
        return Answer(trust.no_answer("peers", trust.doubt(means[0][0])))
    span = " to ".join(dict.fromkeys(f"{mean} ({name})" for mean, name in (clear[0], clear[-1])))
    text = f"On {units.plural(threads, 'thread')}, convlab's mean speed-up over the fastest peer is {span}."
    if losses := [name for mean, name in clear if mean.differs and mean.value < 1]:
        text += f" It is clearly slower on these families of shapes: {units.listing(losses)}."
    if noisy := [f"“{name}”" for mean, name in means if trust.doubt(mean)]:
        text += f" The run is too noisy to judge {units.listing(noisy)}. {trust.measure_again('peers')}"
    cases = (case for group in run.groups("peers") for case in group.listed())
    raced = (c.variant.partition(",")[0] for c in cases if c.ok and c.parameters.get("side") == "peer")
    peers = units.listing(dict.fromkeys(raced))
    return Answer(
        text,
        notes=[f"The peers (other libraries) that this run timed on single layers are {peers}."]
        * bool(peers),
    )


def _mean(family: str, place: int, run: Run) -> Interval:
    """At the fewest threads (0) or the most (-1)."""
    counts = sorted({threads for group in run.find("peers") for threads in group.thread_counts})
    every = contests.models(run) if family == MODELS else contests.against_peers(run, NATIVE, PREPARED)
    for standing in standings(every):
        is_whole = (standing.name, standing.threads) == (family, counts[place]) and all(
            contest.speedup for contest in standing.members
        )
        if is_whole and standing.mean:
            return standing.mean
    raise NotMeasured(f"the run did not time both convlab and a peer on every shape of {family}")


NUMBERS: Numbers = {
    f"{family}/{threads}-threads": partial(_mean, family, place)
    for family in (*FAMILIES, MODELS)
    for threads, place in (("fewest", 0), ("most", -1))
}
