"""summary.csv, with a row a case, and verdicts.csv, with a row a claim."""

import math
from typing import Any

import pandas as pd

from convlab_lab.analysis import trust
from convlab_lab.analysis.run import Run, TimedCase, TimedGroup, where_measured
from convlab_lab.stats import Interval
from convlab_lab.store import KEY

UNKNOWN = Interval(math.nan, math.nan, math.nan)


def _row(run: Run, group: TimedGroup, case: TimedCase) -> dict[str, Any]:
    speedup = next(where_measured(group.speedup, [case]), UNKNOWN)
    added = {
        k: v for experiment in run.experiments.values() for k, v in experiment.columns(run, case).items()
    }
    warnings = {"outdated": case.is_outdated, "no slower than an empty call": case.is_empty}
    warnings[trust.NOT_CHECKED] = case.ok and not trust.is_checked(case)
    warnings |= dict.fromkeys(trust.remarks_on(case), True)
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
        "gflops": case.flops / case.seconds / 1e9,
        **added,
        "cores_used": case.cores_used,
        "page_faults": case.typical("page_faults"),
        "peak_bytes": case.peak_bytes,
        "warning": "; ".join(text for text, applies in warnings.items() if applies),
        "group_id": case.group_id,
        "variant_id": case.id,
        "time_s": case.seconds,
        "layouts": case.layouts,
        "layout_spread": case.layout_spread.value if case.layouts > 1 else math.nan,
    }


def summarise(run: Run) -> pd.DataFrame:
    return pd.DataFrame(
        _row(run, group, case) for group in run.all_groups.values() for case in group.cases.values()
    )


def verdicts(run: Run) -> pd.DataFrame:
    """Empty if the run measured nothing that has claims."""
    claiming = {name: experiment for name, experiment in run.experiments.items() if experiment.claims}
    rows = []
    for name, experiment in claiming.items() if any(map(run.has, claiming)) else ():
        for claim in experiment.claims:
            verdict, measured = claim.on(run)
            if run.is_outdated(name):
                measured += " (outdated samples)"
            noise = trust.noise_behind(verdict.cases)
            rows.append((claim.name, verdict.word, claim.reported, measured, claim.test, name, noise))
    return pd.DataFrame(
        rows, columns=["claim", "verdict", "reported", "measured", "test", "experiment", "noise"]
    )
