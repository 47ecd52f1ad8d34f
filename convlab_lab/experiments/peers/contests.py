"""Our best case against the fastest peer, for each shape."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from convlab_lab.analysis.run import Run, TimedCase, TimedGroup
from convlab_lab.convolution.cases import OURS, TORCH
from convlab_lab.experiments.gather import cases as gather
from convlab_lab.experiments.peers.cases import GATHER, KEPT_HEAP, NATIVE, TAILS
from convlab_lab.experiments.peers.model_cases import COMPILED, EAGER, ENABLED, INFERENCE, PEERS, TRAINING
from convlab_lab.experiments.peers.variants import LABELS, LAYOUTS, ONE_SHOT, OPENVINO, PREPARED
from convlab_lab.stats import Interval

MODELS, USES = "models", {"inference": INFERENCE, "training": TRAINING}
# For each comparison of the gather, our variant and its peers.
GATHERS = {
    "gather, fresh result, default malloc": (gather.OURS, gather.ALLOCATING),
    "gather, fresh result, malloc keeps memory": (gather.OURS, tuple(KEPT_HEAP.values())),
    "gather, out=": (gather.OURS_OUT, (gather.SELECT_OUT,)),
}


@dataclass
class Contest:
    family: str
    shape: str
    group: TimedGroup
    threads: int
    ours: TimedCase | None  # None, here and below, if no case of that side has a time
    peer: TimedCase | None
    absent: list[str]  # the labels of the cases that should have run and did not

    @cached_property
    def speedup(self) -> Interval | None:
        return self.peer.over(self.ours) if self.ours and self.peer else None


def _was_outrun(case: TimedCase, by: TimedCase | None) -> bool:
    """Whether it got no rounds only because screening found it too slow."""
    return bool(by and case.status == "skipped" and case.first_call_s > by.seconds)


def _contest(
    family: str,
    shape: str,
    group: TimedGroup,
    threads: int,
    our_ids: Collection[str],
    peer_ids: Collection[str],
) -> Contest:
    ranked = group.ranked(threads)
    ours = next((case for case in ranked if case.id in our_ids), None)
    peers = [case for case in ranked if case.id in peer_ids]
    # The peer that does best against us in neighbouring samples, which drift cannot misrank.
    peer = min(peers, key=lambda case: case.over(ours).value if ours else 0, default=None)
    absent = [
        case.variant
        for case in group.listed(threads)
        if case.id in (*our_ids, *peer_ids) and not case.ok and not _was_outrun(case, peer or ours)
    ]
    return Contest(family, shape, group, threads, ours, peer, absent)


def _places(run: Run, kind: str) -> list[tuple[TimedGroup, int]]:
    groups = (group for group in run.find("peers") if group.id.startswith(f"{kind}:"))
    return [(group, threads) for group in groups for threads in group.thread_counts]


def _ids(group: TimedGroup, side: str, *weights: str) -> set[str]:
    return {
        c.id for c in group.listed() if c.parameters["side"] == side and c.parameters["weights"] in weights
    }


def against_peers(run: Run, kind: str, weights: str) -> list[Contest]:
    """For one kind of group. Training has nothing to prepare, and counts among the prepared."""
    found = []
    for group, threads in _places(run, kind):
        trains = group.parameters.get("training", False)
        if trains and weights != PREPARED:
            continue
        ours = _ids(group, "ours", ONE_SHOT if trains else weights)
        peers = _ids(group, "peer", weights, ONE_SHOT)  # whoever may prepare weights may also choose not to
        names = group.parameters["family"], group.parameters["name_given"]
        if ours:  # the first release prepared weights for one family alone
            found.append(_contest(*names, group, threads, ours, peers))
            is_for_engines = weights == PREPARED and not trains and "dtype" not in group.parameters
            if is_for_engines and not group.has(OPENVINO):  # nor did it race this
                found[-1].absent.append(LABELS[OPENVINO])
    return found


def against_torch(run: Run) -> list[Contest]:
    """Our function and torch's on the same tensors, for each shape and layout."""
    return [
        _contest(
            group.parameters["family"],
            group.parameters["name_given"] + (", channels-last" if suffix else ""),
            group,
            threads,
            [OURS + suffix],
            [TORCH + suffix],
        )
        for group, threads in _places(run, NATIVE)
        for suffix in LAYOUTS.values()
        if group.has(OURS + suffix)
    ]


def _by_width(run: Run, name: str, ours: str, peers: Collection[str]) -> list[Contest]:
    return [
        _contest(name, f"width {group.parameters['width']}", group, threads, [ours], peers)
        for group, threads in (*_places(run, GATHER), *_places(run, TAILS))
        if any(map(group.has, peers))
    ]


def gathers(run: Run) -> list[Contest]:
    return [contest for name, sides in GATHERS.items() for contest in _by_width(run, name, *sides)]


def against_copy(run: Run) -> list[Contest]:
    return _by_width(run, "gather", gather.OURS, [gather.COPY])


def models(run: Run) -> list[Contest]:
    return [
        _contest(MODELS, group.parameters["model"], group, threads, [COMPILED], PEERS)
        for group, threads in _places(run, INFERENCE)
    ]


def under_enable(run: Run) -> list[Contest]:
    """Each model under `enable` and without it, in each layout."""
    return [
        _contest(
            use,
            group.parameters["model"] + (", channels-last" if suffix else ""),
            group,
            threads,
            [ENABLED + suffix],
            [EAGER + suffix],
        )
        for use, kind in USES.items()
        for group, threads in _places(run, kind)
        for suffix in LAYOUTS.values()
    ]
