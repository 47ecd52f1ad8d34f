"""The claims and the answer of the algorithms puzzle."""

import math
from contextlib import suppress

from convlab import units
from convlab.analysis.claims import REPRODUCED, Answer, Claim, Judgement, gain, gap
from convlab.analysis.run import NotMeasured, Run, TimedGroup
from convlab.convolution.cases import NO_ONEDNN, OURS, TORCH
from convlab.experiments.algorithms.cases import (
    FILTER_COUNT,
    FILTERS,
    MANY_FILTERS,
    POSTS_CASE,
    REORDERED,
    UNFOLD,
)
from convlab.experiments.limits.shares import against_peak


def posts_case(run: Run) -> TimedGroup:
    shape = {"input": list(POSTS_CASE.input_shape), "weight": list(POSTS_CASE.weight_shape)}
    return run.groups("algorithms", part="sweep", **shape)[0]


def _large_kernel(run: Run) -> Judgement:
    group = posts_case(run)
    torch, loops = group.case(TORCH), group.case(REORDERED)
    ratio = torch.over(loops)
    return gap(ratio), f"torch {torch.time} on {torch.parameters['backend']}, loops {loops.time}, {ratio}"


CLAIMS = [
    Claim(
        "algorithms-large-kernel",
        "torch 59.159 s, C 0.650 s",
        "F.conv2d over the reordered loops, at 512² with a 256² kernel on one thread, is a gap",
        _large_kernel,
    )
]


def _idle_lanes(run: Run) -> list[str]:
    group = run.group("algorithms", FILTERS)
    one, many, loops = (group.case(variant) for variant in (TORCH, MANY_FILTERS, REORDERED))
    total = many.over(one)
    each = total.inverse().scaled(FILTER_COUNT)
    if gap(each) != REPRODUCED or many.over(loops).high > FILTER_COUNT:
        return []
    return [
        f"{one.parameters['backend']} pays for filters that are not there. On a smaller image, "
        f"{FILTER_COUNT} times the filters take only {total} as long ({one.time} → {many.time}), which is "
        f"less for each filter than the loops' {loops.time}."
    ]


def _unfolding(run: Run) -> tuple[bool, str]:
    """Whether the unfolding path is clearly slower than plain loops, and the evidence."""
    group = run.group("algorithms", UNFOLD["float32"])
    unfolded, loops = group.case(NO_ONEDNN), group.case(REORDERED)
    peak = "was not measured" if math.isnan(unfolded.peak_bytes) else f"is {units.size(unfolded.peak_bytes)}"
    return gap(unfolded.over(loops)) == REPRODUCED, (
        f"With oneDNN off, torch runs {unfolded.parameters['backend']}. On a size that fits it takes "
        f"{unfolded.time}, {unfolded.over(loops)} the loops' time, and its peak memory {peak}, where the "
        f"unfolded input is {units.size(unfolded.parameters['unfold_bytes'])}. The post's shape would "
        f"unfold to {units.size(POSTS_CASE.unfold_bytes)}."
    )


def answer(run: Run) -> Answer:
    group = posts_case(run)
    torch, loops = group.case(TORCH), group.case(REORDERED)
    ratio = torch.over(loops)
    is_present = gap(ratio) == REPRODUCED
    result = Answer(
        f"F.conv2d runs {torch.parameters['backend']} and takes {ratio} the time of the plain loops."
    )
    if is_present:
        with suppress(NotMeasured):
            result.causes += _idle_lanes(run)
    with suppress(NotMeasured):
        is_slow, evidence = _unfolding(run)
        explains = is_present and is_slow and torch.parameters["backend"].startswith("Slow")
        if explains:
            result.causes.append(evidence)
        else:
            result.notes.append(evidence)
        double = run.group("algorithms", UNFOLD["float64"]).case(TORCH)
        result.notes.append(
            f"In float64 torch runs {double.parameters['backend']} unasked, in {double.time}."
        )
    with suppress(NotMeasured):
        ours = group.case(OURS)
        if torch.over(ours).above_one:
            result.fixes.append(
                ("convlab.conv2d(x, w)", gain(torch.time, against_peak(run, ours), torch.over(ours)))
            )
    first = units.duration(torch.first_call_s)
    result.notes.append(f"The post timed one cold call. Here torch's very first call took {first}.")
    return result
