"""The outcome of `convlab compare`, for a terminal, for a pull request and for a program."""

import math
from typing import Any

from convlab_lab import store, units
from convlab_lab.analysis.compare import Changes, Key
from convlab_lab.analysis.decision import OUTCOMES, Decision
from convlab_lab.measure.gate import PASSED, UNDECIDED
from convlab_lab.report.document import Table
from convlab_lab.report.formats import markdown_text, plain_table

MOST_ROWS = 100  # a comment on a pull request has a limit
MOST_FILES = 5


def _tally(decision: Decision) -> str:
    counts = ", ".join(f"{len(decision.having(outcome))} {outcome}" for outcome in OUTCOMES)
    if decision.percent is None:
        return (
            "No case fails for being slower, since --fail-if-slower was not given. Outcomes of the other "
            f"checks: {counts}."
        )
    return (
        f"A case fails if it is clearly more than {decision.percent:g}% slower, gives a wrong result, or no "
        f"longer runs. Outcomes: {counts}."
    )


def _table(changes: Changes, decision: Decision, with_passed: bool) -> Table:
    details = {key: ["", "", note] for key, note in changes.untimed}
    details |= {c.key: [c.before.time, c.after.time, str(c.ratio)] for c in changes.judged}
    keys = [
        key for outcome in OUTCOMES if with_passed or outcome != PASSED for key in decision.having(outcome)
    ]
    keys += [key for key in details if with_passed and key not in decision.outcomes]
    rows = [[decision.outcomes.get(key, ""), _name(key), *details[key]] for key in keys[:MOST_ROWS]]
    if len(keys) > MOST_ROWS:
        rows.append(["", f"… and {len(keys) - MOST_ROWS} more in comparison.csv", "", "", ""])
    return Table("", _tally(decision), ["outcome", "case", "before", "after", "after / before"], rows)


def _name(key: Key) -> str:
    return "/".join(key[:3]) + (f" ({key[3]} threads)" if key[3] > 1 else "")


def _layouts(changes: Changes, decision: Decision) -> list[str]:
    single = [c for c in changes.judged if min(c.before.layouts, c.after.layouts) == 1]
    if not single:
        return []
    doubtful = [c for c in single if decision.outcomes.get(c.key, PASSED) != PASSED]
    among = f", among them {len(doubtful)} that did not pass" * bool(doubtful)
    return [
        f"Only one code layout was timed for {len(single)} of {len(changes.judged)} cases{among}. If they "
        "run compiled code that convlab did not link, a change in speed may come only from a loop that moved "
        "to another address."
    ]


def _sources(changes: Changes) -> list[str]:
    said = [] if changes.drift else ["The source files of these cases are the same on both sides."]
    if changes.sources:
        said = [f"Sources that differ: {', '.join(changes.sources)}."]
    if changes.untracked:
        names = units.some(changes.untracked, MOST_FILES)
        said.append(
            f"Both sides read today's copy of {names}, which git does not track. A slowdown that comes "
            "through a generated file shows only if the study's `setup` generates that file."
        )
    return said


def _undecided(changes: Changes, decision: Decision) -> list[str]:
    if changes.drift or not any(decision.outcomes.get(c.key) == UNDECIDED for c in changes.judged):
        return []
    return [
        "An undecided case ran out of time before its interval was narrow enough. Stop other programs, or "
        "raise budget.gate_seconds in the config."
    ]


def decision_text(changes: Changes, decision: Decision) -> str:
    """Stored runs have hundreds of cases, so those that passed are only counted."""
    table, parts = _table(changes, decision, with_passed=not changes.drift), _sources(changes)
    if table.rows:
        parts.append(plain_table(table))
    if table.rows or decision.percent is not None:
        parts.append(table.caption)
    return "\n\n".join([*parts, *_undecided(changes, decision), *_layouts(changes, decision)])


def decision_markdown(changes: Changes, decision: Decision) -> str:
    table = _table(changes, decision, with_passed=True)
    lines = [f"| {' | '.join(map(markdown_text, row))} |" for row in (table.columns, *table.rows)]
    lines.insert(1, "|---|---|--:|--:|--:|")
    said = [table.caption, *_sources(changes), *_undecided(changes, decision), *_layouts(changes, decision)]
    return "\n\n".join([*map(markdown_text, said), "\n".join(lines)]) + "\n"


def decision_json(changes: Changes, decision: Decision) -> dict[str, Any]:
    def row(key: Key, **facts: Any) -> dict[str, Any]:
        blank = dict.fromkeys(("before_s", "after_s", "ratio", "ratio_low", "ratio_high", "layouts", "note"))
        return (
            dict(zip(store.KEY, key, strict=True)) | {"outcome": decision.outcomes.get(key)} | blank | facts
        )

    cases = [
        row(
            c.key,
            before_s=c.before.seconds,
            after_s=c.after.seconds,
            layouts=min(c.before.layouts, c.after.layouts),
            ratio=c.ratio.value,
            ratio_low=c.ratio.low,
            ratio_high=c.ratio.high if math.isfinite(c.ratio.high) else None,
        )
        for c in changes.timed
    ]
    return {
        "exit_status": decision.exit_status,
        "percent": decision.percent,
        "counts": {outcome: len(decision.having(outcome)) for outcome in OUTCOMES},
        "sources": changes.sources,
        "settings": {name: [before, after] for name, before, after in changes.settings},
        "cases": cases + [row(key, note=note) for key, note in changes.untimed],
    }
