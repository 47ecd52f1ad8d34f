"""How the run was measured, on what, and which cases have no time."""

from convlab import stats, units
from convlab.analysis.claims import EQUAL, GAP
from convlab.analysis.experiment import Role, named_with
from convlab.analysis.run import Run, where_measured
from convlab.report.document import NOT_MEASURED, Parts, Quantity, Table, percent, seconds, times

TITLE = "Method and machine"


def method(run: Run) -> Parts:
    for timing in {str(job["timing"]): job["timing"] for job in run.jobs.values()}.values():
        yield (
            f"A group's cases alternate in shuffled order, over up to {timing['rounds']} rounds of fresh "
            f"workers ({timing['threaded_rounds']} if any is multi-threaded), with up to "
            f"{timing['samples']} samples a round of {units.duration(timing['sample_seconds'])} or one "
            "call. Slow cases get fewer. Each worker's result is checked against float64 before and after "
            "timing."
        )
    if any(case.looks > 1 for case in run.cases):
        yield (
            "A case stops early once its speed-up is known well enough, and goes on for longer while a "
            "verdict "
            "that rests on it is inconclusive. It can stop only at round counts that were fixed beforehand, "
            "and "
            "its intervals share their chance of a miss among those, so they hold wherever it stopped."
        )
    yield (
        "A time is the median of a case's samples. A ratio is the geometric mean over rounds of the median "
        f"ratio of neighbouring samples, with its {stats.CONFIDENCE:.0%} t-interval in brackets, so it can "
        f"differ a little from the ratio of two medians. Under {stats.TIE - 1:.0%} is a tie. A reported gap "
        f"is reproduced when its interval lies above {GAP}×, and an equality when it lies within "
        f"±{EQUAL:.0%}; either is not reproduced when the interval lies wholly on the other side, and "
        "inconclusive otherwise."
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
        ["job", "finished (UTC)", "took", "other load", "steal", "revision"],
        [
            [
                name,
                job["finished"][:16].replace("T", " "),
                seconds(job["conditions"]["wall_seconds"]),
                *(
                    NOT_MEASURED if job["conditions"][key] is None else Quantity(job["conditions"][key])
                    for key in ("other_load_cores", "steal_cores")
                ),
                job["revision"] or "",
            ]
            for name, job in run.jobs.items()
        ],
        folded=True,
    )


def noise(run: Run) -> Parts:
    rows = [
        [
            experiment,
            group.name,
            Quantity(threads),
            times(floor),
            percent(max(floor.high, 1 / max(floor.low, 1e-9)) - 1),
        ]
        for (experiment, _), group in run.all_groups.items()
        if experiment not in named_with(Role.SELF_TEST, run.experiments)
        for threads in group.thread_counts
        for floor in where_measured(group.noise_floor, [threads])
    ]
    columns = ["experiment", "group", "threads", "baseline over itself", "noise floor"]
    yield Table("noise", "Each group times its baseline twice, under two names.", columns, rows, folded=True)


def untimed(run: Run) -> Parts:
    listed = [case for group in run.all_groups.values() for case in group.listed()]
    rows = [
        [c.experiment, c.group, c.variant, Quantity(c.threads), c.status, c.reason]
        for c in listed
        if not c.ok
    ]
    columns = ["experiment", "group", "variant", "threads", "status", "reason"]
    yield Table(
        "untimed", f"{units.plural(len(rows), 'case')} with no time, and why.", columns, rows, folded=True
    )
    if empty := [f"{case.variant} ({case.group})" for case in listed if case.is_empty]:
        yield (
            f"No slower than an empty call, so they may not be doing what they appear to: {'; '.join(empty)}."
        )


PARTS = [method, machine, noise, untimed]
