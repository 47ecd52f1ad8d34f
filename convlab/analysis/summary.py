"""summary.csv: a row a case."""

import math
from typing import Any

import pandas as pd

from convlab.analysis.run import TimedGroup, Run, TimedCase, where_measured
from convlab.experiments.limits.shares import share_of_bandwidth, share_of_peak
from convlab.stats import Interval
from convlab.store import KEY

UNKNOWN = Interval(math.nan, math.nan, math.nan)


def _row(run: Run, group: TimedGroup, case: TimedCase) -> dict[str, Any]:
    speedup = next(where_measured(group.speedup, [case]), UNKNOWN)
    return {
        **{column: getattr(case, column) for column in (*KEY, "status", "reason")},
        "median_s": case.median,
        "speedup": speedup.value,
        "speedup_low": speedup.low,
        "speedup_high": speedup.high,
        "error": case.error,
        "baseline": case.baseline,
        "samples": len(case.samples.get("seconds", ())),
        "p99_s": case.percentile(99),
        "inside_s": case.typical("inside_seconds"),
        "first_call_s": case.first_call_s,
        "gflops": case.flops / case.median / 1e9,
        "share_of_peak": share_of_peak(run, case),
        "share_of_bandwidth": share_of_bandwidth(run, case),
        "cores_used": case.cores_used,
        "page_faults": case.typical("page_faults"),
        "peak_bytes": case.peak_bytes,
        "warning": "no slower than an empty call" if case.is_empty else "",
    }


def summarise(run: Run) -> pd.DataFrame:
    return pd.DataFrame(
        _row(run, group, case) for group in run.all_groups.values() for case in group.cases.values()
    )
