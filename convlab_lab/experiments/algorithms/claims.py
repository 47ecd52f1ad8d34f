"""The claims and the answer of the algorithms puzzle."""

import math
from contextlib import suppress

from convlab_lab import units
from convlab_lab.analysis import trust
from convlab_lab.analysis.checks import is_gap, is_slower, judged
from convlab_lab.analysis.claims import (
    REPRODUCED,
    Answer,
    Claim,
    Judgement,
    against,
    change,
    gap,
)
from convlab_lab.analysis.experiment import Numbers
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase, TimedGroup
from convlab_lab.convolution.cases import NO_ONEDNN, OURS, TORCH
from convlab_lab.convolution.names import shapes, workload_name
from convlab_lab.experiments.algorithms.cases import (
    FILTER_COUNT,
    FILTERS,
    MANY_FILTERS,
    POSTS_CASE,
    REORDERED,
    UNFOLD,
)
from convlab_lab.experiments.limits.shares import peak_notes

REPORTED = 59.159 / 0.650


def group_name(group: TimedGroup) -> str | None:
    given = group.parameters
    if group.id == FILTERS:
        return f"one filter against {FILTER_COUNT}"
    if given.get("part") == "unfold":
        return f"a size that can be unfolded ({shapes(given)}, {given.get('dtype', 'float32')})"
    return workload_name(given)


def posts_case(run: Run, id: str) -> TimedCase:
    shape = {"input": list(POSTS_CASE.input_shape), "weight": list(POSTS_CASE.weight_shape)}
    if run.has("algorithms") and not run.find("algorithms", part="sweep", **shape):
        raise NotMeasured("algorithms.sweep lacks the post's 512×512 image with a 256×256 kernel")
    return run.groups("algorithms", part="sweep", **shape)[0].case(id)


def _large_kernel(run: Run) -> Judgement:
    torch, loops = posts_case(run, TORCH), posts_case(run, REORDERED)
    return judged(
        f"Compared with the loops, F.conv2d takes {against(torch, loops)}.",
        is_gap("F.conv2d over the post's loops, with a 256×256 kernel", torch.over(loops)),
    )


CLAIMS = [
    Claim(
        "algorithms-large-kernel",
        "torch takes 59.159 s, where the loops in C take 0.650 s.",
        "At the post's size and on one thread, is F.conv2d at least 1.5× slower than the post's loops?",
        _large_kernel,
    )
]


def _idle_lanes(run: Run) -> list[str]:
    group = run.group("algorithms", FILTERS)
    one, many, loops = (group.case(variant) for variant in (TORCH, MANY_FILTERS, REORDERED))
    each = many.over(one).inverse().scaled(FILTER_COUNT)
    if gap(each) != REPRODUCED or many.over(loops).high > FILTER_COUNT:
        return []
    return [
        f"{one.parameters['backend']}, the library that torch calls, computes many filters at a time, so "
        "with one filter most of its work is wasted. On a smaller image, and compared with a single filter, "
        f"{FILTER_COUNT} filters take {against(many, one)}. Per filter, that is less than the {loops.time} "
        "that the loops take."
    ]


def _unfolding(run: Run) -> tuple[bool, str]:
    """Whether the unfolding path is clearly slower than plain loops, and the evidence."""
    group = run.group("algorithms", UNFOLD["float32"])
    unfolded, loops = group.case(NO_ONEDNN), group.case(REORDERED)
    peak = "was not measured" if math.isnan(unfolded.peak_bytes) else f"is {units.size(unfolded.peak_bytes)}"
    return gap(unfolded.over(loops)) == REPRODUCED, (
        f"Without oneDNN, torch runs {unfolded.parameters['backend']}, which first unfolds the input into a "
        "matrix. This was timed on a smaller shape, whose matrix fits in memory. Compared with the loops, it "
        f"takes {against(unfolded, loops)}. Its peak memory {peak}, and the matrix alone is "
        f"{units.size(unfolded.parameters['unfold_bytes'])}. The post's shape would unfold to "
        f"{units.size(POSTS_CASE.unfold_bytes)}."
    )


def answer(run: Run) -> Answer:
    torch, loops = posts_case(run, TORCH), posts_case(run, REORDERED)
    ratio, backend = torch.over(loops), torch.parameters["backend"]
    is_present = gap(ratio) == REPRODUCED and not trust.doubt(ratio)
    result = Answer(
        f"{is_slower(ratio, REPORTED)} With a 256×256 kernel, F.conv2d takes {ratio} as long as the loops "
        f"(the post: {REPORTED:.0f}×).",
        timed="This run times F.conv2d, the post's loops (“reordered loops”), an FFT and convlab's own "
        "operator on one thread, over a range of kernel sizes that includes the post's.",
    )
    if reason := trust.doubt(ratio):
        result.headline = trust.no_answer("algorithms", reason)
    with suppress(NotMeasured):
        if is_present and (lanes := _idle_lanes(run)):
            result.causes += lanes
            result.headline += (
                f" Its library, {backend}, computes many filters at a time, and there is only one."
            )
    with suppress(NotMeasured):
        is_slow, evidence = _unfolding(run)
        if is_present and is_slow and backend.startswith("Slow"):
            result.causes.append(evidence)
            result.headline += " It first unfolds the input into a huge matrix."
        else:
            result.notes.append(evidence)
        double = run.group("algorithms", UNFOLD["float64"]).case(TORCH)
        result.notes.append(
            f"In float64, torch runs {double.parameters['backend']} by default, and takes {double.time} on "
            "that smaller shape."
        )
    with suppress(NotMeasured):
        ours = posts_case(run, OURS)
        how = "With an FFT, the" if ours.parameters.get("algorithm") == "fft" else "The"
        sentence = f"{how} call goes from {change(torch, ours)}. It replaces F.conv2d(x, w)."
        trust.advise(result, "algorithms", [("convlab.conv2d(x, w)", sentence, torch.over(ours))])
        result.notes += peak_notes(run, ours) if result.fixes else []
    first = units.duration(torch.first_call_s, math.inf)
    result.notes.append(
        f"The post timed a single call with no warm-up. Here torch's very first call took {first}."
    )
    return result


NUMBERS: Numbers = {
    "gap": lambda run: posts_case(run, TORCH).over(posts_case(run, REORDERED)),
    "torch/time": lambda run: posts_case(run, TORCH),
    "torch/backend": lambda run: str(posts_case(run, TORCH).parameters["backend"]),
    "loops/time": lambda run: posts_case(run, REORDERED),
    "fix/time": lambda run: posts_case(run, OURS),
    "fix/speedup": lambda run: posts_case(run, TORCH).over(posts_case(run, OURS)),
}
