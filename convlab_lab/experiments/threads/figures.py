"""Figures and tables of the threads experiment."""

from convlab_lab.analysis.run import Run
from convlab_lab.convolution.cases import TORCH
from convlab_lab.convolution.looks import convolution_looks
from convlab_lab.experiments.threads.cases import LADDER
from convlab_lab.experiments.threads.claims import BY_SIZE, by_size, operations, size_label
from convlab_lab.looks import MARKERS, Look
from convlab_lab.report import charts, frames
from convlab_lab.report.document import Parts, Picture, Quantity, Table, pages, speedup, time_of
from convlab_lab.report.frames import Measure

THREADS = charts.Scale("threads", "threads")
OVER_TORCH = Measure("time", "ratio", "time / F.conv2d's time")


def scaling(run: Run) -> Parts:
    every = run.groups("threads", part="scaling") + run.find("threads", part="workload")
    for name, groups in pages("threads-scaling", [group for group in every if group.ranked()], 6):
        counts = groups[0].thread_counts
        gains = [
            one.over(many)
            for group in groups
            for one in group.ranked(counts[0])
            for many in group.ranked(counts[-1])
            if one.id == many.id
        ]
        gains.sort(key=lambda gain: gain.value)
        caption = "Only one thread count was run."
        if len(counts) > 1 and gains:
            caption = (
                f"On {counts[-1]} threads the variants are {gains[0].factor} to {gains[-1].factor} as fast "
                f"as on {counts[0]}."
            )
        rows = [
            frames.timed(
                case,
                panel=group.parameters.get("name_given") or f"{size_label(group)} kernel",
                threads=case.threads,
            )
            for group in groups
            for case in group.listed()
            if case.ok
        ]
        missing = {c.name: c for group in groups for c in group.listed() if not c.ok}
        caption += "".join(
            f" {c.name} has no time for {c.timed_in.name} ({c.status}: {c.reason})." for c in missing.values()
        )
        yield Picture(name, caption, charts.lines(rows, THREADS, convolution_looks(run.config)))


def verdicts_by_size(run: Run) -> Parts:
    rows = [
        [claim, size, verdict.word, measured]
        for claim in BY_SIZE
        for size, (verdict, measured) in by_size(run, claim)
    ]
    yield Table(
        "threads-by-size",
        "Each claim at each kernel size.",
        ["claim", "size", "verdict", "measured"],
        rows,
        folded=True,
    )


def vectors(run: Run) -> Parts:
    groups = run.groups("threads", part="vectors")
    ratios = [
        (size_label(group), case, case.over(group.case(TORCH)))
        for id in LADDER
        for group in groups
        for case in group.ranked()
        if case.id == id
    ]
    if not ratios:
        return
    size, case, slowest = max(ratios, key=lambda found: found[2].value)
    caption = (
        "The effect of using narrower vector instructions, or none, on one thread. The slowest variant is "
        f"“{case.name}” at {size}, which takes {slowest} as long as F.conv2d. Each series is a kernel size."
    )
    looks = {
        size_label(group): Look(str(0.7 * (1 - number / len(groups))), MARKERS[number % 5])
        for number, group in enumerate(groups, 1)
    }
    rows = [{"series": size, "row": case.name, **OVER_TORCH.of(ratio)} for size, case, ratio in ratios]
    yield Picture("threads-vectors", caption, charts.dots(rows, OVER_TORCH, looks))


def cases(run: Run) -> Parts:
    yield Table(
        "threads-cases",
        "Every case, against its baseline on the same number of threads. “Cores used” is one process's CPU "
        "time divided by its wall time, and includes the time that idle threads spend spinning.",
        ["group", "variant", "threads", "time", "baseline", "speed-up", "cores used", "MFLOP"],
        [
            [
                group.name,
                case.variant,
                Quantity(case.threads),
                time_of(case),
                case.baseline,
                speedup(group, case),
                Quantity(case.cores_used, "{:.1f}".format),
                Quantity(operations(case) / 1e6),
            ]
            for group in run.groups("threads")
            for case in group.listed()
            if case.ok
        ],
        folded=True,
    )


PARTS = [scaling, vectors, verdicts_by_size, cases]
