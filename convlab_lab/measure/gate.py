"""Is one version of a case slower than another? The two alternate until that is clear, or time is up."""

import json
import math
import time
from collections.abc import Collection
from dataclasses import replace

from convlab_lab import stats
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Group
from convlab_lab.measure.trial import CaseKey, Result
from convlab_lab.stats import Interval

PASSED, FAILED, UNDECIDED = "passed", "failed", "undecided"
# A gate judges many cases on every commit, so its intervals are at 99%, as with five times the looks.
STRICTNESS = 5
LEAST_SLOWDOWN = 1.01  # two builds of one source can differ by less than this through their addresses alone
# A difference of a few percent drowns in a machine's drift unless neighbouring samples are close in time.
TIMING = {"rounds": 6, "threaded_rounds": 6, "verdict_rounds": 192, "samples": 16, "sample_seconds": 0.0005}


def slowdown(before: stats.Series, after: stats.Series) -> Interval:
    return stats.ratio(*(series._replace(looks=series.looks * STRICTNESS) for series in (after, before)))


def outcome(ratio: Interval, percent: float) -> str:
    """Identical code can never be shown to be no slower at all, so what is surely a tie passes."""
    limit = 1 + percent / 100
    if ratio.low > limit and ratio.value > LEAST_SLOWDOWN:
        return FAILED
    return PASSED if ratio.high <= max(limit, stats.TIE) else UNDECIDED


def measure_pair(harness: Harness, group: Group) -> Result:
    """The group's cases are the earlier version and the later. They share `budget.gate_seconds`."""
    percent, ids = group.gate or 0, [case.id for case in group.cases]
    harness.summary_of(group.data)  # makes the data, which is no part of this case's time
    start = time.monotonic()

    def undecided(result: Result) -> Collection[CaseKey]:
        if any(result.case(id)["status"] != "ok" for id in ids):
            return ()
        # The next look doubles the rounds, so it takes as long as all of them so far.
        has_time = 2 * (time.monotonic() - start) <= harness.budget.gate_seconds
        if has_time and outcome(slowdown(*map(result.series, ids)), percent) == UNDECIDED:
            return [(group.id, case.id, case.threads) for case in group.cases]
        return ()

    pair = replace(group, cases=tuple(replace(case, decides=True) for case in group.cases), twin=False)
    timing = harness.timing.model_copy(update=TIMING | {"precision": 1.0})
    budget = harness.budget.model_copy(update={"refining": 0, "verdict_seconds": math.inf})
    with harness.using(timing, budget):
        result = harness.measure(pair, undecided=undecided)
    for row in result.cases:
        row["parameters"] = json.dumps(
            json.loads(row["parameters"]) | {"gate_seconds": time.monotonic() - start}
        )
    return result
