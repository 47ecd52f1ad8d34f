"""How the run was measured, on what, and which cases have no time."""

from convlab_lab import stats, units
from convlab_lab.analysis import trust
from convlab_lab.analysis.claims import EQUAL, GAP
from convlab_lab.analysis.experiment import Role, named_with
from convlab_lab.analysis.run import Run, where_measured
from convlab_lab.measure.model import TWIN
from convlab_lab.report.document import NOT_MEASURED, Parts, Quantity, Table, percent, seconds, times

TITLE = "Method and machine"


def method(run: Run) -> Parts:
    yield (
        "A case is one variant of the code at one thread count. A group is the cases that are compared on "
        "one input, and its baseline is the case that speed-ups are relative to. Every result is checked "
        "against a reference before and after it is timed, and a wrong one gets no time."
        + " The exceptions read “not checked”."
        * any(not trust.is_checked(case) for case in run.cases)
    )
    for timing in {str(job["timing"]): job["timing"] for job in run.jobs.values()}.values():
        yield (
            f"A group's cases alternate in shuffled order, over up to {timing['rounds']} rounds of fresh "
            f"processes ({timing['threaded_rounds']} if any is multi-threaded). In a round, each case gives "
            f"up to {timing['samples']} samples of {units.duration(timing['sample_seconds'])} or one call."
        )
    if any(case.looks > 1 for case in run.cases):
        yield (
            "A case stops early once its speed-up is known well enough, and goes on for longer while a "
            "verdict that rests on it is inconclusive. It can stop only at round counts that were fixed "
            "beforehand, and its intervals share their chance of a miss among those, so they hold wherever "
            "it stopped."
        )
    yield (
        "Each case has one time, and every ratio is one such time over another. A machine's speed drifts, so "
        "a group's times are fitted to the ratios of samples that were taken next to each other, and then "
        "scaled to agree on average with the cases' medians. The brackets after a ratio hold its "
        f"{stats.CONFIDENCE:.0%} confidence interval, from the rounds that its two cases share. A figure has "
        f"a third digit only if its interval supports one. A difference under {stats.TIE - 1:.0%} is a tie."
    )
    if (layouts := max(case.layouts for case in run.cases)) > 1:
        yield (
            "Where the linker puts a loop can change its speed. So each build that convlab links is timed in "
            f"{layouts} layouts, which have the same instructions at different addresses. Every round times "
            "them all, and the build's time is their geometric mean."
        )
    elif any(job["builds"] for job in run.jobs.values()):
        yield (
            "Every case of this run had a single layout, so a small difference between builds may come from "
            "where the linker put their code."
        )
    if periodic := [case for case in run.cases if case.parameters.get("calls_per_cycle")]:
        names = units.listing(dict.fromkeys(case.name for case in periodic if not case.id.startswith(TWIN)))
        yield f"The cost of {names} comes only on some calls, so each sample covers a whole cycle of them."
    if any(run.has(name) for name, experiment in run.experiments.items() if experiment.claims):
        yield (
            f"A claim that one thing is slower is reproduced when the interval lies above {GAP}×, and a "
            f"claim that two are equal when it lies within ±{EQUAL:.0%}. Either is not reproduced when the "
            "interval lies wholly on the other side, and inconclusive otherwise. A verdict is marked as "
            f"noisy if two copies of its group's baseline may differ by over {EQUAL:.0%}."
        )


def machine(run: Run) -> Parts:
    host = run.host
    facts = {
        "CPU": f"{host['cpu']} ({host['architecture']})",
        "instruction sets": " ".join(host["features"]) or NOT_MEASURED,
        "cores": f"{host['affinity']} in the affinity mask; cgroup quota: {host['quota'] or 'none'}",
        "caches": ", ".join(f"{name} {size}" for name, size in host["caches"].items()) or NOT_MEASURED,
        "memory": (
            f"{units.size(host['memory_bytes'])}; transparent huge pages: "
            f"{host['huge_pages'] or NOT_MEASURED}"
        ),
        **{key: text for e in run.experiments.values() for key, text in e.facts(run).items()},
        "system": host["system"],
        "versions": ", ".join(f"{name} {version}" for name, version in host["versions"].items() if version),
        **{program: version or "not installed" for program, version in host["compilers"].items()},
    }
    yield Table("machine", "The machine.", ["what", "value"], list(facts.items()))
    yield Table(
        "jobs",
        "The timed jobs, and what else the machine was doing, in cores.",
        ["experiment", "job", "finished (UTC)", "took", "other load", "steal", "revision"],
        [
            [
                job["experiment"],
                name,
                job["finished"][:16].replace("T", " "),
                seconds(job["conditions"]["wall_seconds"]),
                *(
                    NOT_MEASURED
                    if job["conditions"][key] is None
                    else Quantity(job["conditions"][key], "{:.2f}".format, "cores")
                    for key in ("other_load_cores", "steal_cores")
                ),
                job["revision"] or "",
            ]
            for name, job in run.jobs.items()
        ],
        folded=True,
    )


def _floor(share: float) -> Quantity:
    return percent(share) if share < 1 else Quantity(100 * share, lambda _: "over 100%", "%")


def noise(run: Run) -> Parts:
    rows = [
        [
            experiment,
            group.name,
            Quantity(threads),
            group.baseline(group.listed(threads)[0]).name,
            times(floor),
            _floor(trust.noise_share(floor)),
        ]
        for (experiment, _), group in run.all_groups.items()
        if experiment not in named_with(Role.SELF_TEST, run.experiments)
        for threads in group.thread_counts
        for floor in where_measured(group.noise_floor, [threads])
    ]
    columns = ["experiment", "group", "threads", "baseline", "baseline over its copy", "noise floor"]
    yield Table(
        "noise", "The noise in each group, from timing its baseline twice.", columns, rows, folded=True
    )


def untimed(run: Run) -> Parts:
    listed = [case for group in run.all_groups.values() for case in group.listed()]
    rows = [
        [c.experiment, c.timed_in.name, c.name, Quantity(c.threads), c.status, c.reason]
        for c in listed
        if not c.ok
    ]
    columns = ["experiment", "group", "variant", "threads", "status", "reason"]
    yield Table(
        "untimed", f"{units.plural(len(rows), 'case')} with no time, and why.", columns, rows, folded=True
    )
    if empty := [f"{case.name} ({case.timed_in.name})" for case in listed if case.is_empty]:
        yield (
            "These cases are no slower than an empty call, so they may not be doing what they appear to: "
            f"{'; '.join(empty)}."
        )


PARTS = [method, machine, noise, untimed]
