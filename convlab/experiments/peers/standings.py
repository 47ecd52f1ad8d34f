"""Our operators against the fastest peer for each shape, and against the speed targets."""

from collections.abc import Iterator
from dataclasses import dataclass

from convlab import stats
from convlab.analysis.run import Run, TimedCase, TimedGroup, where_measured
from convlab.convolution.cases import OURS, TORCH
from convlab.experiments.gather import cases as gather
from convlab.experiments.peers.cases import LAYOUTS, ONE_SHOT, PREPARED, PREPARED_FAMILY
from convlab.stats import Interval

FRESH, REUSED = "gather, fresh result", "gather, out="
FAMILY_TARGETS = {"image": 2.5, "depthwise": 1.5, f"{PREPARED_FAMILY}, {PREPARED}": 1.3, "signal": 2.0}
GATHER_TARGET, STEADINESS_TARGET, NO_LOSS_TARGET = 1.25, 1.2, 0.95


@dataclass
class Contest:
    family: str
    shape: str
    ours: TimedCase
    peer: TimedCase

    @property
    def speedup(self) -> Interval:
        return self.peer.over(self.ours)


@dataclass
class Standing:
    name: str
    target: str
    threads: int
    measured: str
    met: bool | None  # None: not measured


def _contests_in(group: TimedGroup, threads: int) -> Iterator[Contest]:
    ranked, parameters = group.ranked(threads), group.parameters
    sides: dict[str, tuple[list[TimedCase], list[TimedCase]]] = {}
    if "family" in parameters:
        for weights in (ONE_SHOT, PREPARED):
            name = parameters["family"] + (f", {PREPARED}" if weights == PREPARED else "")
            ours = [c for c in ranked if (c.parameters["side"], c.parameters["weights"]) == ("ours", weights)]
            # Whoever may prepare weights may also choose not to.
            peers = [
                c
                for c in ranked
                if c.parameters["side"] == "peer" and c.parameters["weights"] in (weights, ONE_SHOT)
            ]
            sides[name] = ours, peers
    else:
        for name, ours_name, peer_names in (
            (FRESH, gather.OURS, gather.ALLOCATING),
            (REUSED, gather.OURS_OUT, [gather.SELECT_OUT]),
        ):
            sides[name] = (
                [c for c in ranked if c.id == ours_name],
                [c for c in ranked if c.id in peer_names],
            )
    shape = parameters.get("name_given") or f"width {parameters['width']}"
    for name, (ours, peers) in sides.items():
        if ours and peers:
            # The peer that does best against us in neighbouring samples, which drift cannot misrank.
            yield Contest(name, shape, ours[0], min(peers, key=lambda peer: peer.over(ours[0]).value))


def contests(run: Run) -> list[Contest]:
    return [c for group in run.groups("peers") for n in group.thread_counts for c in _contests_in(group, n)]


def against_torch(run: Run) -> list[Contest]:
    """convlab.conv2d and F.conv2d on the same tensors, for each shape and layout."""

    def contest(place: tuple[TimedGroup, int, str]) -> Contest:
        group, threads, suffix = place
        ours, torch = group.case(OURS + suffix, threads), group.case(TORCH + suffix, threads)
        return Contest(
            group.parameters["family"],
            group.parameters["name_given"] + (", channels-last" if suffix else ""),
            ours,
            torch,
        )

    places = [
        (g, n, suffix) for g in run.groups("peers") for n in g.thread_counts for suffix in LAYOUTS.values()
    ]
    return list(where_measured(contest, places))


def _unsteadiness(group: TimedGroup, threads: int) -> float:
    ours, copy = (group.case(variant, threads) for variant in (gather.OURS, gather.COPY))
    return (ours.percentile(99) / ours.median) / (copy.percentile(99) / copy.median)


def _standings_at(
    run: Run, threads: int, every: list[Contest], same_tensors: list[Contest]
) -> Iterator[Standing]:
    def standing(name: str, target: str, measured: str, met: bool) -> Standing:
        return Standing(name, target, threads, measured or "not measured", met if measured else None)

    groups = run.groups("peers")
    for family, target in FAMILY_TARGETS.items():
        ratios = [contest.speedup.value for contest in every if contest.family == family]
        shapes = sum(group.parameters.get("family") == family.partition(",")[0] for group in groups)
        mean = stats.geometric_mean(ratios) if ratios else 0
        measured = f"{mean:.2f}× over {len(ratios)} of {shapes} shapes" if ratios else ""
        yield standing(
            family, f"geometric mean ≥ {target:g}×", measured, mean >= target and len(ratios) == shapes
        )
    for name, target, members in (
        ("any one shape, against F.conv2d", NO_LOSS_TARGET, same_tensors),
        (FRESH, GATHER_TARGET, [contest for contest in every if contest.family == FRESH]),
        (REUSED, GATHER_TARGET, [contest for contest in every if contest.family == REUSED]),
    ):
        worst = min(members, key=lambda contest: contest.speedup.value, default=None)
        measured = f"worst {worst.speedup} ({worst.shape})" if worst else ""
        yield standing(name, f"each ≥ {target:g}×", measured, bool(worst and worst.speedup.value >= target))
    tails = list(where_measured(lambda group: _unsteadiness(group, threads), groups))
    measured = f"worst {max(tails):.2f}×" if tails else ""
    yield standing(
        "gather, p99/p50 over a copy's",
        f"each ≤ {STEADINESS_TARGET:g}×",
        measured,
        max(tails, default=0) <= STEADINESS_TARGET,
    )


def standings(run: Run) -> list[Standing]:
    every, same_tensors = contests(run), against_torch(run)
    found: list[Standing] = []
    for threads in sorted({n for group in run.groups("peers") for n in group.thread_counts}):
        at_count = ([c for c in members if c.ours.threads == threads] for members in (every, same_tensors))
        found += _standings_at(run, threads, *at_count)
    return found
