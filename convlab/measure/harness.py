"""Times a group: each case is screened alone, then alternates with the others in fresh workers."""

import json
import math
import random
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import psutil

from convlab import stats, units
from convlab.config.schema import Budget, Timing
from convlab.machine import linux
from convlab.measure.model import TWIN, Case, Context, Group
from convlab.measure.processes import Ended, Nursery, Server, Worker

LONG_CALL = 0.02  # seconds: caches emptied by a neighbour no longer matter, and a spare call costs too much
SETTLE_CALLS, SETTLE_SECONDS = 64, 0.05  # at most
RACE_MARGIN = 3.0
MAX_WORKERS = 64
WORKER_BYTES = 50e6


@dataclass(eq=False)
class Entry:
    """A case, and all that is known about it so far."""

    case: Case
    status: str = "ok"
    reason: str = ""
    error: float | None = None
    seconds: float = math.nan  # a call, as screened
    own_bytes: int = 0
    rounds: int = 0
    facts: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)

    def judge(self, checked: dict[str, Any]) -> None:
        error, tolerance = checked.pop("error"), checked.pop("tolerance")
        if not error <= tolerance:
            self.error = error
            raise Ended("wrong", f"error {error:.2g} against the reference; the tolerance is {tolerance:.2g}")
        self.error = max(error, self.error or 0.0)

    @contextmanager
    def contained(self) -> Iterator[None]:
        try:
            yield
        except Ended as end:
            self.status, self.reason, self.samples = end.status, end.reason, []


@dataclass
class Result:
    """Rows for the run's `cases` and `samples` tables."""

    cases: list[dict[str, Any]] = field(default_factory=list)
    samples: list[dict[str, Any]] = field(default_factory=list)

    def extend(self, other: "Result") -> None:
        self.cases += other.cases
        self.samples += other.samples

    def case(self, variant: str) -> dict[str, Any]:
        return next(case for case in self.cases if case["variant"] == variant)

    def series(self, variant: str) -> stats.Series:
        rows = [(s["round"], s["order"], s["seconds"]) for s in self.samples if s["variant"] == variant]
        return stats.Series(*np.array(rows).T)

    def ratio(self, first: str, second: str) -> stats.Interval | None:
        if any(self.case(variant)["status"] != "ok" for variant in (first, second)):
            return None
        return stats.ratio(self.series(first), self.series(second))


class Harness:
    """The caller holds the machine's timing lock."""

    def __init__(
        self,
        timing: Timing,
        budget: Budget,
        seed: int,
        modules: Iterable[str],
        cores: int,
        probes: str | None = None,
        thread_cache: bool = False,
    ) -> None:
        self.timing, self.budget, self._cores, self._probes = timing, budget, cores, probes
        self._random = random.Random(seed)
        self._server = Server(modules, thread_cache)
        self._nursery: Nursery | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._nursery and not exception[0]:
            self._nursery.close()  # waited for, so that the workers' CPU time counts as this job's
        self._server.close()

    @contextmanager
    def using(self, timing: Timing, budget: Budget) -> Iterator[None]:
        before = self.timing, self.budget
        self.timing, self.budget = timing, budget
        try:
            yield
        finally:
            self.timing, self.budget = before

    def measure(self, group: Group) -> Result:
        entries = [Entry(case) for case in group.cases]
        for entry in entries:
            with entry.contained():
                self._screen(group, entry)
        self._drop_stragglers(entries)
        baselines = self._choose_baselines(group, entries)
        threaded = any(entry.case.threads > 1 for entry in entries)
        rounds = self.timing.threaded_rounds if threaded else self.timing.rounds
        for entry in _healthy(entries):
            with entry.contained():
                entry.rounds = self._affordable_rounds(entry, rounds, entry in baselines)
        if group.twin:
            entries += [
                replace(entry, case=replace(entry.case, variant=entry.case.variant + TWIN), samples=[])
                for entry in baselines
            ]
        for index in range(rounds):
            order = iter(range(10**9))
            for part in self._parts([e for e in _healthy(entries) if index < e.rounds], baselines):
                self._run_round(group, part, index, order)
        return _rows(group, entries, self._choose_baselines(group, entries))

    def _start(self, group: Group, entry: Entry, stack: ExitStack, seed: int, screening: bool) -> Worker:
        """A fresh worker that has made one call and got it right."""
        if not self._nursery or self._nursery.make_data != group.data:
            if self._nursery:
                self._nursery.close()
            self._nursery = Nursery(self._server, group.data)
        case, worker = entry.case, Worker(self._nursery, self.budget.memory_bytes)
        stack.callback(worker.close)
        context = Context(
            case.threads, seed, case.artifact, self._probes, self.budget.memory_bytes, screening, entry.notes
        )
        worker.ask("setup", case, context, timeout=self._patience(case))
        first = worker.ask("first_call", timeout=self.budget.call_seconds)
        entry.judge(first)
        if screening:
            entry.facts = first
        elif entry.seconds < LONG_CALL:
            calls = min(SETTLE_CALLS, int(SETTLE_SECONDS / entry.seconds))
            worker.ask("settle", calls, timeout=self.budget.call_seconds)
        return worker

    def _patience(self, case: Case) -> float:
        """A set-up that loads built code runs the user's; the others may compile or search."""
        return self.budget.call_seconds if case.artifact else self.budget.compile_seconds

    def _screen(self, group: Group, entry: Entry) -> None:
        case = entry.case
        if case.refusal:
            raise Ended(*case.refusal)
        if case.memory > self.budget.memory_bytes:
            needed = f"{case.memory:,} bytes ({units.size(case.memory)})"
            raise Ended("skipped", f"needs {needed}, over the memory budget of {self.budget.memory_gb:g} GB")
        with ExitStack() as stack:
            worker = self._start(group, entry, stack, self._random.getrandbits(32), screening=True)
            entry.seconds = entry.facts["first_call_s"]
            # A first call can be slow for other reasons, but only a case that may be dropped must be sure.
            if entry.seconds < self.budget.case_seconds / (8 if case.essential and not case.race else 1):
                entry.seconds = worker.ask(
                    "pace", self.timing.sample_seconds, timeout=self.budget.call_seconds * 2
                )
            entry.facts |= worker.ask("describe", timeout=self.budget.call_seconds)
            entry.notes = entry.facts.pop("notes")
            worker.enforce_budget()
            entry.own_bytes = worker.own_bytes()

    def _drop_stragglers(self, entries: list[Entry]) -> None:
        racing = [entry for entry in _healthy(entries) if entry.case.race]
        for entry in racing:
            rivals = [
                e for e in racing if (e.case.race, e.case.threads) == (entry.case.race, entry.case.threads)
            ]
            best = min(rivals, key=lambda rival: rival.seconds)
            if entry.seconds > RACE_MARGIN * best.seconds and not entry.case.essential:
                entry.status = "skipped"
                entry.reason = (
                    f"screened at {units.duration(entry.seconds)}, "
                    f"{units.number(entry.seconds / best.seconds)}× the time of {best.case.variant}, so it "
                    "cannot be the fastest peer"
                )

    def _choose_baselines(self, group: Group, entries: list[Entry]) -> list[Entry]:
        """For each thread count the named baseline, or else the first case that works."""
        preferred = sorted(_healthy(entries), key=lambda entry: entry.case.variant != group.baseline)
        return list({entry.case.threads: entry for entry in reversed(preferred)}.values())[::-1]

    def _sample_count(self, entry: Entry) -> int:
        cost = max(self.timing.sample_seconds, entry.seconds) + entry.seconds * (entry.seconds < LONG_CALL)
        return max(entry.case.least_samples, min(self.timing.samples, int(self.budget.round_seconds / cost)))

    def _affordable_rounds(self, entry: Entry, rounds: int, is_baseline: bool) -> int:
        cost = entry.seconds * (1 + self._sample_count(entry))
        affordable, least = int(self.budget.case_seconds / cost), min(rounds, entry.case.least_rounds)
        if entry.seconds * least > self.budget.case_seconds and not (entry.case.essential or is_baseline):
            raise Ended(
                "skipped",
                f"one call took {units.duration(entry.seconds)}, "
                f"too long for the time budget of {self.budget.case_seconds:g} s",
            )
        return max(least, min(rounds, affordable))

    def _parts(self, entries: list[Entry], baselines: list[Entry]) -> Iterator[list[Entry]]:
        """Splits a round whose workers would not fit in memory together. Every part has the baselines."""
        shared = [entry for entry in entries if entry in baselines]
        room = psutil.virtual_memory().available / 2
        part = list(shared)
        for entry in entries:
            if entry in shared:
                continue
            needed = sum(member.own_bytes + WORKER_BYTES for member in [*part, entry])
            if len(part) > len(shared) and (needed > room or len(part) >= MAX_WORKERS):
                yield part
                part = list(shared)
            part.append(entry)
        if part:
            yield part

    def _run_round(self, group: Group, entries: list[Entry], index: int, order: Iterator[int]) -> None:
        seed, cores = self._random.getrandbits(32), linux.affinity()
        timeout = self.budget.call_seconds
        workers: dict[int, Worker] = {}
        with ExitStack() as stack:

            def start(slot: int) -> None:
                with entries[slot].contained():
                    workers[slot] = self._start(group, entries[slot], stack, seed + slot, screening=False)
                    if entries[slot].case.threads == 1:
                        workers[slot].ask("pin", cores[index % len(cores)], timeout=timeout)

            # Nothing is timed yet, so single-threaded workers start side by side.
            slots = self._random.sample(range(len(entries)), len(entries))
            with ThreadPoolExecutor(self._cores) as pool:
                list(pool.map(start, [slot for slot in slots if entries[slot].case.threads == 1]))
            for slot in slots:
                if entries[slot].case.threads > 1:
                    start(slot)

            counts = [self._sample_count(entry) for entry in entries]
            for slot, is_last in self._schedule(counts):
                entry = entries[slot]
                if entry.status == "ok":
                    with entry.contained():
                        sample = self._take_sample(entry, workers[slot], is_last)
                        entry.samples.append(sample | {"round": index, "order": next(order)})

            for slot, worker in workers.items():
                if entries[slot].status != "ok":
                    continue
                with entries[slot].contained():
                    if entries[slot].seconds < LONG_CALL:
                        entries[slot].judge(worker.ask("check", timeout=timeout))
                    if worker.own_bytes() > self.budget.memory_bytes:
                        worker.enforce_budget()

    def _schedule(self, counts: list[int]) -> Iterator[tuple[int, bool]]:
        """Passes in shuffled order, with a slow case's few samples spread among them."""
        passes = max(counts)
        chosen = [sorted(self._random.sample(range(passes), count)) for count in counts]
        for step in range(passes):
            for slot in self._random.sample(range(len(counts)), len(counts)):
                if step in chosen[slot]:
                    yield slot, step == chosen[slot][-1]

    def _take_sample(self, entry: Entry, worker: Worker, is_last: bool) -> dict[str, Any]:
        is_long = entry.seconds >= LONG_CALL
        calls = 1 if is_long else max(1, round(self.timing.sample_seconds / entry.seconds))
        sample = worker.ask(
            "sample", calls, not is_long, is_long and is_last, timeout=self.budget.call_seconds
        )
        if "error" in sample:
            entry.judge(sample)
        return dict(sample)


def _healthy(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.status == "ok"]


def _rows(group: Group, entries: list[Entry], baselines: list[Entry]) -> Result:
    result = Result()
    names = {entry.case.threads: entry.case.variant for entry in baselines}
    for entry in entries:
        case = entry.case
        key = {
            "experiment": group.experiment,
            "group": group.name,
            "variant": case.variant,
            "threads": case.threads,
        }
        parameters = {**group.parameters, **case.parameters, **entry.notes, "malloc": case.malloc}
        if case.env:
            parameters["env"] = dict(case.env)
        result.cases.append(
            key
            | entry.facts
            | {
                "baseline": names.get(case.threads, group.baseline),
                "status": entry.status,
                "reason": entry.reason,
                "error": entry.error,
                "flops": parameters.pop("flops", case.flops),
                "bytes": case.bytes,
                "parameters": json.dumps(parameters, ensure_ascii=False, default=str),
            }
        )
        result.samples += [key | sample for sample in entry.samples]
    return result
