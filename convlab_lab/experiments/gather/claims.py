"""The claims and the answer of the gather puzzle."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from convlab_lab import stats, units
from convlab_lab.analysis import trust
from convlab_lab.analysis.checks import is_at_most, is_gap, judged
from convlab_lab.analysis.claims import (
    EQUAL,
    REPRODUCED,
    Answer,
    Claim,
    Judgement,
    against,
    change,
    gap,
)
from convlab_lab.analysis.experiment import Numbers
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase, TimedGroup
from convlab_lab.experiments.gather.cases import (
    ALLOCATING,
    BUSY,
    COPY,
    COPY_IDS,
    HUGE_OUTPUT,
    HUGE_TABLE,
    INDEXING,
    KEPT_HEAP,
    OURS,
    OURS_OUT,
    SELECT,
    SELECT_OUT,
    SMALL_TABLE,
    SORTED_IDS,
    STAGE_ROWS,
    SYNCHRONISED,
    UNSYNCHRONISED,
    WHOLE,
)

QUOTABLE = 1.75
KERNEL, FAULTS = "indexing's slow kernel", "page faults on the fresh result"
TRANSLATION, MISSES = "misses in the address cache (TLB)", "cache and TLB misses"
# What each intervention shows: the case before, the case after, and the one thing changed.
INTERVENTIONS = [
    (KERNEL, INDEXING, SELECT, "index_select in place of indexing"),
    (FAULTS, SELECT, SELECT_OUT, "a reused output"),
    (FAULTS, SELECT, KEPT_HEAP, "malloc keeping freed memory"),
    (FAULTS, SELECT, HUGE_OUTPUT, "huge pages for the result"),
    (TRANSLATION, SELECT_OUT, HUGE_TABLE, "the table on huge pages"),
    (MISSES, SELECT_OUT, SORTED_IDS, "ids already sorted"),
    (MISSES, SELECT_OUT, SMALL_TABLE, "a table that fits the cache"),
]
NAMES = {
    HUGE_TABLE: "index_select(out=), huge pages",
    SORTED_IDS: "index_select(out=), sorted ids",
    SMALL_TABLE: "index_select(out=), small table",
    BUSY: "index_select(out=), busy neighbour",
    COPY_IDS: "copying the ids in",
    STAGE_ROWS: "copying the rows out",
}
# The line, and what it takes as given.
FIXES = {
    OURS_OUT: ("convlab.gather_rows(feats, ids, out=rows)", " Here rows is the result of an earlier call."),
    OURS: ("convlab.gather_rows(feats, ids)", ""),
}


def group_name(group: TimedGroup) -> str:
    return f"rows of {group.parameters['width']} floats"


def cause_group(run: Run) -> TimedGroup:
    return run.groups("gather", causes=True)[0]


def swing(case: TimedCase) -> stats.Interval:
    """The slowest call of a round over its fastest."""
    series = case.series()
    rounds = (series.value[series.round == index] for index in np.unique(series.round))
    return (
        stats.mean_interval([np.log(times.max() / times.min()) for times in rounds], case.looks)
        .exp()
        .of(case)
    )


def _jitter(run: Run) -> Judgement:
    whole = cause_group(run).case(WHOLE)
    scope = (
        "" if whole.parameters["device"] == "cuda" else " Without CUDA, only the host's stages were timed."
    )
    span = " to ".join(units.duration(whole.percentile(percent), math.inf) for percent in (0, 100))
    measured = (
        f"Single calls take from {span}. Within a round, the slowest takes {swing(whole)} as long as the "
        f"fastest.{scope}"
    )
    return judged(measured, is_gap("a round's slowest call over its fastest", swing(whole)))


def _bottleneck(run: Run) -> Judgement:
    group = cause_group(run)
    lookup, ids, rows = (group.case(variant) for variant in (INDEXING, COPY_IDS, STAGE_ROWS))
    others, total = rows.series()._replace(value=rows.series().value + ids.median), rows.seconds + ids.seconds
    ratio = stats.ratio(lookup.series(), others).holding(lookup.seconds / total).of(lookup, rows)
    together = units.duration(total, rows.interval.margin)
    return judged(
        f"feats[ids] takes {lookup.time} against {together} for the other stages, or {ratio} as long.",
        is_gap("feats[ids] over the other stages", ratio),
    )


def _indexing_is_best(run: Run) -> Judgement:
    group = cause_group(run)
    indexing, ways = group.case(INDEXING), [group.case(way) for way in (*ALLOCATING[1:], SELECT_OUT)]
    ways.sort(key=lambda way: way.seconds)
    best = ways[0]
    return judged(
        f"Compared with {best.name}, feats[ids] takes {against(indexing, best)}.",
        *(is_at_most(f"feats[ids] over {way.name}", indexing.over(way), 1 + EQUAL) for way in ways),
    )


def _unsynchronised(run: Run) -> Judgement:
    group = cause_group(run)
    without, after = group.case(UNSYNCHRONISED), group.case(SYNCHRONISED)
    return judged(
        "Compared with a copy after synchronising with the GPU, the unsynchronised copy takes "
        f"{against(without, after)}.",
        is_gap("the unsynchronised copy over the synchronised one", without.over(after)),
    )


CLAIMS = [
    Claim(
        "gather-jitter",
        "The whole function takes from 5 to 26 ms, changing from call to call.",
        "Within a round, is its slowest call at least 1.5× slower than its fastest?",
        _jitter,
    ),
    Claim(
        "gather-bottleneck",
        "feats[ids] takes about 30 ms, and the other operations about 20 ms.",
        "Is feats[ids] at least 1.5× slower than the other stages? We chose those stages: copying the ids "
        "in, and copying the rows out.",
        _bottleneck,
    ),
    Claim(
        "gather-indexing-is-best",
        "Indexing is already the right operation for this.",
        "Is feats[ids] at most 15% slower than each of torch's and NumPy's other ways?",
        _indexing_is_best,
    ),
    Claim(
        "gather-unsynchronised",
        "Unless the code synchronises first, the time of the copy from the GPU includes the GPU's earlier "
        "work.",
        "Is the unsynchronised copy at least 1.5× slower than the synchronised one?",
        _unsynchronised,
    ),
]


def _effect(before: TimedCase, after: TimedCase) -> str:
    faults = " to ".join(f"{case.typical('page_faults'):,.0f}" for case in (before, after))
    return f"{before.name} goes from {change(before, after)}. Its page faults per call go from {faults}"


def answer(run: Run) -> Answer:
    group = cause_group(run)
    indexing, copy, given = group.case(INDEXING), group.case(COPY), group.parameters
    result = Answer(
        f"The look-up takes {indexing.time} against {copy.time} for a plain copy of as many bytes, or "
        f"{indexing.over(copy)} as long. It varies by {swing(indexing).factor} from call to call.",
        timed=f"This run looks up {given['ids']:,} rows of a table of {given['rows']:,} in several ways, and "
        "then changes one thing at a time. The post gave no row width, so the numbers here are for "
        f"{group.name}.",
    )
    if reason := trust.doubt(indexing.over(copy)):
        result.headline = trust.no_answer("gather", reason)
    is_slow = not reason and gap(indexing.over(copy)) == REPRODUCED
    savings: dict[str, float] = {}
    is_sure = True
    for cause, first, second, changed in INTERVENTIONS if is_slow else ():
        with suppress(NotMeasured):
            before, after = group.case(first), group.case(second)
            if before.over(after).above_one:
                is_sure = is_sure and not trust.doubt(before.over(after))
                savings[cause] = max(savings.get(cause, 0), before.seconds - after.seconds)
                result.causes.append(
                    f"{cause[0].upper()}{cause[1:]}. With {changed}, {_effect(before, after)}."
                )
            else:
                result.notes.append(f"There is no clear gain from {changed}: {_effect(before, after)}.")
    causes = sorted(savings, key=lambda cause: -savings[cause])[:2]
    if causes and is_sure:
        result.headline = f"Mostly because of {', and then '.join(causes)}. {result.headline}"
    elif causes:
        result.headline += " Its causes are listed below, but the run is too noisy to rank them."
        result.notes.append(trust.measure_again("gather"))
    elif not reason:
        result.headline = f"No cause was found. {result.headline}"
    fixes = []
    for variant, (line, taken) in FIXES.items():
        with suppress(NotMeasured):
            ours = group.case(variant)
            fixes.append(
                (line, f"The look-up goes from {change(indexing, ours)}.{taken}", indexing.over(ours))
            )
    trust.advise(result, "gather", fixes)
    with suppress(NotMeasured):
        quiet, busy = group.case(SELECT_OUT), group.case(BUSY)
        if trust.doubt(busy.over(quiet)) and reason:
            return result
        result.notes.append(
            f"Beside a busy process, index_select(out=) takes {busy.over(quiet)} as long. Within a round, "
            f"its slowest call then takes {swing(busy)} as long as its fastest. Without the busy process, "
            f"that ratio is {swing(quiet)}."
        )
    return result


NUMBERS: Numbers = {
    "gap": lambda run: cause_group(run).case(INDEXING).over(cause_group(run).case(COPY)),
    "width": lambda run: str(cause_group(run).parameters["width"]),
    "indexing/time": lambda run: cause_group(run).case(INDEXING),
    "copy/time": lambda run: cause_group(run).case(COPY),
    "fix/time": lambda run: cause_group(run).case(OURS_OUT),
    "fix/speedup": lambda run: cause_group(run).case(INDEXING).over(cause_group(run).case(OURS_OUT)),
}


def open_cases(run: Run) -> Iterable[Any]:
    """The ratios that the answer leads with, until each is known within a factor that can be quoted."""
    for group in run.find("gather", causes=True):
        for before, after in (
            (INDEXING, SELECT),
            (SELECT, SELECT_OUT),
            (INDEXING, COPY),
            (INDEXING, OURS_OUT),
        ):
            with suppress(NotMeasured):
                ratio = group.case(before).over(group.case(after))
                if ratio.high > QUOTABLE * ratio.value:
                    yield from ratio.cases
