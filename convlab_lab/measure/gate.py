"""Is one version of a case slower than another? The two alternate until that is clear, or time is up."""

import time
from dataclasses import replace

from convlab_lab import stats
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Group, Need
from convlab_lab.measure.timed import TimedCase, TimedGroup
from convlab_lab.stats import Interval

PASSED, FAILED, UNDECIDED = "passed", "failed", "undecided"
# A gate judges many cases on every commit, so its intervals are at 99%, as with five times the looks.
STRICTNESS = 5
LEAST_SLOWDOWN = 1.01  # two builds of one source can differ by less than this through their addresses alone
MARGIN = 1.15  # by which a look may take longer than expected
LOOKS = (3, 6, 12, 24, 48, 96, 192)
# A difference of a few percent drowns in a machine's drift unless neighbouring samples are close in time.
SAMPLES, SAMPLE_SECONDS = 16, 0.0005


def slowdown(before: TimedCase, after: TimedCase) -> Interval:
    return after.over(before, among=STRICTNESS)


def outcome(ratio: Interval, percent: float) -> str:
    """Identical code can never be shown to be no slower at all, so what is surely a tie passes."""
    limit = 1 + percent / 100
    if ratio.low > limit and ratio.value > LEAST_SLOWDOWN:
        return FAILED
    return PASSED if ratio.high <= max(limit, stats.TIE) else UNDECIDED


def measure_pair(harness: Harness, group: Group, percent: float) -> TimedGroup:
    """The group's cases are the earlier version and the later. They share `budget.gate_seconds`."""
    cases = tuple(
        replace(
            case, need=Need.VERDICT, sampling=replace(case.sampling, most=SAMPLES, seconds=SAMPLE_SECONDS)
        )
        for case in group.cases
    )
    pair = replace(group, cases=cases, twin=False)
    harness.make_data(pair)  # which is no part of this case's time
    times = [time.monotonic()]  # of the start, and of each look

    def is_settled(timed: TimedGroup) -> bool:
        times.append(time.monotonic())
        # Each look doubles the rounds. The first one's time includes the screening.
        coming = (times[-1] - times[-2]) * (2 if len(times) > 2 else 1)
        has_time = times[-1] + MARGIN * coming <= times[0] + harness.budget.gate_seconds
        return not has_time or outcome(slowdown(*timed.cases.values()), percent) != UNDECIDED

    [timed] = harness.measure(pair, stopping=harness.stopping.until(is_settled, LOOKS))
    for case in timed.cases.values():
        case.parameters["gate_seconds"] = time.monotonic() - times[0]
    return timed
