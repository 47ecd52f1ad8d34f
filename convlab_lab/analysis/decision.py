"""Which cases pass, which fail and which cannot be decided, for a CI job's exit status."""

from dataclasses import dataclass

from convlab_lab import stats
from convlab_lab.analysis.compare import Change, Changes, Key, Untimed
from convlab_lab.measure import gate
from convlab_lab.measure.gate import FAILED, PASSED, UNDECIDED
from convlab_lab.stats import Interval

GONE, NEW = "gone", "new"
OUTCOMES = (FAILED, GONE, UNDECIDED, NEW, PASSED)
EXIT_FAILED, EXIT_NOTHING_COMPARED, EXIT_UNDECIDED = 1, 2, 3
_UNTIMED = {Untimed.BROKEN: FAILED, Untimed.GONE: GONE, Untimed.NEW: NEW}


def _outcome(change: Change, changes: Changes, percent: float) -> str:
    if changes.drift and change.ratio.low > 1 + percent / 100:
        return FAILED  # between stored runs, however small the slowdown
    return gate.outcome(change.ratio, percent)


def exit_status(outcome: str, ratio: Interval, percent: float) -> int:
    """For one timed case. An estimate that would be a tie is not over any limit."""
    is_over = outcome == UNDECIDED and ratio.value > max(1 + percent / 100, stats.TIE)
    return EXIT_FAILED if outcome == FAILED else EXIT_UNDECIDED * is_over


@dataclass
class Decision:
    percent: float | None
    outcomes: dict[Key, str]
    exit_status: int = 0

    def having(self, outcome: str) -> list[Key]:
        return [key for key, found in self.outcomes.items() if found == outcome]


def decide(changes: Changes, percent: float | None, is_strict: bool) -> Decision:
    """A gate passes only what it has measured. Without a percentage or `is_strict` there is no gate."""
    kinds = {key: kind for key, kind in changes.kinds.items() if key[0] not in changes.yardsticks}
    decision = Decision(percent, {key: _UNTIMED.get(kind, UNDECIDED) for key, kind in kinds.items()})
    is_in_doubt = Untimed.UNMEASURED in kinds.values()
    for change in changes.judged if percent is not None else ():
        outcome = decision.outcomes[change.key] = _outcome(change, changes, percent or 0)
        is_in_doubt |= exit_status(outcome, change.ratio, percent or 0) == EXIT_UNDECIDED
    found = set(decision.outcomes.values())
    is_gate = percent is not None or is_strict
    is_first_study = not changes.drift and found == {NEW}
    if is_gate and found & {FAILED, GONE}:
        decision.exit_status = EXIT_FAILED
    elif not changes.judged and not is_first_study and (is_gate or not changes.drift):
        decision.exit_status = EXIT_NOTHING_COMPARED
    elif is_gate and (is_in_doubt or (is_strict and UNDECIDED in found)):
        decision.exit_status = EXIT_UNDECIDED
    return decision
