"""How the run was measured, on what, and which cases have no time."""

from convlab_lab import stats, units
from convlab_lab.analysis import trust
from convlab_lab.analysis.claims import EQUAL
from convlab_lab.analysis.experiment import Role, named_with
from convlab_lab.analysis.run import Run, where_measured
from convlab_lab.measure.model import TWIN
from convlab_lab.report.document import NOT_MEASURED, Parts, Quantity, Table, percent, seconds, times
from convlab_lab.stats import GAP

TITLE = "Method and machine"


def method(run: Run) -> Parts:
    yield (
        "A case is one variant of the code at one thread count. A group is a set of cases that are compared "
        "on the same workload. Its baseline is the case that speed-ups are relative to. Every case's result "
        "is checked against a reference before and after timing, and no time is given for a case with a "
        "wrong result."
        + " The exceptions are marked “not checked”."
        * any(not trust.is_checked(case) for case in run.cases)
    )
    for timing in {str(job["timing"]): job["timing"] for job in run.jobs.values()}.values():
        yield (
            f"A group is timed in up to {timing['rounds']} rounds, or {timing['threaded_rounds']} if any of "
            "its cases is multi-threaded. Each round starts fresh processes, in which the cases take turns "
            f"in a shuffled order. A case gives up to {timing['samples']} samples per round. A sample lasts "
            f"{units.duration(timing['sample_seconds'])}, or one call if that takes longer."
        )
    if any(case.looks > 1 for case in run.cases):
        yield (
            "A case stops early once its speed-up is known well enough. It gets extra rounds while a verdict "
            "that depends on it is inconclusive. It can stop only after certain numbers of rounds, which are "
            "fixed beforehand. Its confidence intervals are widened to allow for those chances to stop, so "
            "they are valid wherever it stopped."
        )
    yield (
        "Each case has one time, and every ratio is one such time divided by another. A machine's speed "
        "drifts, so a group's times are fitted to the ratios of samples that were taken right after each "
        "other. They are then scaled to agree, on average, with the cases' median samples. The brackets "
        f"after a ratio hold its {stats.CONFIDENCE:.0%} confidence interval, computed from the rounds in "
        "which both cases ran. A number is shown with a third digit only if its interval is narrow enough. A "
        f"difference under {stats.TIE - 1:.0%} counts as a tie."
    )
    if (layouts := max(case.layouts for case in run.cases)) > 1:
        yield (
            "Where the linker puts a loop can change its speed. So each build that convlab links is timed in "
            f"{layouts} layouts, which have the same instructions at different addresses. Every round times "
            "them all, and the build's time is their geometric mean."
        )
    elif any(job["builds"] for job in run.jobs.values()):
        yield (
            "Every case of this run had a single code layout, so a small difference between builds may come "
            "from where the linker put their code."
        )
    if periodic := [case for case in run.cases if case.parameters.get("calls_per_cycle")]:
        names = units.listing(dict.fromkeys(case.name for case in periodic if not case.id.startswith(TWIN)))
        yield (
            f"The cost of {names} rises on some calls at regular intervals, so each sample covers a whole "
            "cycle of calls."
        )
    if any(run.has(name) for name, experiment in run.experiments.items() if experiment.claims):
        yield (
            f"A claim that one thing is slower is reproduced when the confidence interval lies above {GAP}×. "
            "A claim that two things are equally fast is reproduced when the interval lies within "
            f"±{EQUAL:.0%}. A claim is not reproduced when the interval lies wholly outside its range, and "
            "is inconclusive when the interval crosses the boundary. A verdict is marked as noisy if two "
            f"copies of its group's baseline may differ by over {EQUAL:.0%}."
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
        "The timed jobs. “Other load” is the number of cores that other programs used during the job, and "
        "“steal” is the number that the hypervisor took away.",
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
        "noise",
        "The noise floor of each group: how much two identical copies of its baseline may differ in time.",
        columns,
        rows,
        folded=True,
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
        "untimed",
        f"The cases that have no time ({len(rows):,} in all), each with its reason.",
        columns,
        rows,
        folded=True,
    )
    if empty := [f"{case.name} ({case.timed_in.name})" for case in listed if case.is_empty]:
        yield (
            "These cases are no slower than an empty call, so they may not be doing what they appear to: "
            f"{'; '.join(empty)}."
        )


PARTS = [method, machine, noise, untimed]
