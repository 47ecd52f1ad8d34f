"""What `convlab blame` prints."""

import math
import shlex
from typing import Any

from tabulate import tabulate

from convlab_lab import units
from convlab_lab.diagnose.blame import Blame
from convlab_lab.diagnose.differences import COMPILER, Change
from convlab_lab.diagnose.fix_wording import SYSTEMS, fix_lines
from convlab_lab.diagnose.hot_spot import HotSpot
from convlab_lab.diagnose.remedies import caveats
from convlab_lab.diagnose.search import LEAST_GAP
from convlab_lab.diagnose.variants import FAST, SLOW
from convlab_lab.report.evidence import differing_remarks, vector_width
from convlab_lab.stats import Interval
from convlab_lab.toolchain import flags


def _seconds(blame: Blame, variant: str) -> float:
    return blame.outcome.result.case(variant).seconds


def _ratio(blame: Blame, first: str, second: str) -> Interval:
    return blame.outcome.result.case(first).over(blame.outcome.result.case(second))


def _conclusion(blame: Blame) -> str:
    gap = _ratio(blame, SLOW, FAST)
    if blame.outcome.causes:
        return "explained"
    if blame.is_too_short:
        return "too short to judge"
    if blame.outcome.same_code or not gap.differs or 1 / LEAST_GAP <= gap.value <= LEAST_GAP:
        return "no difference"
    return (
        "the slow build is the faster one" if gap.value < 1 else "slower, but no flag explains it on its own"
    )


def _notes(blame: Blame) -> list[str]:
    return [f"in the {name} log, {note}." for name in (FAST, SLOW) for note in blame.readings[name].notes]


def _placed(blame: Blame, change: Change) -> str:
    """With the line that it is on, where the build is a log's."""
    slow = blame.readings[SLOW]
    text = str(change)
    if slow.system != "typed" and slow.route_flags is None and change.family != COMPILER:
        names = [source.name for step, source in enumerate(blame.sources) if step in change.steps]
        line = f"the compile line of {' and '.join(names)}" if names else "the link line"
        text += f" {'on' if change.slow else 'from'} {line}"
    if change.fast and change.fast[-1] != change.flag and change.fast[-1] in change.slow:
        text += f" (it comes after {' '.join(change.fast[-1])}, and the later one wins)"
    return text


def _remarks(blame: Blame) -> list[tuple[str, str, str, str]]:
    """Of the hot loops alone, where those are known."""
    spot = blame.hot_spot
    lines = spot.lines if isinstance(spot, HotSpot) else None
    return differing_remarks(blame.outcome.builds[FAST], blame.outcome.builds[SLOW], lines)


def _hot_spot(blame: Blame) -> list[str]:
    if not isinstance(spot := blame.hot_spot, HotSpot):
        return ["", f"The function that causes the gap could not be found: {spot}."] if spot else []
    lines = [
        "",
        f"The gap lies in {spot.function}, which has {spot.share:.0%} of the slow build's extra CPU time.",
    ]
    if any(spot.loops.values()):
        columns = {
            f"hot loop of the {name} build": code or ["(no sample)"] for name, code in spot.loops.items()
        }
        lines += ["", tabulate(columns, "keys", disable_numparse=True)]
    return lines


def blame_json(blame: Blame) -> dict[str, Any]:
    outcome, gap = blame.outcome, _ratio(blame, SLOW, FAST)
    remarks, spot = _remarks(blame), blame.hot_spot if isinstance(blame.hot_spot, HotSpot) else None
    fix = {
        "fix": next(iter(fix_lines(blame)), None),
        "fixed_command": outcome.fix and outcome.fix["line"],
        "fix_speedup": blame.fixed_as and _ratio(blame, SLOW, blame.fixed_as).value,
        "fixed_steps": [shlex.join([line.compiler, *line.flags]) for line in outcome.fixed] or None,
    }
    return {
        "conclusion": _conclusion(blame),
        "slowdown": gap.value,
        "slowdown_interval": [bound if math.isfinite(bound) else None for bound in (gap.low, gap.high)],
        "fast_seconds": _seconds(blame, FAST),
        "slow_seconds": _seconds(blame, SLOW),
        "layouts": min(outcome.result.case(variant).layouts for variant in (FAST, SLOW)),
        "culprits": [change.culprit for cause in outcome.causes for change in cause],
        "causes": [list(map(str, cause)) for cause in outcome.causes],
        **(fix if blame.keeps_output else dict.fromkeys(fix)),
        "fix_output": blame.fix_output,
        "caveats": caveats(outcome.advised),
        "build_system": blame.readings[SLOW].system if blame.readings[SLOW].system in SYSTEMS else None,
        "tried": None if blame.tried is None else flags.words(blame.tried),
        "removed": flags.words(blame.removed),
        "function": spot and spot.function,
        "function_share": spot and spot.share,
        "hot_loops": spot and spot.loops,
        "notes": _notes(blame),
        "output": blame.outputs[SLOW],
        "remarks": [dict(zip(("place", "source", "fast", "slow"), row, strict=True)) for row in remarks],
    }


def _result(blame: Blame) -> str:
    if blame.is_too_short:
        return (
            "Result: too short to judge, since a run takes little longer than starting a process. Give the "
            "program more work with --args or --stdin."
        )
    same_code = blame.outcome.same_code
    # An interval that still allows a gain does not say that there is none.
    gains_nothing = blame.tried is not None and (same_code or _ratio(blame, SLOW, FAST).high <= LEAST_GAP)
    remarks = (
        ", so the usual flags gain nothing" * gains_nothing + " (the machine code is identical)" * same_code
    )
    return f"Result: {_conclusion(blame)}{remarks}."


def _culprits(blame: Blame) -> list[str]:
    causes, fast, slow = blame.outcome.causes, blame.outcome.builds[FAST], blame.outcome.builds[SLOW]
    lines = ["", "Culprit:" if len(causes) == 1 else "Culprits, each enough on its own:"]
    lines += [f"  {' together with '.join(_placed(blame, change) for change in cause)}" for cause in causes]
    lines += [
        "",
        f"Widest arithmetic instructions: {vector_width(fast)} in the fast build, {vector_width(slow)} in "
        "the slow one.",
    ]
    for place, source, in_fast, in_slow in _remarks(blame):
        lines += [f"{place}: {source}", f"  fast: {in_fast}", f"  slow: {in_slow}"]
    return lines


def _fix(blame: Blame, fixed: str) -> list[str]:
    if not blame.keeps_output:
        return [
            "",
            f"No fix is advised. The build that closes the gap is {_ratio(blame, SLOW, fixed)} as fast, but "
            f"it does not give the slow build's answer. Its output {blame.fix_output}.",
        ]
    beside_fast = "" if fixed == FAST else f", and {_ratio(blame, fixed, FAST)} the fast build's time"
    return [
        "",
        f"Fix, verified at {units.duration(_seconds(blame, fixed))}: {_ratio(blame, SLOW, fixed)} "
        f"faster{beside_fast}. Its output, compared with the slow build's: {blame.fix_output}.",
        *(f"  {line}" for line in fix_lines(blame)),
        *(f"Note that {caveat}." for caveat in caveats(blame.outcome.advised)),
    ]


def _layouts(blame: Blame) -> str:
    fast, slow = map(blame.outcome.result.case, (FAST, SLOW))
    if min(fast.layouts, slow.layouts) == 1:
        return (
            "Only one code layout could be timed, so a small gap may come from where the linker put the "
            "loops."
        )
    return (
        f"Each time is a mean over {fast.layouts} code layouts. The slowest layout takes "
        f"{fast.layout_spread} as long as the fastest in the fast build, and {slow.layout_spread} as long in "
        "the slow one."
    )


def blame_text(blame: Blame) -> str:
    outcome = blame.outcome
    fast, slow = (units.duration(_seconds(blame, variant)) for variant in (FAST, SLOW))
    lines = [f"Note: {note}" for note in _notes(blame)]
    if blame.tried is not None:
        added, removed = (shlex.join(flags.words(each)) for each in (blame.tried, blame.removed))
        less = f", and without {removed}" if removed else ""
        lines.append(f"The fast build is the slow one with {added or 'no more flags'}{less}.")
    lines += [
        f"The fast build takes {fast}. The slow build takes {slow}, or {_ratio(blame, SLOW, FAST)} as long.",
        _layouts(blame),
        f"Output: {blame.outputs[SLOW]}.",
    ]
    lines += [
        f"The {name} build has the malformed flag {flag['flag']}: {flag['malformed']}."
        for name in (FAST, SLOW)
        for flag in outcome.builds[name]["flags"]
        if flag["malformed"]
    ]
    lines += _culprits(blame) if outcome.causes else [_result(blame)]
    lines += _hot_spot(blame)
    if blame.fixed_as:
        lines += _fix(blame, blame.fixed_as)
    elif outcome.causes:
        lines += ["", "No fix could be verified."]
    return "\n".join(lines)
