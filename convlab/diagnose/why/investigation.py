"""Which layers of a model are slow on this CPU, and why? One change at a time, then confirmed."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from convlab.config.schema import Config
from convlab.errors import UserError
from convlab.machine.host import describe
from convlab.machine.lock import machine_lock
from convlab.measure.harness import Harness
from convlab.measure.model import Call, Case, Group, calls_in
from convlab.measure.trial import Result
from convlab.stats import Interval
from convlab.toolchain.build import cached_build
from convlab.toolchain.own_builds import COMPILER, PROBES, TUNED, tuned_for

AS_IS = "as it is"
# Many changes are tried on many layers, so an interval that merely clears 1 would often be luck.
LEAST_LAYER_GAIN = 1.1
LEAST_SHARE = 0.02

subject, probe = calls_in(__package__), calls_in("convlab.measure")


@dataclass
class Trial:
    change: str
    seconds: float | None
    gain: Interval | None
    reason: str  # why there is no time


@dataclass
class Finding:
    """A layer or the whole model, with the changes tried on it, the best first."""

    facts: dict[str, Any]
    seconds: float
    trials: list[Trial]
    helped: list[Trial]


@dataclass
class Diagnosis:
    threads: int
    peak: float | None  # float32 FLOP/s
    convolutions: list[dict[str, Any]]  # the slowest first
    layers: list[Finding] = field(default_factory=list)
    model: Finding | None = None


def _median(result: Result, variant: str) -> float | None:
    return float(np.median(result.series(variant).value)) if result.case(variant)["status"] == "ok" else None


def _changes(facts: dict[str, Any], threads: int) -> list[str]:
    changes = ["oneDNN off"] * facts["backend"].startswith("oneDNN")
    if len(facts["input"]) == len(facts["weight"]) == 4:
        changes.append("contiguous" if facts["layout"] == "channels-last" else "channels-last")
    changes += ["flush subnormals"] * bool(facts["subnormal_weights"] or facts["subnormal_inputs"])
    changes += ["float32"] * (facts["dtype"] != "float32")
    changes += [f"threads={count}" for count in sorted({1, threads // 2} - {0, threads})]
    return changes + ["convlab"] * (facts["dtype"] in ("float32", "float64"))


class _Investigation:
    def __init__(self, harness: Harness, threads: int, tuned: tuple[dict[str, Any], Path]) -> None:
        self._harness, self._threads, self._tuned = harness, threads, tuned

    def compare(
        self, data: Call, setup: str, changes: list[str], facts: dict[str, Any], least_gain: float
    ) -> Finding:
        cases = []
        for change in [AS_IS, *changes]:
            threads = int(change.removeprefix("threads=")) if change.startswith("threads=") else self._threads
            case = Case(change, subject(setup, change=change), threads, essential=True)
            cases.append(replace(case, build=TUNED).built(*self._tuned) if change == "convlab" else case)
        result = self._harness.measure(
            Group("why", "why", AS_IS, data, tuple(cases), twin=False, stops_early=False)
        )
        if (seconds := _median(result, AS_IS)) is None:
            raise UserError(f"{facts['name']}: {result.case(AS_IS)['reason']}.")
        trials = [
            Trial(c, _median(result, c), result.ratio(AS_IS, c), result.case(c)["reason"]) for c in changes
        ]
        trials.sort(key=lambda trial: -trial.gain.value if trial.gain else 0)
        return Finding(facts, seconds, trials, [t for t in trials if t.gain and t.gain.low > least_gain])


def why(target: str, top: int, config: Config, say: Callable[[str], object]) -> Diagnosis:
    if not all(target.rpartition(":")):
        raise UserError(f'"{target}": name a function as MODULE:FUNCTION or FILE.py:FUNCTION.')
    host, patience = describe([COMPILER]), config.budget.compile_seconds
    threads, model = host.usable_cores, subject("network:load", target=target)
    modules = [*model.modules, *probe("probes:make").modules]
    with (
        machine_lock(timing=True),
        Harness(config.timing, config.budget, config.seed, modules, threads) as harness,
    ):
        say("Capturing the convolutions.")
        with harness.using(
            config.timing.model_copy(update={"rounds": 1, "threaded_rounds": 1}), config.budget
        ):
            case = Case(AS_IS, subject("network:survey"), threads, essential=True)
            [surveyed] = harness.measure(Group("why", "survey", AS_IS, model, (case,), twin=False)).cases
        if surveyed["status"] != "ok":
            raise UserError(f"{target}: {surveyed['reason']}.")
        found = [facts | {"index": i} for i, facts in enumerate(json.loads(surveyed["parameters"])["layers"])]
        if not found:
            raise UserError(
                f"{target}: the model calls no conv1d or conv2d from Python, so there is nothing to examine."
            )

        fma = Case("fma", probe("probes:fma"), threads).built(*cached_build(PROBES, host, patience))
        result = harness.measure(
            Group("why", "peak", fma.id, probe("probes:make", copied_bytes=0), (fma,), twin=False)
        )
        seconds = _median(result, fma.id)
        diagnosis = Diagnosis(
            threads,
            seconds and result.cases[0]["flops"] / seconds,
            sorted(found, key=lambda f: -f["seconds"]),
        )

        tuned = tuned_for("float64") if any(facts["dtype"] == "float64" for facts in found) else TUNED
        investigation = _Investigation(harness, threads, cached_build(tuned, host, patience))
        total = sum(facts["seconds"] for facts in found)
        for facts in [f for f in diagnosis.convolutions if f["seconds"] >= LEAST_SHARE * total][
            :top
        ] or diagnosis.convolutions[:top]:
            say(f"Trying changes on {facts['name']}.")
            data = subject("network:load_layer", target=target, index=facts["index"])
            changes = _changes(facts, threads)
            diagnosis.layers.append(
                investigation.compare(data, "network:one_layer", changes, facts, LEAST_LAYER_GAIN)
            )
        if advice := list(
            dict.fromkeys(trial.change for layer in diagnosis.layers for trial in layer.helped)
        ):
            say("Confirming on the whole model.")
            diagnosis.model = investigation.compare(model, "network:whole", advice, {"name": target}, 1.02)
    return diagnosis
