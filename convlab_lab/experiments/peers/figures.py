"""Our operators against the fastest peers."""

from collections.abc import Iterable

from convlab_lab import units
from convlab_lab.analysis.run import Run, TimedCase
from convlab_lab.experiments.limits import shares as limits
from convlab_lab.experiments.peers import avx2, contests, model_figures
from convlab_lab.experiments.peers import targets as goals
from convlab_lab.experiments.peers.cases import AVX2, NATIVE
from convlab_lab.experiments.peers.contests import Contest
from convlab_lab.experiments.peers.variants import ONE_SHOT, PREPARED
from convlab_lab.report import drawing
from convlab_lab.report.document import NOT_MEASURED, Parts, Picture, Quantity, Table, percent, time_of, times
from convlab_lab.stats import Interval

ROWS_A_FIGURE = 48


def _target_table(name: str, caption: str, standings: Iterable[goals.Standing]) -> Table:
    rows = [
        [s.name, Quantity(s.threads), s.target, s.measured, s.result, ", ".join(s.absent)] for s in standings
    ]
    return Table(name, caption, ["family", "threads", "target", "measured", "result", "did not run"], rows)


def targets(run: Run) -> Parts:
    run.groups("peers")  # raises NotMeasured if there are none
    caption = (
        "Speed-up over the fastest peer, with weights prepared on both sides except in training. A target is "
        "met if the whole interval reaches it and every peer ran."
    )
    standings = [
        *goals.family_standings(run, NATIVE),
        *goals.model_standings(run),
        *goals.other_standings(run),
    ]
    yield _target_table("peers-targets", caption, standings)

    name, caption = "peers-targets-avx2", "The same with both sides held to AVX2."
    if contests.against_peers(run, AVX2, PREPARED):
        yield _target_table(name, f"{caption} {avx2.CAVEAT}", goals.family_standings(run, AVX2))
    else:
        reason = avx2.why_not(run.host["architecture"], run.host["features"])
        row = [NOT_MEASURED, reason or "the run raced no family that peers.avx2 names"]
        yield Table(name, caption, ["result", "reason"], [row])


def one_shot_means(run: Run) -> Parts:
    every = contests.against_peers(run, NATIVE, ONE_SHOT)
    rows = [
        [family, Quantity(threads), found[1]]
        for family in dict.fromkeys(contest.family for contest in every)
        for threads in goals.thread_counts(run)
        if (found := goals.mean_of(goals.among(every, threads, family)))
    ]
    caption = "Speed-up over the fastest peer when neither side prepares its weights. This has no targets."
    yield Table("peers-one-shot", caption, ["family", "threads", "geometric mean"], rows)


def _pictures(name: str, subject: str, every: list[Contest]) -> Parts:
    rows: dict[str, dict[int, Contest]] = {}
    for contest in every:
        if contest.speedup:
            rows.setdefault(f"{contest.family}: {contest.shape}", {})[contest.threads] = contest
    counts = sorted({contest.threads for contest in every})
    for page_name, page in drawing.pages(name, list(rows), ROWS_A_FIGURE):
        lines = max(len(drawing.label(row).splitlines()) for row in page)
        figure, [axes] = drawing.canvas(0.8 + 0.135 * lines * len(page))
        shown: list[Interval] = []
        for index, threads in enumerate(counts):
            found = {place: rows[row].get(threads) for place, row in enumerate(page)}
            points = {place: c.speedup for place, c in found.items() if c and c.speedup}
            offset = 0.5 * ((index + 0.5) / len(counts) - 0.5)
            shown += points.values()
            drawing.dots(
                axes,
                units.plural(threads, "thread"),
                page,
                points,
                offset,
                color=drawing.GREEN,
                marker="Dos^"[index % 4],
                markersize=3,
                markerfacecolor="white" if index % 2 else None,
            )
        axes.axvline(1, color="black", linewidth=0.8)
        drawing.name_rows(axes, page)
        drawing.log_scale(axes.xaxis, drawing.factor)
        axes.set_xlabel("speed-up over the fastest peer")
        drawing.legend(figure)
        wins, losses = sum(r.above_one for r in shown), sum(r.differs and not r.above_one for r in shown)
        yield Picture(
            page_name,
            f"{subject}: of {len(shown)} comparisons, convlab wins {wins} and loses {losses}, and "
            f"{len(shown) - wins - losses} show no clear difference.",
            figure,
        )


def speedups(run: Run) -> Parts:
    prepared, one_shot = (contests.against_peers(run, NATIVE, weights) for weights in (PREPARED, ONE_SHOT))
    if {c.family for c in one_shot} <= {c.family for c in prepared}:
        yield from _pictures("peers", "With prepared weights", prepared)
    else:  # the first release prepared weights for one family alone
        yield from _pictures("peers", "Without prepared weights", one_shot)
    yield from _pictures("peers-avx2", "Held to AVX2", contests.against_peers(run, AVX2, PREPARED))
    yield from _pictures("peers-models", "Whole models by convlab.compile", contests.models(run))
    yield from _pictures("peers-gather", "Looking up rows", contests.gathers(run))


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
        "Each shape against its fastest peer, both in their best layout and with prepared weights. The share "
        "of the FMA peak is for direct kernels, and leaves out taps in the padding. It can pass 100% if the "
        "machine was slower while the peak was measured. That of the copy bandwidth passes 100% where the "
        "data stays in a cache."
    )
    every = [*contests.against_peers(run, NATIVE, PREPARED), *contests.gathers(run)]
    yield _shape_table(run, "peers-shapes", caption, every, folded=False)
    caption = "Each shape with both sides held to AVX2. The FMA peak is still that of the widest vectors."
    yield _shape_table(run, "peers-shapes-avx2", caption, contests.against_peers(run, AVX2, PREPARED))
    caption = "Each shape when neither side prepares its weights."
    yield _shape_table(run, "peers-shapes-one-shot", caption, contests.against_peers(run, NATIVE, ONE_SHOT))
    caption = "Our function against torch's on the same tensors. Screening may drop torch's on a large shape."
    yield _shape_table(run, "peers-same-tensors", caption, contests.against_torch(run))


PARTS = [targets, model_figures.races, one_shot_means, speedups, shapes, model_figures.under_enable]
