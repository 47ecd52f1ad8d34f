"""How much a build's time depends on where the linker put its code."""

from collections.abc import Sequence

from convlab_lab import units
from convlab_lab.analysis.run import TimedCase
from convlab_lab.looks import distinct_looks
from convlab_lab.report import charts
from convlab_lab.report.document import Parts, Picture, Quantity, Table, time_of, times
from convlab_lab.report.frames import Measure

MOST_DRAWN = 8
OVER_MEAN = Measure("time", "ratio", "time / the build's mean time")


def layout_parts(experiment: str, cases: Sequence[TimedCase]) -> Parts:
    spreads = [(case.layout_spread, case) for case in cases if case.ok and case.layouts > 1]
    if not spreads:
        return
    spreads.sort(key=lambda pair: -pair[0].low)
    has_groups = len({case.group_id for _, case in spreads}) > 1
    has_threads = len({case.threads for _, case in spreads}) > 1

    def name(case: TimedCase) -> str:
        places = [case.timed_in.name] * has_groups + [units.plural(case.threads, "thread")] * has_threads
        return "; ".join([case.name, *places])

    moved = sum(spread.above_one for spread, _ in spreads)
    caption = (
        f"The layout of the code clearly changed the time in {moved} of {units.plural(len(spreads), 'case')}."
    )
    if moved:
        widest, case = spreads[0]
        caption += (
            f" The clearest is {name(case)}, whose slowest layout takes {widest} as long as its fastest."
        )
    rows = [
        {"series": f"layout {number}", "row": name(case), **OVER_MEAN.of(time.scaled(1 / case.seconds))}
        for _, case in spreads[:MOST_DRAWN]
        for number, time in enumerate(case.by_layout)
    ]
    looks = distinct_looks(list(dict.fromkeys(str(row["series"]) for row in rows)))
    yield Picture(f"{experiment}-layouts", caption, charts.dots(rows, OVER_MEAN, looks))
    yield Table(
        f"{experiment}-layouts",
        "How much each build's time depends on its layout.",
        ["build", "time", "layouts", "slowest layout over fastest"],
        [[name(case), time_of(case), Quantity(case.layouts), times(spread)] for spread, case in spreads],
        folded=True,
    )
