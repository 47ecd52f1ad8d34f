"""The claims and the answer of the threads puzzle. The post gave no shapes, so each size is judged."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from convlab_lab import stats, units
from convlab_lab.analysis import trust
from convlab_lab.analysis.checks import Check, Finding, checks_of, is_equal, is_gap, judged
from convlab_lab.analysis.claims import (
    NOT_MEASURED,
    NOT_REPRODUCED,
    REPRODUCED,
    Answer,
    Claim,
    Judgement,
    any_of,
    change,
)
from convlab_lab.analysis.experiment import Numbers
from convlab_lab.analysis.run import NotMeasured, Run, TimedCase, TimedGroup, where_measured
from convlab_lab.convolution.cases import FFT_CPP, FFT_PYTHON, GEMM, TORCH
from convlab_lab.convolution.names import shapes, square, workload_name
from convlab_lab.experiments.limits.shares import peak_notes
from convlab_lab.experiments.threads.cases import (
    ASKERS,
    LOADER,
    OVERSUBSCRIBED,
    SSE41,
    UNVECTORISED,
    VECTORISED,
)
from convlab_lab.stats import Interval


def size_label(group: TimedGroup) -> str:
    return square(group.parameters["kernel"])


def group_name(group: TimedGroup) -> str | None:
    given = group.parameters
    names = {OVERSUBSCRIBED: "more threads than cores", LOADER: "several processes at once"}
    if group.id in names:
        return f"{names[group.id]} ({shapes(given)})"
    return f"{'narrower vectors, ' * (given.get('part') == 'vectors')}{workload_name(given)}"


def _ends(group: TimedGroup) -> list[int]:
    return sorted({group.thread_counts[0], group.thread_counts[-1]})


def _no_effect(group: TimedGroup) -> Judgement:
    if len(group.thread_counts) == 1:
        raise NotMeasured("the run had only one thread count")
    one, most = _ends(group)
    ratios = [group.case(variant, one).over(group.case(variant, most)) for variant in ASKERS]
    least, *_, greatest = sorted(ratios, key=lambda ratio: ratio.value)
    measured = f"the four ways are {least.factor} to {greatest.factor} as fast on {most} threads as on {one}"
    names = (
        f"{group.case(variant).name} on {units.plural(one, 'thread')} over the same on {most} threads"
        for variant in ASKERS
    )
    return judged(measured, *map(is_equal, names, ratios))


def _ranking(group: TimedGroup) -> Judgement:
    steps = [
        is_gap(
            f"{group.case(slower).name} over {group.case(faster).name} on {units.plural(threads, 'thread')}",
            group.case(slower, threads).over(group.case(faster, threads)),
        )
        for threads in _ends(group)
        for faster, slower in ((TORCH, FFT_PYTHON), (FFT_PYTHON, GEMM))
    ]
    fft, gemm = (step.measured.factor for step in steps[:2])
    return judged(f"the FFT takes {fft} F.conv2d's time, and GEMM takes {gemm} the FFT's time", *steps)


def _cpp_fft(group: TimedGroup) -> Judgement:
    ratios = [group.case(FFT_PYTHON, n).over(group.case(FFT_CPP, n)) for n in _ends(group)]
    each = (
        f"{r.factor} as fast on {units.plural(n, 'thread')}"
        for r, n in zip(ratios, _ends(group), strict=True)
    )
    names = (f"the Python FFT over the C++ FFT on {units.plural(n, 'thread')}" for n in _ends(group))
    return judged(f"C++ is {units.listing(each)}", *map(is_equal, names, ratios))


def operations(case: TimedCase) -> float:
    return float(case.parameters.get("operations", case.flops))


def _vectorised(group: TimedGroup) -> Judgement:
    torch, fft = group.case(TORCH), group.case(FFT_PYTHON)
    if operations(fft) >= operations(torch):
        share = operations(fft) / operations(torch)
        counted = Check(
            "the FFT's operations over F.conv2d's", Interval(share, share, share), "under 1×", NOT_REPRODUCED
        )
        return judged("the FFT needs more operations", counted)
    wins, narrow = fft.over(torch), group.case(SSE41).over(torch)
    measured = (
        f"the FFT takes {wins.factor} F.conv2d's time, and F.conv2d takes {narrow.factor} as long with "
        "narrow vectors"
    )
    return judged(
        measured,
        is_gap("the FFT over F.conv2d", wins),
        is_gap("F.conv2d limited to SSE4.1 over unrestricted F.conv2d", narrow),
    )


BY_SIZE: dict[str, tuple[str, Callable[[TimedGroup], Judgement]]] = {
    "threads-no-effect": ("scaling", _no_effect),
    "threads-ranking": ("scaling", _ranking),
    "threads-cpp-fft": ("scaling", _cpp_fft),
    "threads-vectorised": ("vectors", _vectorised),
}


def by_size(run: Run, claim: str) -> list[tuple[str, Judgement]]:
    part, judge = BY_SIZE[claim]
    found = []
    for group in run.groups("threads", part=part):
        try:
            found.append((size_label(group), judge(group)))
        except NotMeasured as reason:
            found.append((size_label(group), (NOT_MEASURED, str(reason))))
    return found


def _claim(name: str, reported: str, test: str) -> Claim:
    def judge(run: Run) -> Judgement:
        sizes = by_size(run, name)
        verdict = any_of(verdict for _, (verdict, _) in sizes)
        if verdict == NOT_MEASURED:
            return sizes[0][1]
        deciding = [(size, measured) for size, (found, measured) in sizes if found == verdict]
        start = f"It holds with a kernel of {units.listing(size for size, _ in deciding)}. "
        # The other sizes are in the table.
        figures = " ".join(f"At {size}, {measured}." for size, measured in deciding)
        checks = [
            replace(check, what=f"{size}: {check.what}")
            for size, measured in deciding
            for check in checks_of(measured)
        ]
        return verdict, Finding(start * (verdict == REPRODUCED) + figures, checks)

    return Claim(name, reported, f"At some kernel size, {test}", judge)


CLAIMS = [
    _claim(
        "threads-no-effect",
        "On one thread, all four ways stay within about 5% of their time on the default threads.",
        "is each of the four on one thread within 15% of its time on all threads?",
    ),
    _claim(
        "threads-ranking",
        "F.conv2d is fastest, then the FFT, then im2col with a matrix product (GEMM), on one thread too.",
        "is the FFT at least 1.5× slower than F.conv2d, and GEMM at least 1.5× slower than the FFT, both on "
        "one thread and on all threads?",
    ),
    _claim(
        "threads-cpp-fft",
        "Moving the FFT version from Python to C++ gains only 4%.",
        "are the two within 15% of each other, both on one thread and on all threads?",
    ),
    _claim(
        "threads-vectorised",
        "F.conv2d wins because the vector code of its library, oneDNN, outweighs the count of operations.",
        "does the FFT need fewer operations and yet take at least 1.5× as long, and does limiting oneDNN to "
        "narrow SSE4.1 vectors cost at least 1.5×?",
    ),
]


def _vector_evidence(group: TimedGroup) -> str:
    torch, fft, narrow = (group.case(variant) for variant in (TORCH, FFT_PYTHON, SSE41))
    return (
        f"Wide vector instructions. At {size_label(group)}, F.conv2d does "
        f"{operations(torch) / operations(fft):.2g} times the FFT's operations, yet the FFT takes "
        f"{fft.over(torch)} as long. When limited to narrow SSE4.1 vectors, F.conv2d goes from "
        f"{change(torch, narrow)}. The FFT then takes {fft.over(narrow)} as long. This explains the result "
        "on our shapes. The post gave none, so its cause may have been different."
    )


def facts(run: Run) -> dict[str, str]:
    """Nothing for a run that did not record its cores."""
    kinds = {kind: run.host.get(f"{kind}_cores") for kind in ("performance", "efficiency")}
    texts = [
        f"{units.plural(len(cores), f'{kind} core' if kinds['efficiency'] else 'core')} with "
        f"{units.plural(sum(map(len, cores)), 'hardware thread')}"
        for kind, cores in kinds.items()
        if cores
    ]
    return {"physical cores": ", and ".join(texts)} if texts else {}


def _allowed(run: Run) -> list[TimedCase]:
    """F.conv2d at each thread count that the machine allows, the fastest first."""
    cores = max(1, min(run.host["affinity"], run.host["quota"] or 1e9))
    allowed = [case for case in run.group("threads", OVERSUBSCRIBED).ranked() if case.threads <= cores]
    if not allowed:
        raise NotMeasured("F.conv2d did not run")
    return allowed


def _fewest_that_tie(run: Run) -> TimedCase:
    allowed = _allowed(run)
    tied = (case for case in allowed if case.over(allowed[0]).value <= stats.TIE)
    return min(tied, key=lambda case: case.threads)


def _doubt_about(run: Run, best: TimedCase) -> str:
    """Why the run cannot tell that this thread count is the best."""
    if best.threads < max(case.threads for case in _allowed(run)) and trust.was_crowded(run, best):
        return "Other programs were using the cores, which can make fewer threads look faster than they are."
    return next(filter(None, (trust.doubt(c.over(best)) for c in _allowed(run) if c is not best)), "")


def best_setting(run: Run) -> TimedCase:
    """The fewest threads that tie with the fastest count that the machine allows."""
    if _doubt_about(run, best := _fewest_that_tie(run)):
        raise NotMeasured("the thread counts' times are too noisy to rank")
    return best


def _recommendation(run: Run, result: Answer) -> None:
    best, host = _fewest_that_tie(run), run.host
    quota = f"a cgroup quota of {host['quota']:g}" if host["quota"] else "no cgroup quota"
    limits = f"The process may use {units.plural(host['affinity'], 'CPU')}, and has {quota}."
    if 0 < len(host.get("performance_cores", ())) < host["affinity"]:
        limits += f" Those are {facts(run)['physical cores']}, so not every thread adds as much."
    result.notes.append(limits)
    if reason := _doubt_about(run, best):
        trust.withhold_advice(result, "threads", reason)
        return
    others = [case for case in best.timed_in.listed() if case.ok and case is not best]
    others.sort(key=lambda case: not case.over(best).above_one)
    gains = [
        f"Compared with {units.plural(case.threads, 'thread')}, F.conv2d goes from {change(case, best)}."
        for case in others
        if not trust.doubt(case.over(best))
    ]
    result.fixes.append((f"torch.set_num_threads({best.threads})", " ".join(gains[:1])))
    result.notes += [*gains[1:], *peak_notes(run, best)]
    loader = run.group("threads", LOADER)
    few, many = (
        loader.case(loader.listed()[0].id, n) for n in (loader.thread_counts[0], loader.thread_counts[-1])
    )
    line = f"torch.set_num_threads({few.threads})  # in each of {few.variant}"
    gain = f"Compared with {many.threads} threads in each process, the work goes from {change(many, few)}."
    trust.advise(result, "threads", [(line, gain, many.over(few))])


def thread_gain(run: Run) -> Interval:
    """F.conv2d's, from the fewest threads to the most, over the kernel sizes."""

    def gain(group: TimedGroup) -> Interval:
        return group.case(TORCH, group.thread_counts[0]).over(group.case(TORCH, group.thread_counts[-1]))

    groups = run.groups("threads", part="scaling")
    if len(groups[0].thread_counts) == 1:
        raise NotMeasured("the run had only one thread count")
    if not (gains := list(where_measured(gain, groups))):
        raise NotMeasured("F.conv2d did not run")
    return stats.mean_ratio(gains).of(*(case for gain in gains for case in gain.cases))


def _sizes_where(run: Run, slower: str, faster: str) -> str:
    def is_clear(group: TimedGroup) -> bool:
        ratio = group.case(slower).over(group.case(faster))
        return ratio.above_one and not trust.doubt(ratio)

    return units.listing(
        size_label(group)
        for group in run.groups("threads", part="scaling")
        if any(where_measured(is_clear, [group]))
    )


def _headline(run: Run) -> str:
    counts = run.groups("threads", part="scaling")[0].thread_counts
    scaling = "Only one thread count was run."
    if len(counts) > 1:
        gain = thread_gain(run)
        cases: Any = gain.cases
        if reason := trust.doubt(gain):
            return trust.no_answer("threads", reason)
        if not gain.above_one and any(trust.was_crowded(run, case) for case in cases):
            return trust.no_answer("threads", "Other work on the machine took the cores that threads need.")
        start = "Threads do help" if gain.above_one else "Threads give no clear gain"
        scaling = (
            f"{start}: F.conv2d is {gain} as fast on {counts[-1]} threads as on {counts[0]} "
            "(the post: about 1×)."
        )
    sizes = {"loses": _sizes_where(run, FFT_PYTHON, TORCH), "wins": _sizes_where(run, TORCH, FFT_PYTHON)}
    outcomes = [f"{verb} with a kernel of {found}" for verb, found in sizes.items() if found]
    return f"{scaling} The FFT {', and '.join(outcomes) or 'neither clearly wins nor loses'}."


def answer(run: Run) -> Answer:
    groups = run.groups("threads", part="scaling")
    result = Answer(
        _headline(run),
        timed="The post gave no shapes, so this run times its four ways with kernels of "
        f"{units.listing(dict.fromkeys(map(size_label, groups)))} on a "
        f"{square(groups[0].parameters['input'][-1])} image. A claim counts as reproduced if it holds at "
        "any of them.",
    )
    with suppress(NotMeasured):
        ladders = run.groups("threads", part="vectors")
        for group, (_, (verdict, _)) in zip(ladders, by_size(run, "threads-vectorised"), strict=True):
            if verdict == REPRODUCED:
                result.causes.append(_vector_evidence(group))
        if result.causes and trust.measure_again("threads") not in result.headline:
            result.headline += " F.conv2d's wide vector instructions can outweigh the FFT's fewer operations."
        group = ladders[len(ladders) // 2]
        result.notes.append(
            f"At {size_label(group)}, vectorising takes our plain loops from "
            f"{change(group.case(UNVECTORISED), group.case(VECTORISED))}. The FFT takes "
            f"{group.case(FFT_PYTHON).time}."
        )
    with suppress(NotMeasured):
        _recommendation(run, result)
    return result


NUMBERS: Numbers = {
    "speedup": thread_gain,
    "most": lambda run: str(run.groups("threads", part="scaling")[0].thread_counts[-1]),
    "fft/wins": lambda run: _sizes_where(run, TORCH, FFT_PYTHON) or "no size",
    "fft/loses": lambda run: _sizes_where(run, FFT_PYTHON, TORCH) or "no size",
    "fix/threads": lambda run: str(best_setting(run).threads),
}
