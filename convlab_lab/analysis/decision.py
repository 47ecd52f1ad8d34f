"""Which cases pass, which fail and which cannot be decided, for a CI job's exit status."""

from dataclasses import dataclass

from convlab_lab.analysis.compare import Change, Changes, Key
from convlab_lab.measure import gate
from convlab_lab.measure.gate import FAILED, PASSED, UNDECIDED

GONE = "gone"
OUTCOMES = (FAILED, GONE, UNDECIDED, PASSED)
EXIT_FAILED, EXIT_UNDECIDED = 1, 3


def _outcome(change: Change, changes: Changes, percent: float) -> str:
    if changes.drift and change.ratio.low > 1 + percent / 100:
        return FAILED  # between stored runs, however small the slowdown
    return gate.outcome(change.ratio, percent)


@dataclass
class Decision:
    percent: float | None
    outcomes: dict[Key, str]
    exit_status: int

    def having(self, outcome: str) -> list[Key]:
        return [key for key, found in self.outcomes.items() if found == outcome]


def decide(changes: Changes, percent: float | None, is_strict: bool) -> Decision:
    """Without a percentage no time is judged, and only `is_strict` can make the status other than 0."""
    outcomes = {}
    if percent is not None:
        outcomes = {change.key: _outcome(change, changes, percent) for change in changes.judged}
    outcomes |= dict.fromkeys(changes.incomparable, UNDECIDED) | dict.fromkeys(changes.broken, FAILED)
    outcomes |= {key: GONE for key in changes.gone if key[0] not in changes.yardsticks}
    found, is_gate = set(outcomes.values()), percent is not None
    gone_fails = is_strict or (is_gate and not changes.drift)
    if (FAILED in found and (is_gate or is_strict)) or (GONE in found and gone_fails):
        return Decision(percent, outcomes, EXIT_FAILED)
    return Decision(percent, outcomes, EXIT_UNDECIDED if is_strict and UNDECIDED in found else 0)
