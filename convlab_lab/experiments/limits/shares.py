"""Speeds as shares of what the machine can do."""

import math
from collections.abc import Callable
from functools import lru_cache

from convlab_lab import units
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase
from convlab_lab.experiments.limits.cases import COPY, FMA
from convlab_lab.report.document import percent

TRANSFORMS = ("fft", "winograd", "oaconvolve", "opencv")  # OpenCV takes a transform for large kernels
BEST_PERCENT = 5  # the median of a disturbed job would set the limit low, and flatter every share of it


@lru_cache(16)  # every case of a run asks
def _rate(run: Run, name: str, amount: str, threads: int) -> float:
    """Between the measured thread counts, by a straight line. NaN if not measured."""
    try:
        cases = sorted(run.group("limits", name).ranked(), key=lambda case: case.threads)
    except NotMeasured:
        return math.nan
    if not cases or (threads > 1 and cases[-1].threads == 1):
        return math.nan
    low, high = (getattr(case, amount) / case.percentile(BEST_PERCENT) for case in (cases[0], cases[-1]))
    return float(low + (high - low) * min(1, (threads - 1) / max(1, cases[-1].threads - 1)))


def fma_peak(run: Run, threads: int = 1) -> float:
    """In float32 FLOP/s."""
    return _rate(run, FMA, "flops", threads)


def bandwidth(run: Run, threads: int = 1) -> float:
    """In bytes read and written a second."""
    return _rate(run, COPY, "bytes", threads)


def _is_direct_sum(case: TimedCase) -> bool:
    """Whether the case does the operations that `flops` counts. Transforms do others, and far fewer."""
    ran = f"{case.id} {case.parameters.get('algorithm', '')} {case.parameters.get('backend', '')}".lower()
    return not any(word in ran for word in TRANSFORMS)


def share_of_peak(run: Run, case: TimedCase) -> float:
    """NaN unless the counted operations were done, which a share above 1 also rules out."""
    lanes = 0.5 if case.parameters.get("dtype") == "float64" else 1
    share = case.flops / case.seconds / (fma_peak(run, case.threads) * lanes)
    return share if share <= 1 and _is_direct_sum(case) else math.nan


def peak_cell(run: Run, case: TimedCase) -> str:
    share = share_of_peak(run, case)
    is_known = not math.isnan(case.flops * fma_peak(run, case.threads))
    return "not a direct sum" if is_known and math.isnan(share) else percent(share)


def share_of_bandwidth(run: Run, case: TimedCase) -> float:
    """Above 1 where the data stays in a cache."""
    return case.bytes / case.seconds / bandwidth(run, case.threads)


def peak_notes(run: Run, case: TimedCase) -> list[str]:
    share = share_of_peak(run, case)
    text = f"With the fix, the code runs at {share:.0%} of the CPU's peak rate of multiply-adds."
    return [] if math.isnan(share) else [text]


def columns(run: Run, case: TimedCase) -> dict[str, float]:
    return {"share_of_peak": share_of_peak(run, case), "share_of_bandwidth": share_of_bandwidth(run, case)}


def facts(run: Run) -> dict[str, str]:
    def rates(rate: Callable[[Run, int], float], unit: str) -> str:
        counts = sorted({1, *(job["threads"] for job in run.jobs.values())})
        found = {count: value for count in counts if not math.isnan(value := rate(run, count))}
        texts = [f"{units.number(v / 1e9)} {unit} on {units.plural(n, 'thread')}" for n, v in found.items()]
        return ", ".join(texts) or "not measured"

    return {
        "peak rate of multiply-adds (FMA peak)": rates(fma_peak, "GFLOP/s"),
        "copy bandwidth": rates(bandwidth, "GB/s"),
    }
