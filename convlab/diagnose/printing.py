"""What `convlab blame` and `convlab why` print."""

import math
from typing import Any

import numpy as np

from convlab import units
from convlab.diagnose.blame import Blame
from convlab.diagnose.search import LEAST_GAP
from convlab.diagnose.variants import FAST, SLOW, fixed_by
from convlab.diagnose.why import Diagnosis, Finding, Trial
from convlab.report.evidence import differing_remarks, vector_width
from convlab.stats import Interval

ADVICE = {
    "channels-last": "model.to(memory_format=torch.channels_last), and the same for its inputs",
    "contiguous": "model.to(memory_format=torch.contiguous_format), and the same for its inputs",
    "oneDNN off": "torch.backends.mkldnn.enabled = False",
    "flush subnormals": "torch.set_flush_denormal(True), before torch's first parallel call",
    "float32": "model.float(), and the same for its inputs",
    "convlab": "model = convlab.optimize(model)",
}
MOST_LISTED = 10


def _ratio(blame: Blame, first: str, second: str) -> Interval:
    ratio = blame.outcome.result.ratio(first, second)
    assert ratio
    return ratio


def _median(blame: Blame, variant: str) -> float:
    return float(np.median(blame.outcome.result.series(variant).value))


def _conclusion(blame: Blame) -> str:
    gap = _ratio(blame, SLOW, FAST)
    if blame.outcome.causes:
        return "explained"
    if blame.outcome.same_code or not gap.differs or 1 / LEAST_GAP <= gap.value <= LEAST_GAP:
        return "no difference"
    return (
        "the slow build is the faster one" if gap.value < 1 else "slower, but no flag explains it on its own"
    )


def blame_json(blame: Blame) -> dict[str, Any]:
    outcome, gap = blame.outcome, _ratio(blame, SLOW, FAST)
    remarks = differing_remarks(outcome.builds[FAST], outcome.builds[SLOW])
    return {
        "conclusion": _conclusion(blame),
        "slowdown": gap.value,
        "slowdown_interval": [bound if math.isfinite(bound) else None for bound in (gap.low, gap.high)],
        "fast_seconds": _median(blame, FAST),
        "slow_seconds": _median(blame, SLOW),
        "culprits": [change.culprit for cause in outcome.causes for change in cause],
        "causes": [list(map(str, cause)) for cause in outcome.causes],
        "fix": next(iter(blame.fix_lines), None),
        "fixed_command": outcome.fix and outcome.fix["line"],
        "fix_speedup": outcome.fix and _ratio(blame, SLOW, fixed_by(outcome.fix)).value,
        "output": blame.outputs[SLOW],
        "remarks": [dict(zip(("place", "source", "fast", "slow"), row, strict=True)) for row in remarks],
    }


def blame_text(blame: Blame) -> str:
    outcome = blame.outcome
    fast, slow = (units.duration(_median(blame, variant)) for variant in (FAST, SLOW))
    lines = [
        f"Fast build {fast}, slow build {slow}: {_ratio(blame, SLOW, FAST)}.",
        f"Output: {blame.outputs[SLOW]}.",
    ]
    lines += [
        f"Malformed in the {name} build: {flag['flag']}: {flag['malformed']}."
        for name in (FAST, SLOW)
        for flag in outcome.builds[name]["flags"]
        if flag["malformed"]
    ]
    if not outcome.causes:
        return "\n".join(
            [
                *lines,
                f"Result: {_conclusion(blame)}"
                + " (the machine code is identical)" * outcome.same_code
                + ".",
            ]
        )
    lines += ["", "Culprit:" if len(outcome.causes) == 1 else "Culprits, each enough on its own:"]
    lines += [f"  {' together with '.join(map(str, cause))}" for cause in outcome.causes]
    widths = (vector_width(outcome.builds[name]) for name in (FAST, SLOW))
    lines += ["", "Widest arithmetic: fast {}, slow {}.".format(*widths)]
    for place, source, in_fast, in_slow in differing_remarks(outcome.builds[FAST], outcome.builds[SLOW]):
        lines += [f"{place}: {source}", f"  fast: {in_fast}", f"  slow: {in_slow}"]
    if not outcome.fix:
        return "\n".join([*lines, "", "No fix could be verified."])
    fixed = fixed_by(outcome.fix)
    lines += [
        "",
        f"Fix, verified at {units.duration(_median(blame, fixed))}: {_ratio(blame, SLOW, fixed)} faster, and "
        f"{_ratio(blame, fixed, FAST)} the fast build's time. Its output: {blame.outputs[fixed]}.",
        *(f"  {line}" for line in blame.fix_lines),
    ]
    return "\n".join(lines)


def _cause(change: str, facts: dict[str, Any]) -> str:
    subnormals = (
        f"{facts['subnormal_weights']:.0%} of the weights and {facts['subnormal_inputs']:.0%} of the inputs"
    )
    return {
        "channels-last": "the contiguous layout is slow for this layer",
        "contiguous": "the channels-last layout is slow for this layer",
        "oneDNN off": "oneDNN's kernel is slower here than torch's own",
        "flush subnormals": f"{subnormals} are subnormal, which this CPU handles slowly",
        "float32": f"{facts['dtype']} takes a slow path ({facts['backend']}) on this CPU",
        "convlab": "convlab has a faster kernel for this shape",
    }.get(change, "the layer loses more to its threads than it gains")


def _trial(trial: Trial, finding: Finding, note: str) -> str:
    if trial.seconds is None:
        return f"  {trial.change:18}not measured: {trial.reason}"
    return (
        f"  {trial.change:18}{units.duration(trial.seconds):>9}  "
        f"{trial.gain!s:22}{note if trial in finding.helped else 'no clear gain'}"
    )


def why_text(diagnosis: Diagnosis) -> str:
    every = diagnosis.convolutions
    total = sum(facts["seconds"] for facts in every)
    lines = [
        f"{units.plural(len(every), 'convolution')}, {units.duration(total)} in all on "
        f"{units.plural(diagnosis.threads, 'thread')}. The slowest:"
    ]
    lines += [
        f"  {facts['seconds'] / total:4.0%}  {units.duration(facts['seconds']):>9}  {facts['name']}: "
        f"{facts['input']} * {facts['weight']}"
        for facts in every[:MOST_LISTED]
    ]
    for layer in diagnosis.layers:
        facts = layer.facts
        share = "share of FMA peak not measured"
        if diagnosis.peak:
            share = (
                f"{units.number(100 * facts['flops'] / layer.seconds / diagnosis.peak)}% of float32 FMA peak"
            )
        lines += [
            "",
            f"{facts['name']}: {units.duration(layer.seconds)}, {facts['dtype']}, {facts['layout']}, on "
            f"{facts['backend']}, {share}",
        ]
        lines += [_trial(trial, layer, f"cause: {_cause(trial.change, facts)}") for trial in layer.trials]
    model = diagnosis.model
    if not model:
        return "\n".join([*lines, "", "No advice: no change beat the noise on any of these layers."])
    lines += [
        "",
        f"The whole model: {units.duration(model.seconds)}",
        *(_trial(t, model, "confirmed") for t in model.trials),
    ]
    if not model.helped:
        return "\n".join([*lines, "", "No advice: no change beat the noise on the whole model."])
    best = model.helped[0]
    advice = ADVICE.get(best.change) or f"torch.set_num_threads({best.change.removeprefix('threads=')})"
    return "\n".join([*lines, "", f"Advice, confirmed at {best.gain}: {advice}"])
