"""What `convlab why` prints, as text and as JSON."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from convlab_lab import units
from convlab_lab.diagnose.why.account import Row
from convlab_lab.diagnose.why.advice import Comparison, Trial, is_confirmed
from convlab_lab.diagnose.why.investigation import Diagnosis

MOST_OPERATORS, MOST_MODULES = 8, 10
# Many changes are tried on many layers, so an interval that merely clears 1 would often be luck.
LEAST_LAYER_GAIN = 1.1
HEAVY_OVERHEAD = 0.1


def _table(rows: Sequence[Sequence[str]], right: Collection[int]) -> list[str]:
    """A row with fewer cells than the first ends in a remark, which sets no column's width."""
    cells = [row if len(row) == len(rows[0]) else row[:-1] for row in rows]
    widths = [max(len(row[i]) for row in cells if i < len(row)) for i in range(len(rows[0]))]
    return [
        "".join(f"  {cell:{'>' if i in right else '<'}{widths[i]}}" for i, cell in enumerate(row)).rstrip()
        for row in rows
    ]


def _duration(seconds: float | None) -> str:
    return units.duration(seconds) if seconds else "–"


def _times(diagnosis: Diagnosis, heading: str, rows: list[tuple[str, Row]]) -> list[str]:
    columns = ["forward", "backward"] if diagnosis.train else ["time"]
    table = [["share", *columns, heading, "tensors" * any(row.shapes for _, row in rows)]]
    for name, row in rows:
        times = map(_duration, [row.forward, row.backward][: len(columns)])
        share = f"{row.seconds / diagnosis.account.seconds:.1%}"
        table.append([share, *times, name, ", ".join(map(str, row.shapes))])
    return _table(table, right=range(1 + len(columns)))


def _account(diagnosis: Diagnosis) -> list[str]:
    account, step = diagnosis.account, "A forward and backward pass" if diagnosis.train else "A call"
    rough = f", {account.overhead:.0%} more, so the shares are rough and favour short operators"
    return [
        f"{step} takes {units.duration(account.seconds)} on {units.plural(diagnosis.threads, 'thread')}, "
        "and the tables add up to that.",
        f"Under the profiler it took {units.duration(account.profiled_seconds)}"
        f"{rough * (account.overhead > HEAVY_OVERHEAD)}.",
        "",
        *_times(diagnosis, "operator", account.by_operator(MOST_OPERATORS)),
        "",
        *_times(diagnosis, "module: operator", account.by_module(MOST_MODULES)),
    ]


def _cause(change: str, facts: dict[str, Any]) -> str:
    subnormals = (
        f"{facts['subnormal_weights']:.0%} of the weights and {facts['subnormal_inputs']:.0%} of the inputs"
    )
    return {
        "channels-last": "the contiguous memory format is slow for this layer",
        "contiguous": "the channels-last memory format is slow for this layer",
        "oneDNN off": "oneDNN's kernel is slower here than torch's own",
        "flush subnormals": f"{subnormals} are subnormal, which this CPU handles slowly",
        "float32": f"{facts['dtype']} takes a slow path ({facts['backend']}) on this CPU",
        "convlab": "convlab has a faster kernel for this shape",
    }.get(change, "the extra threads cost this layer more than they save")


def _is_held_back(trial: Trial, diagnosis: Diagnosis) -> bool:
    return diagnosis.was_busy and "threads=" in trial.name and trial.verdict == "faster"


def _verdict(trial: Trial, diagnosis: Diagnosis) -> str:
    if _is_held_back(trial, diagnosis):
        return "faster, but the machine was busy"
    return f"a loss: {1 / trial.speed:.2f}× the time" if trial.verdict == "slower" else trial.verdict


def _layer_cause(trial: Trial, facts: dict[str, Any], diagnosis: Diagnosis) -> str | None:
    is_cause = trial.beats(LEAST_LAYER_GAIN) and not _is_held_back(trial, diagnosis)
    return _cause(trial.name, facts) if is_cause else None


def _trials(comparison: Comparison, verdicts: list[str], has_differences: bool) -> list[str]:
    table = [["change", "time", "speed-up", "", "results differ by" * has_differences]]
    for trial, verdict in zip(comparison.trials, verdicts, strict=True):
        if trial.gain:
            difference = (_difference(trial) + "; changes results" * trial.changes_results) * has_differences
            table.append([trial.name, _duration(trial.seconds), str(trial.gain), verdict, difference])
        else:
            table.append([trial.name, f"not measured: {trial.reason}"])
    return _table(table, right=[1])


def _difference(trial: Trial) -> str:
    if trial.output_difference is None:
        return ""
    if trial.gradient_difference is None:
        return f"{trial.output_difference:.2g}"
    return f"{trial.output_difference:.2g}, gradients by {trial.gradient_difference:.2g}"


def _layers(diagnosis: Diagnosis) -> list[str]:
    lines = []
    for facts, comparison in diagnosis.layers:
        share = "share of FMA peak not measured"
        if diagnosis.peak:
            percent = 100 * facts["flops"] / comparison.seconds / diagnosis.peak
            share = f"{units.number(percent)}% of float32 FMA peak"
        alike = f", one of {facts['like_it'] + 1} similar layers" * bool(facts["like_it"])
        causes = [_layer_cause(trial, facts, diagnosis) for trial in comparison.trials]
        verdicts = [
            f"cause: {cause}" if cause else _verdict(trial, diagnosis)
            for trial, cause in zip(comparison.trials, causes, strict=True)
        ]
        lines += [
            "",
            f"{facts['name']} alone{', forward' * diagnosis.train}{alike}: "
            f"{units.duration(comparison.seconds)}, {facts['dtype']}, {facts['layout']}, "
            f"on {facts['backend']}, {share}",
            *_trials(comparison, verdicts, has_differences=False),
        ]
    return lines


def _remedies(diagnosis: Diagnosis) -> list[str]:
    lines = [""]
    if alone := diagnosis.alone:
        lines.append(
            f"Each remedy was tried on the whole model, which takes {units.duration(alone.seconds)} "
            "unchanged:"
        )
        lines += _trials(alone, [_verdict(trial, diagnosis) for trial in alone.trials], has_differences=True)
    for reason in dict.fromkeys(diagnosis.untried.values()):
        names = [name for name, own in diagnosis.untried.items() if own == reason]
        lines.append(f"Not tried: {units.listing(names)} ({reason}).")
    if diagnosis.train and alone:
        lines.append(
            f"A gradient may differ by {diagnosis.gradient_tolerance:.2g} of its norm, which allows for how "
            "much this model magnifies rounding."
        )
    if diagnosis.has_dropout:
        lines.append(
            "The model draws random numbers, so it was timed with dropout on and checked with dropout off."
        )
    if fresh := diagnosis.fresh:
        verdicts = [
            "confirmed" if is_confirmed(trial, diagnosis.was_busy) else _verdict(trial, diagnosis)
            for trial in fresh.trials
        ]
        lines += [
            "",
            "The best remedies were timed again, beside the unchanged model at "
            f"{units.duration(fresh.seconds)}:",
        ]
        lines += _trials(fresh, verdicts, has_differences=True)
    return lines


def _open_questions(diagnosis: Diagnosis) -> list[str]:
    """Where there is no advice, the remedies that were not shown to be useless either."""
    stages = [stage.trials for stage in (diagnosis.alone, diagnosis.fresh) if stage]
    latest = {trial.name: trial for trials in stages for trial in trials if not trial.changes_results}
    return [name for name, trial in latest.items() if trial.verdict in ("unclear", "faster")]


def _to_paste(trial: Trial) -> list[str]:
    has_run = any(line.startswith("def run(") for line in trial.lines)
    return ["", *(f"    {line}" for line in trial.lines), *["", "Then call run in place of model."] * has_run]


def _advice(diagnosis: Diagnosis) -> list[str]:
    (advice, changing), where = diagnosis.advice, " on a busy machine" * diagnosis.was_busy
    if advice:
        lines = ["", f"Advice, confirmed at {advice.gain}{where}: {advice.name}.", *_to_paste(advice)]
    else:
        keeping = " that keeps the results" * bool(changing)
        lines = ["", f"No advice: no remedy{keeping} was confirmed to be faster."]
        if unsure := _open_questions(diagnosis):
            lines[-1] += f" A gain from {units.listing(unsure)} is not ruled out."
    if changing:
        lines += [
            "",
            f"If the results may change, by {_difference(changing)}: {changing.name}, confirmed at "
            f"{changing.gain}{where}{', in place of the lines above' * bool(advice)}.",
            *_to_paste(changing),
        ]
    return lines


def _warnings(diagnosis: Diagnosis) -> list[str]:
    lines = [f"Warning: {warning}" for warning in diagnosis.warnings]
    if diagnosis.was_busy:
        lines.append("The times above are those of a busy machine, so fewer threads are not advised.")
    return ["", *lines] if lines else []


def why_text(diagnosis: Diagnosis) -> str:
    parts = _account, _layers, _remedies, _warnings, _advice
    return "\n".join(line for part in parts for line in part(diagnosis))


def _trial_json(trial: Trial, diagnosis: Diagnosis) -> dict[str, Any]:
    gain = trial.gain
    return {
        "name": trial.name,
        "verdict": "unclear" if _is_held_back(trial, diagnosis) else trial.verdict,
        "reason": trial.reason or None,
        "seconds": trial.seconds,
        "speedup": gain and gain.value,
        "speedup_interval": gain and [end if math.isfinite(end) else None for end in (gain.low, gain.high)],
    }


def _remedy_json(trial: Trial, diagnosis: Diagnosis) -> dict[str, Any]:
    keys = ("changes_results", "output_difference", "gradient_difference", "lines")
    return _trial_json(trial, diagnosis) | {key: getattr(trial, key) for key in keys}


def row_json(row: Row, seconds: float) -> dict[str, Any]:
    return {
        "module": row.module,
        "operator": row.operator or None,
        "share": row.seconds / seconds,
        "forward_seconds": row.forward,
        "backward_seconds": row.backward,
        "shapes": row.shapes,
    }


def why_json(diagnosis: Diagnosis) -> dict[str, Any]:
    account, (advice, changing) = diagnosis.account, diagnosis.advice
    alone, fresh = (stage.trials if stage else [] for stage in (diagnosis.alone, diagnosis.fresh))
    return {
        "target": diagnosis.target,
        "train": diagnosis.train,
        "threads": diagnosis.threads,
        "seconds": account.seconds,
        "profiled_seconds": account.profiled_seconds,
        "unattributed_seconds": account.unattributed,
        "profile": [row_json(row, account.seconds) for row in account.rows],
        "fma_peak": diagnosis.peak,
        "layers": [
            facts
            | {
                "seconds": comparison.seconds,
                "changes": [
                    _trial_json(trial, diagnosis) | {"cause": _layer_cause(trial, facts, diagnosis)}
                    for trial in comparison.trials
                ],
            }
            for facts, comparison in diagnosis.layers
        ],
        "remedies": [_remedy_json(trial, diagnosis) for trial in alone],
        "gradient_tolerance": diagnosis.gradient_tolerance if diagnosis.train else None,
        "not_tried": diagnosis.untried,
        "finalists": [
            _remedy_json(t, diagnosis) | {"confirmed": is_confirmed(t, diagnosis.was_busy)} for t in fresh
        ],
        "advice": advice and _remedy_json(advice, diagnosis),
        "advice_that_changes_results": changing and _remedy_json(changing, diagnosis),
        "busy": diagnosis.was_busy,
        "warnings": diagnosis.warnings,
    }
