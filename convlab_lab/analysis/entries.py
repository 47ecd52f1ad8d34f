"""An entry of numbers.json: a figure as text for a paper, and as numbers for a program."""

import math
from typing import Any

from convlab_lab.analysis import trust
from convlab_lab.analysis.claims import NOT_MEASURED
from convlab_lab.analysis.experiment import Number
from convlab_lab.analysis.run import TimedCase
from convlab_lab.stats import Interval

Entry = dict[str, Any]


def _values(interval: Interval) -> Entry:
    """JSON has no infinity, and further digits would differ from one machine's arithmetic to another's."""
    ends = {"value": interval.value, "low": interval.low, "high": interval.high}
    return {key: float(f"{end:.6g}") if math.isfinite(end) else None for key, end in ends.items()}


def qualified(found: Entry, remark: str) -> Entry:
    """With a remark that a paper cannot quote it without."""
    forms = [form for form in ("text", "with_interval") if form in found and remark]
    return found | {form: f"{found[form]} ({remark})" for form in forms}


def entry(number: Number) -> Entry:
    if isinstance(number, TimedCase):
        texts = {"text": number.time, "with_interval": number.interval.duration_with_ends}
        return texts | {"unit": "s", **_values(number.interval)}
    if isinstance(number, Interval):
        found = {"text": number.factor, "with_interval": str(number), **_values(number)}
        reason = trust.doubt(number)
        return qualified(found, "noisy") | {"noise": reason} if reason else found
    return {"text": number}


def not_measured(reason: str) -> Entry:
    return {"text": NOT_MEASURED.word, "reason": reason}
