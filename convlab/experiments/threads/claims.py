"""The claims and the answer of the threads puzzle. The post gave no shapes, so each size is judged."""

from collections.abc import Callable
from contextlib import suppress

from convlab import stats, units
from convlab.analysis.claims import (
    NOT_MEASURED,
    NOT_REPRODUCED,
    REPRODUCED,
    Answer,
    Claim,
    Judgement,
    all_of,
    any_of,
    equality,
    gain,
    gap,
)
from convlab.analysis.run import NotMeasured, Run, TimedCase, TimedGroup, where_measured
from convlab.convolution.cases import FFT_CPP, FFT_PYTHON, GEMM, TORCH
from convlab.experiments.limits.shares import against_peak
from convlab.experiments.threads.cases import ASKERS, LOADER, OVERSUBSCRIBED, SSE41, UNVECTORISED, VECTORISED


def size_label(group: TimedGroup) -> str:
    return f"k={group.parameters['kernel']}"


def _ends(group: TimedGroup) -> list[int]:
    return sorted({group.thread_counts[0], group.thread_counts[-1]})


def _no_effect(group: TimedGroup) -> Judgement:
    if len(group.thread_counts) == 1:
        raise NotMeasured("the run had only one thread count")
    one, most = _ends(group)
    ratios = [group.case(variant, one).over(group.case(variant, most)) for variant in ASKERS]
    values = [ratio.value for ratio in ratios]
    return all_of(map(equality, ratios)), f"{min(values):.2f} to {max(values):.2f}×"


def _ranking(group: TimedGroup) -> Judgement:
    steps = [
        group.case(slower, threads).over(group.case(faster, threads))
        for threads in _ends(group)
        for faster, slower in ((TORCH, FFT_PYTHON), (FFT_PYTHON, GEMM))
    ]
    return all_of(map(gap, steps)), f"FFT/conv2d {steps[0].value:.2g}×, GEMM/FFT {steps[1].value:.2g}×"


def _cpp_fft(group: TimedGroup) -> Judgement:
    ratios = [group.case(FFT_PYTHON, n).over(group.case(FFT_CPP, n)) for n in _ends(group)]
    return all_of(map(equality, ratios)), " and ".join(f"{ratio.value:.2f}×" for ratio in ratios)


def operations(case: TimedCase) -> float:
    return float(case.parameters.get("operations", case.flops))


def _vectorised(group: TimedGroup) -> Judgement:
    torch, fft = group.case(TORCH), group.case(FFT_PYTHON)
    if operations(fft) >= operations(torch):
        return NOT_REPRODUCED, "FFT needs more operations"
    wins, narrow = fft.over(torch), group.case(SSE41).over(torch)
    return all_of([gap(wins), gap(narrow)]), f"FFT/conv2d {wins.value:.2g}×, SSE4.1 costs {narrow.value:.2g}×"


BY_SIZE: dict[str, tuple[str, Callable[[TimedGroup], Judgement]]] = {
    "threads-no-effect": ("scaling", _no_effect),
    "threads-ranking": ("scaling", _ranking),
    "threads-cpp-fft": ("scaling", _cpp_fft),
    "threads-vectorised": ("vectors", _vectorised),
}


def by_size(run: Run, claim: str) -> list[tuple[str, Judgement]]:
    part, judge = BY_SIZE[claim]
    judged = []
    for group in run.groups("threads", part=part):
        try:
            judged.append((size_label(group), judge(group)))
        except NotMeasured as reason:
            judged.append((size_label(group), (NOT_MEASURED, str(reason))))
    return judged


def _claim(name: str, reported: str, test: str) -> Claim:
    def judge(run: Run) -> Judgement:
        judged = by_size(run, name)
        verdict = any_of(verdict for _, (verdict, _) in judged)
        if verdict == NOT_MEASURED:
            return judged[0][1]
        holds = ", ".join(size for size, (verdict, _) in judged if verdict == REPRODUCED)
        figures = "; ".join(f"{size}: {measured}" for size, (_, measured) in judged)
        return verdict, f"holds at {holds}. {figures}" if holds else figures

    return Claim(name, reported, f"at some kernel size, {test}", judge)


CLAIMS = [
    _claim(
        "threads-no-effect",
        "all four within about 5% of their default-thread time",
        "each of the four on one thread equals itself on all",
    ),
    _claim(
        "threads-ranking",
        "F.conv2d < FFT < GEMM, on one thread too",
        "FFT over F.conv2d and GEMM over FFT are both gaps, on one thread (shown) and on all",
    ),
    _claim(
        "threads-cpp-fft",
        "moving the FFT version to C++ gains only 4%",
        "the Python FFT equals the C++ one, on one thread and on all",
    ),
    _claim(
        "threads-vectorised",
        "oneDNN's vector code outweighs the operation count",
        "FFT needs fewer operations, yet FFT over F.conv2d is a gap, as is oneDNN held to SSE4.1 over oneDNN",
    ),
]


def _vector_evidence(group: TimedGroup) -> str:
    torch, fft, narrow = (group.case(variant) for variant in (TORCH, FFT_PYTHON, SSE41))
    return (
        f"Wide vectors. At {size_label(group)} F.conv2d does {operations(torch) / operations(fft):.2g} "
        f"times the FFT's operations, yet the FFT takes {fft.over(torch)} as long. Holding oneDNN to "
        f"SSE4.1, and nothing else, takes it {gain(torch.time, narrow.time, narrow.over(torch))}, and the "
        f"FFT then takes {fft.over(narrow)} as long. The shapes are ours, so this is sufficient in our "
        "workload."
    )


def _recommendation(run: Run, result: Answer) -> None:
    group, host = run.group("threads", OVERSUBSCRIBED), run.host
    allowed = [
        case
        for case in group.ranked()
        if case.threads <= min(host["affinity"], host["quota"] or 1e9) or case.threads == 1
    ]
    if not allowed:
        raise NotMeasured("F.conv2d did not run")
    # The fewest threads that tie with the fastest setting.
    best = min(
        (case for case in allowed if case.over(allowed[0]).value <= stats.TIE), key=lambda case: case.threads
    )
    quota = f"a cgroup quota of {host['quota']:g}" if host["quota"] else "no cgroup quota"
    others = "; ".join(
        f"{units.plural(case.threads, 'thread')}: {case.over(best)} as long"
        for case in group.ranked()
        if case is not best
    )
    limits = f"{units.plural(host['affinity'], 'core')} in the affinity mask, {quota}"
    result.fixes.append(
        (f"torch.set_num_threads({best.threads})", f"{against_peak(run, best)} ({limits}). {others}")
    )
    loader = run.group("threads", LOADER)
    few, many = (
        loader.case(loader.listed()[0].id, n) for n in (loader.thread_counts[0], loader.thread_counts[-1])
    )
    if many.over(few).above_one:
        line = f"torch.set_num_threads({few.threads})  # in each of {few.variant}"
        result.fixes.append((line, gain(f"{many.time} with {many.threads} each", few.time, many.over(few))))


def answer(run: Run) -> Answer:
    groups = run.groups("threads", part="scaling")
    most = groups[0].thread_counts[-1]
    pairs = list(where_measured(lambda g: (g.case(TORCH, g.thread_counts[0]), g.case(TORCH, most)), groups))
    if not pairs:
        raise NotMeasured("F.conv2d did not run")
    speedup = stats.geometric_mean([one.over(many).value for one, many in pairs])
    wins = [
        size_label(g)
        for g in groups
        if any(where_measured(lambda g: g.case(TORCH).over(g.case(FFT_PYTHON)).above_one, [g]))
    ]
    scaling = (
        f"{most} threads run F.conv2d at {speedup:.2g}× the speed of one"
        if most > 1
        else "Only one thread was used"
    )
    result = Answer(f"{scaling}; the FFT beats it at {', '.join(wins) or 'no kernel size tried'}.")
    with suppress(NotMeasured):
        ladders = run.groups("threads", part="vectors")
        for group, (_, (verdict, _)) in zip(ladders, by_size(run, "threads-vectorised"), strict=True):
            if verdict == REPRODUCED:
                result.causes.append(_vector_evidence(group))
        group = ladders[len(ladders) // 2]
        plain, vector, fft = (group.case(variant) for variant in (UNVECTORISED, VECTORISED, FFT_PYTHON))
        result.notes.append(
            f"At {size_label(group)} our plain loops take {plain.time} unvectorised and {vector.time} "
            f"vectorised, {plain.over(vector)}; the FFT takes {fft.time}."
        )
    with suppress(NotMeasured):
        _recommendation(run, result)
    return result
