"""Whole models against the fastest peers, and under `enable` against themselves."""

from convlab_lab.analysis.run import Run, TimedGroup
from convlab_lab.experiments.peers import contests
from convlab_lab.experiments.peers.model_cases import COMPILED, EAGER, INDUCTOR, OPTIMIZED
from convlab_lab.experiments.peers.variants import MNN, NCNN, ONNX, OPENVINO
from convlab_lab.report.document import NOT_MEASURED, Parts, Quantity, Table, time_of, times

COLUMNS = (EAGER, OPTIMIZED, INDUCTOR, ONNX, OPENVINO, MNN, NCNN, COMPILED)


def _best_time(group: TimedGroup, threads: int, way: str) -> str:
    ranked = [case for case in group.ranked(threads) if case.id.removesuffix("-last") == way]
    return time_of(ranked[0]) if ranked else NOT_MEASURED


def races(run: Run) -> Parts:
    if not (every := contests.models(run)):
        return
    rows, ways = [], [way for way in COLUMNS if any(contest.group.has(way) for contest in every)]
    for contest in sorted(every, key=lambda contest: contest.threads):
        group = contest.group
        rows.append(
            [
                contest.shape,
                Quantity(contest.threads),
                *(_best_time(group, contest.threads, way) for way in ways),
                contest.peer.variant if contest.peer else "",
                times(contest.speedup) if contest.speedup else NOT_MEASURED,
            ]
        )
    caption = (
        "Whole models at batch size 1 in float32. torch and convlab.optimize each use the memory format in "
        "which they are faster. The speed-up is that of convlab.compile over the fastest peer. The time to "
        "compile is not counted for any of them."
    )
    columns = ["model", "threads", *map(group.label_of, ways), "fastest peer", "speed-up"]
    yield Table("peers-models", caption, columns, rows)


def under_enable(run: Run) -> Parts:
    rows = [
        [
            contest.family,
            contest.shape,
            Quantity(contest.threads),
            *(time_of(case) if case else NOT_MEASURED for case in (contest.peer, contest.ours)),
            times(contest.speedup) if contest.speedup else NOT_MEASURED,
        ]
        for contest in contests.under_enable(run)
    ]
    caption = (
        "Each model under convlab.enable(), against the same model in the same memory format without it. "
        "Training is the forward pass and the gradient of every parameter, at batch size 1."
    )
    columns = ["use", "model", "threads", "torch", "convlab.enable", "speed-up"]
    yield Table("peers-enable", caption, columns, rows, folded=True)
