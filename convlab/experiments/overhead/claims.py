"""The claims and the answer of the overhead puzzle."""

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Any

from convlab import units
from convlab.analysis.claims import (
    GAP,
    NOT_REPRODUCED,
    REPRODUCED,
    Answer,
    Claim,
    Judgement,
    all_of,
    equality,
    gain,
    gap,
    within,
)
from convlab.analysis.run import NotMeasured, Run, TimedGroup, where_measured
from convlab.experiments.overhead.cases import (
    COMPILED,
    LARGER_SIDE,
    NUMPY,
    PLAIN,
    POSTS_CASE,
    REMEDIES,
    STEPS,
    TORCH,
)
from convlab.stats import Interval

LINES = {
    "tensor-scalars": "two = torch.tensor(2.0)  # once; then p * two",
    "in-place": "torch.mul(p, 2, out=scratch).add_(1)",
    "inference-mode": "with torch.inference_mode(): ...",
    "numpy-view": "torch.from_numpy(f(p.numpy()))",
    "batched": "f(torch.stack(points)).unbind()",
    COMPILED: "f = torch.compile(f)",
}


def sizes(run: Run, statement: str) -> list[TimedGroup]:
    return sorted(
        run.groups("overhead", part="sizes", statement=statement), key=lambda g: g.parameters["side"]
    )


def crossover(groups: list[TimedGroup], numpy: str = NUMPY, torch: str = TORCH) -> float | None:
    """The number of elements from which torch takes under 1.5× NumPy's time, interpolated on log axes."""
    points = [(g.parameters["side"] ** 2, g.case(torch).over(g.case(numpy)).value) for g in groups]
    if points[0][1] <= GAP:
        return float(points[0][0])
    for (small, above), (large, below) in pairwise(points):
        if below <= GAP:
            return float(small * (large / small) ** (math.log(above / GAP) / math.log(above / below)))
    return None


def _ratio(run: Run) -> Judgement:
    group = run.group("overhead", POSTS_CASE)
    numpy, torch = group.case(NUMPY), group.case(TORCH)
    return gap(torch.over(numpy)), f"NumPy {numpy.time}, torch {torch.time}, {torch.over(numpy)}"


def _size_free(run: Run) -> Judgement:
    group, largest = run.group("overhead", POSTS_CASE), sizes(run, "x + 1")[-1]
    same, large = (
        group.case(f"{TORCH}-single").over(group.case(TORCH)),
        largest.case(TORCH).over(largest.case(NUMPY)),
    )
    side = largest.parameters["side"]
    return all_of(
        [equality(same), within(large, 0, GAP)]
    ), f"1×1 over 3×3 {same}; torch over NumPy at {side}×{side} {large}"


def _timeit_trap(run: Run) -> Judgement:
    group = run.group("overhead", POSTS_CASE)
    quoted = {library: group.case(f"{library}-quoted") for library in (NUMPY, TORCH)}
    verdicts = [gap(group.case(library).over(case)) for library, case in quoted.items()]
    verdicts += [REPRODUCED if case.is_empty else NOT_REPRODUCED for case in quoted.values()]
    empty = units.duration(quoted[TORCH].empty_call_s)
    return all_of(
        verdicts
    ), f"NumPy {quoted[NUMPY].time}, torch {quoted[TORCH].time}; an empty call takes {empty}"


CLAIMS = [
    Claim(
        "overhead-ratio",
        "NumPy 765 ns, torch 11.2 µs",
        "torch over NumPy, for x + 1 on a 3×3, is a gap",
        _ratio,
    ),
    Claim(
        "overhead-size-free",
        "1×1 is the same; the gap should fade on large arrays",
        "torch on a 1×1 equals torch on a 3×3, and at the largest size torch over NumPy lies below 1.5×",
        _size_free,
    ),
    Claim(
        "overhead-timeit-trap",
        "quoting the statement gave 6 ns for both",
        "both quoted statements are no slower than an empty call, and each real one over its quoted one is "
        "a gap",
        _timeit_trap,
    ),
]


def split(run: Run) -> dict[str, Interval]:
    """The seconds of torch's `x + 1`, by taking one thing away at a time."""
    group = run.group("overhead", POSTS_CASE)
    method, tensor, inference, in_place, query, larger, _ = (group.case(step) for step in STEPS)
    return {
        "Python call": query.interval,
        "operator over method": group.case(TORCH).minus(method),
        "scalar wrapping": method.minus(tensor),
        "autograd bookkeeping": tensor.minus(inference),
        "allocation": inference.minus(in_place),
        "dispatch": in_place.minus(query),
        "arithmetic": larger.minus(in_place).scaled(9 / (LARGER_SIDE**2 - 9)),
    }


def _compilation(group: TimedGroup) -> str:
    plain, compiled = group.case(PLAIN), group.case(COMPILED)
    cost, saved = (
        compiled.parameters["compile_seconds"],
        plain.minus(compiled).value / group.parameters["items"],
    )
    pays = (
        f"breaks even after {cost / saved:,.0f} calls"
        if plain.over(compiled).above_one
        else "never breaks even"
    )
    return (
        f"torch.compile takes {units.duration(cost)} to compile, runs at {plain.over(compiled)} the speed, "
        f"and {pays}."
    )


def answer(run: Run) -> Answer:
    group = run.group("overhead", POSTS_CASE)
    torch, ratio = group.case(TORCH), group.case(TORCH).over(group.case(NUMPY))
    result = Answer(f"torch's x + 1 on a 3×3 takes {torch.time}, {ratio} NumPy's time.")
    if gap(ratio) == REPRODUCED:
        parts = split(run)
        shown = sorted((name for name in parts if parts[name].low > 0), key=lambda name: -parts[name].value)
        largest = max(parts, key=lambda name: parts[name].value)
        if largest in shown:
            result.headline += f" The largest part is {largest}."
        listed = ", ".join(f"{name} {units.duration(parts[name].value)}" for name in shown)
        if shown:
            result.causes.append(f"A fixed cost for each call. Taking away one thing at a time: {listed}.")
    with suppress(NotMeasured):
        recording = group.case("recording").minus(group.case("tensor-operand"))
        result.notes.append(
            f"Recording a graph for requires_grad adds {units.duration(recording.value)} more."
        )
        elements = crossover(sizes(run, "x + 1"))
        result.notes.append(
            f"The gap falls under 1.5× from about {float(f'{elements:.2g}'):,.0f} elements."
            if elements
            else "The gap stays above 1.5× at every size tried."
        )
    with suppress(NotMeasured):
        remedies = run.group("overhead", REMEDIES)
        plain, items = remedies.case(PLAIN), remedies.parameters["items"]
        result.fixes += [
            (
                LINES[case.id],
                gain(f"{items} small transforms: {plain.time}", case.time, plain.over(case)),
            )
            for case in remedies.ranked()
            if plain.over(case).above_one
        ]
        asked = remedies.has(COMPILED)
        result.notes.append(
            _compilation(remedies) if asked else "torch.compile: not measured, as overhead.compile is off."
        )
    return result


def open_cases(run: Run) -> Iterable[Any]:
    """The answer names the largest part, so that one must be clear of zero."""
    for parts in where_measured(split, [run]):
        largest = max(parts.values(), key=lambda part: part.value)
        if largest.low <= 0:
            yield from (run.group("overhead", POSTS_CASE).case(id) for id in (TORCH, *STEPS))
