"""A study's tables."""

from typing import Any

from convlab_lab import units
from convlab_lab.analysis import trust
from convlab_lab.analysis.run import TimedGroup
from convlab_lab.experiments.study.suite import Standing, Suite
from convlab_lab.report.document import (
    NOT_MEASURED,
    Parts,
    Quantity,
    Table,
    factor,
    pages,
    speedup,
    time_of,
    times,
)

MOST_COLUMNS = 8  # variants in one table of speed-ups


def _cell(standing: Standing, group: TimedGroup, threads: int) -> str:
    if group.id in standing.speedups:
        return factor(standing.speedups[group.id])
    case = group.cases.get((standing.example.id, threads))
    return "no baseline" if case and case.ok else case.status if case else NOT_MEASURED


def summary(suite: Suite) -> Parts:
    if not suite.has_summary:
        return
    has_threads, places = len(suite.counts) > 1, {group.id: suite.place(group) for group in suite.groups}
    rows = []
    for threads, standings in suite.standings.items():
        for standing in sorted(standings, key=lambda s: (-len(s.speedups), -s.speed)):
            worst = min(standing.speedups, key=lambda id: standing.speedups[id].value, default=None)
            is_own = standing.example.id == suite.baseline.id
            rows.append(
                [
                    standing.name,
                    *[Quantity(threads)] * has_threads,
                    times(standing.mean) if standing.mean else NOT_MEASURED,
                    Quantity(len(standing.speedups)),
                    *(
                        [factor(standing.speedups[worst]), places[worst]]
                        if worst and not is_own
                        else ["", ""]
                    ),
                ]
            )
    yield Table(
        f"{suite.name}-means",
        f"The geometric mean of each variant's speed-ups over {suite.baseline.name}. The study has "
        f"{len(suite.groups)} groups. A mean over fewer groups cannot be compared with the others.",
        ["variant", *["threads"] * has_threads, "mean speed-up", "groups", "worst", "worst at"],
        rows,
    )
    for name, indices in pages(f"{suite.name}-summary", range(len(suite.variants)), MOST_COLUMNS):
        rows = []
        for threads, every in suite.standings.items():
            standings = [every[index] for index in indices]
            rows += [
                [suite.place(g, threads), *(_cell(s, g, threads) for s in standings)] for g in suite.groups
            ]
            label = "geometric mean" + f", {units.plural(threads, 'thread')}" * has_threads
            rows.append(
                [
                    label,
                    *(
                        factor(s.mean) if s.mean and not suite.coverage(s) else "incomplete"
                        for s in standings
                    ),
                ]
            )
        caption = (
            f"Each variant's speed-up over {suite.baseline.name} in each group. The CSV has the intervals."
        )
        yield Table(name, caption, ["group", *(standing.name for standing in standings)], rows)


def environments(suite: Suite) -> Parts:
    facts: dict[str, dict[str, Any]] = {}
    for case in (
        case for group in suite.groups for case in group.listed() if "environment" in case.parameters
    ):
        facts.setdefault(case.parameters["environment"], {}).update(
            case.parameters.get("environment_facts", {})
        )
    rows = [
        [what, *values]
        for what in dict.fromkeys(what for known in facts.values() for what in known)
        if len(set(values := [str(known.get(what) or "none") for known in facts.values()])) > 1
    ]
    if len(facts) > 1 and not rows:
        yield "The environments have the same Python, packages and variables."
    yield Table(
        f"{suite.name}-environments", "What differs between the environments.", ["what", *facts], rows
    )


def listings(suite: Suite) -> Parts:
    rows = [
        [suite.place(cell, threads) or cell.name, ranked[0].name, time_of(ranked[0])]
        + ([ranked[1].name, times(ranked[1].over(ranked[0]))] if len(ranked) > 1 else ["none", ""])
        for cell, threads, ranked in suite.contests
    ]
    columns = ["group", "fastest", "time", "runner-up", "its time over the fastest's"]
    yield Table(f"{suite.name}-winners", f"The fastest variant in each group of {suite.name}.", columns, rows)
    yield Table(
        f"{suite.name}-cases",
        f"Every case. Speed-ups are relative to {suite.baseline.name}. Where that has no time, they are "
        "relative to the first variant that worked.",
        ["group", "variant", "time", "speed-up", "error", "warning"],
        [
            [
                suite.place(cell, threads) or cell.name,
                case.name,
                time_of(case),
                speedup(cell, case),
                Quantity(case.error, "{:.1e}".format) if trust.is_checked(case) else trust.NOT_CHECKED,
                "; ".join(trust.remarks_on(case)),
            ]
            for cell, threads, ranked in suite.contests
            for case in ranked
        ],
        folded=True,
    )
    listed = [case for cell in suite.groups for case in cell.listed()]
    for name, reason in {c.name: f"{c.status}: {c.reason}" for c in reversed(listed) if not c.ok}.items():
        yield f"{name} has no time in at least one group ({reason})."
    for name, warnings in {
        c.name: c.parameters["ineffective"] for c in listed if "ineffective" in c.parameters
    }.items():
        yield f"A flag of {name} did nothing: {'; '.join(warnings)}."
    remarks: dict[str, list[str]] = {}
    for case in listed:
        if warning := case.parameters.get("warning"):
            remarks.setdefault(warning, []).append(case.name)
    for warning, names in remarks.items():
        yield f"On {units.listing(dict.fromkeys(names))}: {warning}."
    for text, applies in (
        ("The output was not checked for {}.", lambda case: case.ok and not trust.is_checked(case)),
        (
            "For {}, the time is the one that the program itself prints.",
            lambda case: case.parameters.get("clock") == "own",
        ),
    ):
        if places := dict.fromkeys(
            suite.place(case.timed_in) or suite.name for case in listed if applies(case)
        ):
            yield text.format(units.listing(places))
    if any(case.parameters.get("inputs_vary") is False for case in listed):
        yield (
            "In at least one group, two different seeds gave the same inputs, so a variant that caches its "
            "result could go unnoticed. Draw the inputs from the global random generators of torch, NumPy or "
            "Python."
        )
