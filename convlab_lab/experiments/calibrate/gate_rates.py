"""How the gate of `compare --against` did on known answers."""

from collections import Counter

from convlab_lab.analysis.run import Run, TimedGroup, where_measured
from convlab_lab.experiments.calibrate.cases import GATE_ROWS, KERNEL, LATER
from convlab_lab.measure import gate
from convlab_lab.report.document import Parts, Quantity, Table, seconds

MOST_FALSE_FAILURES, LEAST_CAUGHT, LEAST_COMPARISONS = 0.02, 0.90, 100


def _outcome(group: TimedGroup) -> str:
    return gate.outcome(gate.slowdown(group.case(KERNEL), group.case(LATER)), 0)


def gate_rates(run: Run) -> Parts:
    rows = []
    for kind, more_rows in GATE_ROWS.items():
        groups = run.find("calibrate", gate=kind)
        counts = Counter(where_measured(_outcome, groups))
        if not counts:
            continue
        share = counts[gate.FAILED] / counts.total()
        result = "met" if (share >= LEAST_CAUGHT if more_rows else share <= MOST_FALSE_FAILURES) else "missed"
        rows.append(
            [
                kind,
                *(Quantity(counts[outcome]) for outcome in (gate.FAILED, gate.UNDECIDED, gate.PASSED)),
                seconds(max(group.parameters["gate_seconds"] for group in groups)),
                result
                if counts.total() >= LEAST_COMPARISONS
                else f"too few to judge ({LEAST_COMPARISONS} needed)",
            ]
        )
    yield Table(
        "calibration-gate",
        "With --fail-if-slower 0, compare --against may fail identical code at most "
        f"{MOST_FALSE_FAILURES:.0%} of the "
        f"time, and must fail 3% more work at least {LEAST_CAUGHT:.0%} of the time.",
        ["later version", "failed", "undecided", "passed", "longest comparison", "target"],
        rows,
    )
