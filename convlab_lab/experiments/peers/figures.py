"""Our operators against the fastest peers."""

from collections.abc import Iterable
from functools import partial
from itertools import cycle

from convlab_lab import units
from convlab_lab.analysis.run import Run, TimedCase
from convlab_lab.experiments.limits import shares as limits
from convlab_lab.experiments.peers import avx2, contests, means, model_figures
from convlab_lab.experiments.peers.cases import AVX2, NATIVE
from convlab_lab.experiments.peers.contests import Contest
from convlab_lab.experiments.peers.means import Standing
from convlab_lab.experiments.peers.variants import ONE_SHOT, PREPARED
from convlab_lab.looks import GREEN, GREY, Look
from convlab_lab.report import charts, frames
from convlab_lab.report.document import (
    NOT_MEASURED,
    Parts,
    Picture,
    Quantity,
    Table,
    pages,
    percent,
    time_of,
    times,
)
from convlab_lab.stats import Interval

ROWS_A_FIGURE = 48
SPEEDUP = frames.speedup_over("the fastest peer")


def _table_of_means(name: str, caption: str, standings: Iterable[Standing]) -> Table:
    rows = [
        [
            s.name,
            Quantity(s.threads),
            times(s.mean) if s.mean else NOT_MEASURED,
            Quantity(len(s.timed), partial(_count_of, len(s.members))),
            *([times(s.timed[0][0]), s.timed[0][1]] if s.timed else ["", ""]),
            ", ".join(s.absent),
        ]
        for s in standings
    ]
    columns = ["family", "threads", "geometric mean", "shapes", "worst", "worst shape", "have no time"]
    return Table(name, caption, columns, rows)


def _count_of(total: int, count: float) -> str:
    return f"{count:g}" + f" of {total}" * (count < total)


def family_means(run: Run) -> Parts:
    run.groups("peers")  # raises NotMeasured if there are none
    caption = (
        "convlab's speed-up over the fastest peer, which is the fastest other library on each shape. Both "
        "prepare their weights before timing, except in training. A peer under “have no time” was too slow "
        "to wait for or could not run, and the report's last table says which."
    )
    yield _table_of_means("peers-means", caption, [*means.main_standings(run), *means.other_standings(run)])

    name, caption = (
        "peers-means-avx2",
        "The same speed-ups, with convlab and the peers limited to AVX2 instructions.",
    )
    if held := contests.against_peers(run, AVX2, PREPARED):
        yield _table_of_means(name, f"{caption} {avx2.CAVEAT}", means.standings(held))
    else:
        reason = avx2.why_not(run.host["architecture"], run.host["features"])
        row = [NOT_MEASURED, reason or "the run timed none of the families of shapes that peers.avx2 names"]
        yield Table(name, caption, ["result", "reason"], [row])

    caption = "convlab's speed-up over the fastest peer when neither prepares its weights before timing."
    one_shot = contests.against_peers(run, NATIVE, ONE_SHOT)
    yield _table_of_means("peers-one-shot", caption, means.standings(one_shot))


def steadiness(run: Run) -> Parts:
    rows = [
        [c.shape, Quantity(c.threads), times(means.unsteadiness(c.ours, c.peer))]
        for c in contests.against_copy(run)
        if c.ours and c.peer
    ]
    caption = (
        "How much gather_rows varies from call to call, relative to a plain copy. The variation of each is "
        "its 99th percentile time divided by its median time."
    )
    yield Table("peers-steadiness", caption, ["rows", "threads", "against a copy"], rows, folded=True)


def _pictures(name: str, subject: str, every: list[Contest]) -> Parts:
    timed: dict[str, list[tuple[str, Interval]]] = {}
    for contest in every:
        if contest.speedup:
            row = contest.shape if contest.family == contests.MODELS else f"{contest.family}: {contest.shape}"
            timed.setdefault(row, []).append((units.plural(contest.threads, "thread"), contest.speedup))
    counts = sorted({contest.threads for contest in every})
    shades = cycle([GREEN, "black", GREY])
    looks = {
        units.plural(n, "thread"): Look(shade, marker)
        for n, shade, marker in zip(counts, shades, cycle("Dos^"))
    }
    for page_name, page in pages(name, list(timed), ROWS_A_FIGURE):
        rows = [{"series": series, "row": row, **SPEEDUP.of(r)} for row in page for series, r in timed[row]]
        shown = [ratio for row in page for _, ratio in timed[row]]
        wins, losses = sum(r.above_one for r in shown), sum(r.differs and not r.above_one for r in shown)
        yield Picture(
            page_name,
            f"{subject}, convlab is faster than the fastest peer in {wins} of {len(shown)} comparisons and "
            f"slower in {losses}. There is no clear difference in {len(shown) - wins - losses}.",
            charts.dots(rows, SPEEDUP, looks),
        )


def speedups(run: Run) -> Parts:
    prepared, one_shot = (contests.against_peers(run, NATIVE, weights) for weights in (PREPARED, ONE_SHOT))
    if {c.family for c in one_shot} <= {c.family for c in prepared}:
        yield from _pictures("peers", "With prepared weights", prepared)
    else:  # the first release prepared weights for one family alone
        yield from _pictures("peers", "Without prepared weights", one_shot)
    yield from _pictures(
        "peers-avx2",
        "With convlab and the peers limited to AVX2",
        contests.against_peers(run, AVX2, PREPARED),
    )
    yield from _pictures("peers-models", "On whole models under convlab.compile", contests.models(run))
    yield from _pictures("peers-gather", "When looking up rows", contests.gathers(run))


def share_of_peak(run: Run, case: TimedCase) -> str:
    """Of a direct kernel alone, and without the taps in the padding, so that all that counts was done."""
    facts = case.parameters
    if facts.get("algorithm") != "direct":
        return ""
    if "unavoidable_flops" not in facts and facts.get("padding"):
        return NOT_MEASURED  # the first release stored only the count that includes those taps
    lanes = 0.5 if facts.get("dtype") == "float64" else 1
    rate = facts.get("unavoidable_flops", case.flops) / case.seconds
    return percent(rate / (limits.fma_peak(run, case.threads) * lanes))


def _time(case: TimedCase | None) -> str:
    return time_of(case) if case else NOT_MEASURED


def _shape_table(run: Run, name: str, caption: str, every: list[Contest], folded: bool = True) -> Table:
    columns = ["family", "shape", "threads", "peer", "peer's time", "ours", "algorithm", "speed-up"]
    rows = [
        [
            c.family,
            c.shape,
            Quantity(c.threads),
            c.peer.variant if c.peer else "",
            _time(c.peer),
            _time(c.ours),
            c.ours.parameters.get("algorithm", "") if c.ours else "",
            times(c.speedup) if c.speedup else NOT_MEASURED,
            share_of_peak(run, c.ours) if c.ours else "",
            percent(limits.share_of_bandwidth(run, c.ours)) if c.ours else "",
        ]
        for c in every
    ]
    return Table(name, caption, [*columns, "FMA peak", "copy bandwidth"], rows, folded)


def shapes(run: Run) -> Parts:
    caption = (
        "Each shape against its fastest peer, both in their best memory format and with prepared weights. "
        "“FMA peak” is convlab's share of the CPU's peak rate of multiply-adds. It is given only for the "
        "direct algorithm, and does not count multiplications by the padding. It can exceed 100% if the "
        "machine was slower while the peak was measured. The share of the copy bandwidth exceeds 100% where "
        "the data stays in a cache."
    )
    every = [*contests.against_peers(run, NATIVE, PREPARED), *contests.gathers(run)]
    yield _shape_table(run, "peers-shapes", caption, every, folded=False)
    caption = (
        "Each shape, with convlab and the peers limited to AVX2. The FMA peak is still measured with the "
        "CPU's widest vectors."
    )
    yield _shape_table(run, "peers-shapes-avx2", caption, contests.against_peers(run, AVX2, PREPARED))
    caption = "Each shape when neither convlab nor the peer prepares its weights before timing."
    yield _shape_table(run, "peers-shapes-one-shot", caption, contests.against_peers(run, NATIVE, ONE_SHOT))
    caption = (
        "convlab's function against torch's on the same tensors. On a large shape, torch's may have been too "
        "slow to time."
    )
    yield _shape_table(run, "peers-same-tensors", caption, contests.against_torch(run))


PARTS = [family_means, model_figures.races, speedups, shapes, model_figures.under_enable, steadiness]
