"""A run's headline figures, each under a stable key, for a paper to cite."""

import math
from collections.abc import Iterator
from typing import Any

from convlab_lab import units
from convlab_lab.analysis import trust
from convlab_lab.analysis.claims import NOT_MEASURED
from convlab_lab.analysis.experiment import Experiment, Number
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase
from convlab_lab.analysis.summary import verdicts
from convlab_lab.stats import Interval

Entry = dict[str, Any]


def _values(interval: Interval) -> Entry:
    """JSON has no infinity, and further digits would differ from one machine's arithmetic to another's."""
    ends = {"value": interval.value, "low": interval.low, "high": interval.high}
    return {key: float(f"{end:.6g}") if math.isfinite(end) else None for key, end in ends.items()}


def _entry(number: Number) -> Entry:
    if isinstance(number, TimedCase):
        return {"text": number.time, "unit": "s", **_values(number.interval)}
    if isinstance(number, Interval):
        if reason := trust.doubt(number):
            texts = {
                "text": f"{number.factor} (noisy)",
                "with_interval": f"{number} (noisy)",
                "noise": reason,
            }
            return texts | _values(number)
        return {"text": number.factor, "with_interval": str(number), **_values(number)}
    return {"text": number}


def _of_experiment(run: Run, experiment: Experiment) -> Iterator[tuple[str, Entry]]:
    for key, find in experiment.numbers.items():
        try:
            entry = _entry(find(run))
        except NotMeasured as reason:
            entry = {"text": NOT_MEASURED.word, "reason": str(reason)}
        if run.is_outdated(experiment.name):
            entry |= {
                form: f"{entry[form]} (outdated)" for form in ("text", "with_interval") if form in entry
            }
        yield f"{experiment.name}/{key}", entry


def numbers(run: Run) -> dict[str, Entry]:
    host, judged = run.host, verdicts(run)
    texts = {
        "machine/cpu": host["cpu"],
        "machine/threads": str(run.threads),
        "machine/torch": host["versions"]["torch"],
        "machine/python": host["versions"]["python"],
        "run/date": run.date,
        "run/cases": units.number(
            sum(case.ok for group in run.all_groups.values() for case in group.listed())
        ),
    }
    if len(judged):
        texts["claims/all"] = str(len(judged))
        for word in ("reproduced", "not reproduced", "inconclusive", NOT_MEASURED.word):
            texts[f"claims/{word.replace(' ', '-')}"] = str(sum(judged.verdict == word))
        texts |= {f"verdict/{claim}": word for claim, word in zip(judged.claim, judged.verdict, strict=True)}
    found = {key: _entry(text) for key, text in texts.items()}
    for experiment in run.experiments.values():
        if run.has(experiment.name) or (experiment.claims and len(judged)):
            found.update(_of_experiment(run, experiment))
    return found
