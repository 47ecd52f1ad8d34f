"""How the gate of `compare --against` did on known answers."""

from collections import Counter

from convlab_lab.analysis.decision import EXIT_FAILED, EXIT_UNDECIDED, exit_status
from convlab_lab.analysis.run import Run, where_measured
from convlab_lab.experiments.calibrate.cases import EDITS, KERNEL, LATER, SENSITIVITY
from convlab_lab.measure import gate
from convlab_lab.measure.timed import TimedGroup
from convlab_lab.report.document import Parts, Quantity, Table, seconds

SENSITIVE = 1.05  # a kernel that layout moves by less does not test whether the gate survives that


def _status(group: TimedGroup) -> int:
    ratio, percent = (
        gate.slowdown(group.case(KERNEL), group.case(LATER)),
        EDITS[group.parameters["gate"]].percent,
    )
    return exit_status(gate.outcome(ratio, percent), ratio, percent)


def _sensitivity(run: Run) -> str:
    """Empty for a run that did not test it."""
    chosen = next((group.parameters for group in run.find("calibrate") if "kernel" in group.parameters), None)
    if not chosen or not (survey := run.group("calibrate", SENSITIVITY)).variant(chosen["kernel"]).ok:
        return ""
    kernel = survey.case(chosen["kernel"])
    spread = kernel.layout_spread
    text = (
        f" The rows for moved code use the kernel “{kernel.name}”, whose slowest layout takes {spread} as "
        "long as its fastest."
    )
    text += " That difference is small, so those rows are a weak test." * (spread.low < SENSITIVE)
    if within := survey.ratio(chosen["within"], kernel.id):
        text += (
            " Timing several layouts does not cancel a move of the loops within their function. After such a "
            f"move, the kernel takes {within} as long."
        )
    return text


def gate_rates(run: Run) -> Parts:
    rows = []
    for kind, edit in EDITS.items():
        groups = run.find("calibrate", gate=kind)
        counts = Counter(where_measured(_status, groups))
        if not counts:
            continue
        rows.append(
            [
                kind,
                f"{edit.percent:g}%",
                *(Quantity(counts[status]) for status in (0, EXIT_FAILED, EXIT_UNDECIDED)),
                seconds(max(group.parameters["gate_seconds"] for group in groups)),
            ]
        )
    yield Table(
        "calibration-gate",
        "How often compare --against gave each exit status for a known change. A version that does the same "
        "work should pass, and one that does more work should fail." + _sensitivity(run),
        ["later version", "limit", "0: passed", "1: failed", "3: undecided", "longest comparison"],
        rows,
    )
