"""What `convlab why` prints."""

from typing import Any

from convlab import units
from convlab.diagnose.why.investigation import Diagnosis, Finding, Trial

ADVICE = {
    "channels-last": "model.to(memory_format=torch.channels_last), and the same for its inputs",
    "contiguous": "model.to(memory_format=torch.contiguous_format), and the same for its inputs",
    "oneDNN off": "torch.backends.mkldnn.enabled = False",
    "flush subnormals": "torch.set_flush_denormal(True), before torch's first parallel call",
    "float32": "model.float(), and the same for its inputs",
    "convlab": "model = convlab.optimize(model)",
}
MOST_LISTED = 10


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
