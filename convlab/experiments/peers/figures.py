"""Our operators against the fastest peers."""

from convlab import units
from convlab.analysis.run import Run
from convlab.experiments.limits import shares as limits
from convlab.experiments.peers.standings import Contest, against_torch, contests, standings
from convlab.report import drawing
from convlab.report.document import NOT_MEASURED, Parts, Picture, Quantity, Table, percent, time_of, times


def targets(run: Run) -> Parts:
    outcome = {True: "met", False: "missed", None: NOT_MEASURED}
    rows = [[s.name, Quantity(s.threads), s.target, s.measured, outcome[s.met]] for s in standings(run)]
    yield Table(
        "peers-targets",
        "Speed-up over the fastest peer, by family.",
        ["family", "threads", "target", "measured", "result"],
        rows,
    )


def _row_name(contest: Contest) -> str:
    _, _, detail = contest.family.partition(", ")
    return f"{contest.shape}, {detail}" if detail else contest.shape


def speedups(run: Run) -> Parts:
    every = contests(run)
    families = list(dict.fromkeys(contest.family for contest in every))
    rows: dict[tuple[str, str], list[Contest]] = {}
    for contest in sorted(every, key=lambda contest: families.index(contest.family)):
        rows.setdefault((contest.family, contest.shape), []).append(contest)
    counts = sorted({contest.ours.threads for contest in every})
    for name, page in drawing.pages("peers", list(rows.values())):
        figure, [axes] = drawing.canvas(0.8 + 0.135 * len(page))
        for index, threads in enumerate(counts):
            points = {
                row: c.speedup
                for row, members in enumerate(page)
                for c in members
                if c.ours.threads == threads
            }
            ratios, offset = list(points.values()), 0.5 * ((index + 0.5) / len(counts) - 0.5)
            axes.errorbar(
                [ratio.value for ratio in ratios],
                [row + offset for row in points],
                xerr=drawing.whiskers(ratios),
                color=drawing.GREEN,
                marker="Dos^"[index % 4],
                markersize=3,
                markerfacecolor="white" if index % 2 else None,
                linestyle="none",
                elinewidth=0.6,
                label=units.plural(threads, "thread"),
            )
        axes.axvline(1, color="black", linewidth=0.8)
        drawing.name_rows(axes, [_row_name(members[0]) for members in page])
        drawing.log_scale(axes.xaxis, drawing.factor)
        axes.set_xlabel("speed-up over the fastest peer")
        drawing.legend(figure)
        ratios = [contest.speedup for members in page for contest in members]
        wins, losses = sum(r.above_one for r in ratios), sum(r.differs and not r.above_one for r in ratios)
        yield Picture(
            name,
            f"Of {len(ratios)} comparisons, convlab wins {wins}, loses {losses} and ties "
            f"{len(ratios) - wins - losses}.",
            figure,
        )


def shapes(run: Run) -> Parts:
    def row(c: Contest) -> list[str]:
        peak = limits.peak_cell(run, c.ours) if "family" in c.ours.parameters else ""
        return [
            c.family,
            c.shape,
            Quantity(c.ours.threads),
            c.peer.variant,
            time_of(c.peer),
            time_of(c.ours),
            c.ours.parameters.get("algorithm", ""),
            times(c.speedup),
            peak,
            percent(limits.share_of_bandwidth(run, c.ours)),
        ]

    columns = [
        "family",
        "shape",
        "threads",
        "peer",
        "peer's time",
        "ours",
        "algorithm",
        "speed-up",
        "FMA peak",
        "copy bandwidth",
    ]
    caption = (
        "Each shape against its fastest peer, both sides in their best layout. A share of the machine's "
        "limit passes 100% where an algorithm needs fewer operations than the direct sum, or the data "
        "stays in a cache."
    )
    yield Table("peers-shapes", caption, columns, list(map(row, contests(run))))
    caption = "convlab.conv2d against F.conv2d on the same tensors."
    yield Table("peers-same-tensors", caption, columns, list(map(row, against_torch(run))), folded=True)


PARTS = [targets, speedups, shapes]
