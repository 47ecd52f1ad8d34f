"""The claims and the answer of the overhead puzzle."""

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Any

from convlab_lab import units
from convlab_lab.analysis import trust
from convlab_lab.analysis.checks import Check, is_at_most, is_equal, is_gap, is_slower, judged
from convlab_lab.analysis.claims import (
    NOT_REPRODUCED,
    REPRODUCED,
    Answer,
    Claim,
    Judgement,
    against,
    change,
    gap,
)
from convlab_lab.analysis.experiment import Numbers
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase, TimedGroup, where_measured
from convlab_lab.experiments.overhead.cases import (
    COMPILED,
    LARGER_SIDE,
    NUMPY,
    NUMPY_32,
    PLAIN,
    POSTS_CASE,
    REMEDIES,
    STEPS,
    TORCH,
    TORCH_64,
)
from convlab_lab.measure.timed import EMPTY_MARGIN
from convlab_lab.stats import GAP, Interval

REPORTED = 11.2 / 0.765
TENSOR, LIST = "Here p is one of the tensors.", "Here f is the transform, and points is the list of tensors."
# The line, what it does, and what it takes as given.
FIXES = {
    "tensor-scalars": ("two = torch.tensor(2.0); q = p * two", "Making each scalar only once", TENSOR),
    "in-place": (
        "torch.mul(p, 2, out=scratch).add_(1)",
        "Working in place",
        f"{TENSOR} Make scratch once, with torch.empty_like(p).",
    ),
    "inference-mode": (
        "with torch.inference_mode(): results = [f(p) for p in points]",
        "Switching autograd off",
        LIST,
    ),
    "numpy-view": ("results = [torch.from_numpy(f(p.numpy())) for p in points]", "Computing in NumPy", LIST),
    "batched": ("f(torch.stack(points)).unbind()", "Batching", LIST),
    COMPILED: ("f = torch.compile(f)", "Compiling", "Here f is the transform."),
}


def group_name(group: TimedGroup) -> str | None:
    return {POSTS_CASE: "the post's x + 1 on a 3×3", REMEDIES: "ways to transform many 3×3 tensors"}.get(
        group.id
    )


def _posts(run: Run, id: str) -> TimedCase:
    return run.group("overhead", POSTS_CASE).case(id)


def sizes(run: Run, statement: str) -> list[TimedGroup]:
    return sorted(
        run.groups("overhead", part="sizes", statement=statement), key=lambda g: g.parameters["side"]
    )


def _gaps(groups: list[TimedGroup], numpy: str, torch: str) -> list[tuple[int, float]]:
    return [(g.parameters["side"] ** 2, g.case(torch).over(g.case(numpy)).value) for g in groups]


def crossover(groups: list[TimedGroup], numpy: str = NUMPY, torch: str = TORCH) -> float | None:
    """The number of elements from which torch stays under 1.5× NumPy's time, interpolated on log axes."""
    points = _gaps(groups, numpy, torch)
    if points[-1][1] > GAP:
        return None
    for (small, above), (large, below) in reversed(list(pairwise(points))):
        if above > GAP:
            return float(small * (large / small) ** (math.log(above / GAP) / math.log(above / below)))
    return float(points[0][0])


def _closing(run: Run) -> str:
    groups = sizes(run, "x + 1")
    closes = crossover(groups)
    dips = [
        f"{size:,}"
        for size, ratio in _gaps(groups, NUMPY, TORCH)
        if ratio <= GAP and size < (closes or math.inf)
    ]
    if closes:
        text = f"The gap to NumPy's float64 stays under 1.5× from about {closing_size(run)} elements."
        return text + f" It also dips below that at {units.listing(dips)} elements." * bool(dips)
    if dips:
        return f"The gap is under 1.5× at {units.listing(dips)} elements, but above it at the largest size."
    return "The gap stays above 1.5× at every size tried."


def _ratio(run: Run) -> Judgement:
    numpy, torch = _posts(run, NUMPY), _posts(run, TORCH)
    measured = (
        "The post used float32 in torch and float64 in NumPy. With those dtypes, torch takes "
        f"{against(torch, numpy)}."
    )
    return judged(measured, is_gap("torch over NumPy on a 3×3", torch.over(numpy)))


def _size_free(run: Run) -> Judgement:
    largest = sizes(run, "x + 1")[-1]
    same = _posts(run, f"{TORCH}-single").over(_posts(run, TORCH))
    large, side = largest.case(TORCH).over(largest.case(NUMPY)), largest.parameters["side"]
    measured = (
        f"torch takes {same} as long on a 1×1 tensor as on a 3×3 one. At {side}×{side} it takes {large} as "
        "long as NumPy, but that sets torch's float32 against NumPy's float64, as the post did."
    )
    with suppress(NotMeasured):
        measured += (
            f" With equal dtypes it takes {largest.case(TORCH).over(largest.case(NUMPY_32))} as long in "
            f"float32, and {largest.case(TORCH_64).over(largest.case(NUMPY))} in float64."
        )
    return judged(
        measured,
        is_equal("torch on a 1×1 over torch on a 3×3", same),
        is_at_most(f"torch over NumPy on a {side}×{side}", large, GAP),
    )


def _timeit_trap(run: Run) -> Judgement:
    quoted = {library: _posts(run, f"{library}-quoted") for library in (NUMPY, TORCH)}
    checks = []
    for library, case in quoted.items():
        real, share = _posts(run, library), case.median / case.empty_call_s
        checks += [
            is_gap(f"{real.name} over the same in quotes", real.over(case)),
            Check(
                f"{case.name} over an empty call",
                Interval(share, share, share),
                f"at most {EMPTY_MARGIN:g}×",
                REPRODUCED if case.is_empty else NOT_REPRODUCED,
            ),
        ]
    measured = (
        f"In quotes, NumPy's statement takes {quoted[NUMPY].time} and torch's {quoted[TORCH].time}. A call "
        f"that does nothing takes {units.duration(quoted[TORCH].empty_call_s, math.inf)}."
    )
    return judged(measured, *checks)


CLAIMS = [
    Claim(
        "overhead-ratio",
        "x + 1 on a 3×3 array takes 11.2 µs in torch, and 765 ns in NumPy.",
        "Is torch at least 1.5× slower than NumPy?",
        _ratio,
    ),
    Claim(
        "overhead-size-free",
        "A 1×1 tensor takes as long as a 3×3 one, and the gap should fade on large arrays.",
        "Is torch's time on a 1×1 tensor within 15% of its time on a 3×3 one? At the largest size, does "
        "torch take under 1.5× NumPy's time?",
        _size_free,
    ),
    Claim(
        "overhead-timeit-trap",
        "With the statement in quotes, %timeit gives 6 ns for both, because it times only a string.",
        "Is each quoted statement no slower than an empty call, and each real one at least 1.5× slower?",
        _timeit_trap,
    ),
]


def split(run: Run) -> dict[str, Interval]:
    """The seconds of torch's `x + 1`, by taking one thing away at a time."""
    group = run.group("overhead", POSTS_CASE)
    method, tensor, inference, in_place, query, larger, _ = (group.case(step) for step in STEPS)
    return {
        "the Python call": query.interval,
        "the + operator": group.case(TORCH).minus(method),
        "wrapping the 1 in a tensor": method.minus(tensor),
        "autograd bookkeeping": tensor.minus(inference),
        "allocating the result": inference.minus(in_place),
        "choosing the kernel": in_place.minus(query),
        "the arithmetic": larger.minus(in_place).scaled(9 / (LARGER_SIDE**2 - 9)),
    }


def _compilation(group: TimedGroup) -> str:
    plain, compiled = group.case(PLAIN), group.case(COMPILED)
    cost, saved = (
        compiled.parameters["compile_seconds"],
        plain.minus(compiled).value / group.parameters["items"],
    )
    pays = (
        f"breaks even after about {units.measured(cost / saved, math.inf)} calls"
        if plain.over(compiled).above_one
        else "never breaks even"
    )
    return (
        f"torch.compile needs {units.duration(cost, math.inf)} to compile, and {pays}. With it, the "
        f"transforms go from {change(plain, compiled)}."
    )


def largest_part(run: Run) -> str:
    name, part = max(split(run).items(), key=lambda item: item[1].value)
    if part.low <= 0:
        raise NotMeasured("no part of the call is clearly larger than the noise")
    return name


def closing_size(run: Run) -> str:
    if not (elements := crossover(sizes(run, "x + 1"))):
        raise NotMeasured("the gap is still above 1.5× at the largest size")
    return f"{float(f'{elements:.2g}'):,.0f}"


def answer(run: Run) -> Answer:
    torch, numpy = _posts(run, TORCH), _posts(run, NUMPY)
    ratio = torch.over(numpy)
    is_slight = ratio.above_one and ratio.value < 2
    start = "It is slower, but not many times." if is_slight else is_slower(ratio, REPORTED)
    result = Answer(
        f"{start} For x + 1 on a 3×3 array, torch takes {against(torch, numpy)} (the post: {REPORTED:.0f}×).",
        timed="This run times that statement, takes away one of torch's costs at a time, and tries remedies "
        "on a chain of small transforms.",
    )
    if reason := trust.doubt(ratio):
        result.headline = trust.no_answer("overhead", reason)
    elif gap(ratio) == REPRODUCED:
        with suppress(NotMeasured):
            parts = sorted(split(run).items(), key=lambda item: -item[1].value)
            if listed := units.listing(f"{part.duration} for {name}" for name, part in parts if part.low > 0):
                result.causes.append(
                    f"Each call has fixed costs. Measured by removing one at a time, they are {listed}."
                )
            result.headline += f" Each call has fixed costs, and the largest is {largest_part(run)}."
    with suppress(NotMeasured):
        recording = _posts(run, "recording").minus(_posts(run, "tensor-operand"))
        result.notes.append(f"Recording a graph for requires_grad adds {recording.duration} more.")
        result.notes.append(_closing(run))
    with suppress(NotMeasured):
        remedies = run.group("overhead", REMEDIES)
        plain, items = remedies.case(PLAIN), remedies.parameters["items"]
        fixes = []
        for case in (case for case in remedies.ranked() if case.id in FIXES):
            line, doing, given = FIXES[case.id]
            sentence = (
                f"{doing} changes the time of {items} small transforms from {change(plain, case)}. {given}"
            )
            fixes.append((line, sentence, plain.over(case)))
        trust.advise(result, "overhead", fixes)
        asked = remedies.has(COMPILED)
        result.notes.append(
            _compilation(remedies) if asked else "torch.compile was not measured, as overhead.compile is off."
        )
    return result


def _best_remedy(run: Run) -> TimedCase:
    group = run.group("overhead", REMEDIES)
    best = min([group.case(PLAIN), *group.ranked()], key=lambda case: case.seconds)
    if trust.doubt(group.speedup(best)):
        raise NotMeasured("the remedies' times are too noisy to rank")
    return best


NUMBERS: Numbers = {
    "gap": lambda run: _posts(run, TORCH).over(_posts(run, NUMPY)),
    "torch/time": lambda run: _posts(run, TORCH),
    "numpy/time": lambda run: _posts(run, NUMPY),
    "cause/name": largest_part,
    "cause/share": lambda run: f"{split(run)[largest_part(run)].value / _posts(run, TORCH).seconds:.0%}",
    "closes-at": closing_size,
    "fix/name": lambda run: _best_remedy(run).name,
    "fix/speedup": lambda run: run.group("overhead", REMEDIES).speedup(_best_remedy(run)),
}


def open_cases(run: Run) -> Iterable[Any]:
    """The answer names the largest part, so that one must be clear of zero."""
    for parts in where_measured(split, [run]):
        largest = max(parts.values(), key=lambda part: part.value)
        if largest.low <= 0:
            yield from (run.group("overhead", POSTS_CASE).case(id) for id in (TORCH, *STEPS))
