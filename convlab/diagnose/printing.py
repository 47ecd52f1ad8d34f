"""What `convlab blame` prints."""

import math
from typing import Any

import numpy as np

from convlab import units
from convlab.diagnose.blame import Blame
from convlab.diagnose.search import LEAST_GAP
from convlab.diagnose.variants import FAST, SLOW, fixed_by
from convlab.report.evidence import differing_remarks, vector_width
from convlab.stats import Interval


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
