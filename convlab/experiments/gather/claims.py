"""The claims and the answer of the gather puzzle."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from convlab import stats, units
from convlab.analysis.claims import (
    EQUAL,
    REPRODUCED,
    Answer,
    Claim,
    Judgement,
    all_of,
    gain,
    gap,
    within,
)
from convlab.analysis.run import NotMeasured, Run, TimedCase, TimedGroup
from convlab.experiments.gather.cases import (
    ALLOCATING,
    BUSY,
    COPY,
    COPY_IDS,
    HUGE_OUTPUT,
    HUGE_TABLE,
    INDEXING,
    KEPT_HEAP,
    LABELS,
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
# What each intervention shows: the case before, the case after, and the one thing changed.
INTERVENTIONS = [
    ("The indexing kernel", INDEXING, SELECT, "index_select in its place"),
    ("Page faults on the fresh result", SELECT, SELECT_OUT, "a reused output"),
    ("Page faults on the fresh result", SELECT, KEPT_HEAP, "malloc keeping freed memory"),
    ("Page faults on the fresh result", SELECT, HUGE_OUTPUT, "huge pages for the result"),
    ("TLB misses", SELECT_OUT, HUGE_TABLE, "the table on huge pages"),
    ("Cache and TLB misses", SELECT_OUT, SORTED_IDS, "ids already sorted"),
    ("Cache and TLB misses", SELECT_OUT, SMALL_TABLE, "a table that fits the cache"),
]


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
    scope = "" if whole.parameters["device"] == "cuda" else " (no CUDA: the host stages alone)"
    span = " to ".join(units.duration(whole.percentile(percent)) for percent in (0, 100))
    return gap(swing(whole)), f"{span}; within a round {swing(whole)}{scope}"


def _bottleneck(run: Run) -> Judgement:
    group = cause_group(run)
    lookup, ids, rows = (group.case(variant) for variant in (INDEXING, COPY_IDS, STAGE_ROWS))
    others = rows.series()._replace(value=rows.series().value + ids.median)
    ratio = stats.ratio(lookup.series(), others).of(lookup, rows)
    return gap(
        ratio
    ), f"feats[ids] {lookup.time}, the other stages {units.duration(rows.median + ids.median)}, {ratio}"


def _indexing_is_best(run: Run) -> Judgement:
    group = cause_group(run)
    ratios = {way: group.case(INDEXING).over(group.case(way)) for way in (*ALLOCATING[1:], SELECT_OUT)}
    best = max(ratios, key=lambda way: ratios[way].value)
    verdict = all_of(within(ratio, 0, 1 + EQUAL) for ratio in ratios.values())
    return verdict, f"feats[ids] takes {ratios[best]} the time of {LABELS[best]}"


def _unsynchronised(run: Run) -> Judgement:
    group = cause_group(run)
    without, after = group.case(UNSYNCHRONISED), group.case(SYNCHRONISED)
    return gap(without.over(after)), f"{without.time} against {after.time}, {without.over(after)}"


CLAIMS = [
    Claim(
        "gather-jitter",
        "5 to 26 ms from call to call",
        "the whole function's slowest call of a round over its fastest is a gap",
        _jitter,
    ),
    Claim(
        "gather-bottleneck",
        "feats[ids] about 30 ms, the other operations about 20",
        "feats[ids] over the other stages (we chose: copy the ids in, copy the rows out) is a gap",
        _bottleneck,
    ),
    Claim(
        "gather-indexing-is-best",
        "indexing is the right operation",
        "feats[ids] is at most 15% slower than each of torch's and NumPy's other ways",
        _indexing_is_best,
    ),
    Claim(
        "gather-unsynchronised",
        "the copy to the host is charged for earlier GPU work",
        "the copy without a synchronise over the copy after one is a gap",
        _unsynchronised,
    ),
]


def _with_faults(case: TimedCase) -> str:
    return f"{case.time} and {case.typical('page_faults'):,.0f} faults"


def answer(run: Run) -> Answer:
    group = cause_group(run)
    indexing, copy = group.case(INDEXING), group.case(COPY)
    ratio, width = indexing.over(copy), group.parameters["width"]
    result = Answer(f"feats[ids] takes {indexing.time} at width {width}, {ratio} a contiguous copy's time.")
    savings: dict[str, float] = {}
    for cause, before_name, after_name, change in INTERVENTIONS if gap(ratio) == REPRODUCED else ():
        with suppress(NotMeasured):
            before, after = group.case(before_name), group.case(after_name)
            effect = gain(_with_faults(before), _with_faults(after), before.over(after))
            if before.over(after).above_one:
                savings[cause] = max(savings.get(cause, 0), before.median - after.median)
                result.causes.append(f"{cause}. With {change}: {effect}.")
            else:
                result.notes.append(f"No clear gain from {change}: {effect}.")
    if savings:
        largest = max(savings, key=savings.__getitem__)
        result.headline += f" The largest part is {largest[0].lower()}{largest[1:]}."
    for line, variant in (
        ("convlab.gather_rows(feats, ids, out=rows)", OURS_OUT),
        ("convlab.gather_rows(feats, ids)", OURS),
    ):
        with suppress(NotMeasured):
            ours = group.case(variant)
            if indexing.over(ours).above_one:
                after_text = f"{ours.time} (a copy takes {copy.time})"
                result.fixes.append((line, gain(indexing.time, after_text, indexing.over(ours))))
    with suppress(NotMeasured):
        quiet, busy = group.case(SELECT_OUT), group.case(BUSY)
        result.notes.append(
            f"Beside a busy process, index_select(out=) takes {busy.over(quiet)} as long, and its slowest "
            f"call of a round over its fastest is {swing(busy)}, against {swing(quiet)} alone."
        )
    return result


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
