"""Times a group: each case is screened alone, then alternates with the others in fresh workers."""

import itertools
import logging
import random
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import psutil

from convlab import units
from convlab.config.schema import Budget, Timing
from convlab.machine import linux
from convlab.measure.model import Case, Context, Group
from convlab.measure.processes import Ended, Nursery, Server, Worker
from convlab.measure.stopping import LEAST_ROUNDS, Allowance, allowance
from convlab.measure.trial import CaseKey, Entry, Result, Trial, result_of

logger = logging.getLogger(__name__)

LONG_CALL = 0.02  # seconds: caches emptied by a neighbour no longer matter, and a spare call costs too much
SETTLE_CALLS, SETTLE_SECONDS = 64, 0.05  # at most
RACE_MARGIN = 3.0
MAX_WORKERS = 64
WORKER_BYTES = 50e6
Undecided = Callable[[Result], Collection[CaseKey]]  # the cases behind a verdict that is still open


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
        self.peak_bytes = 0  # of the processes that it has started, together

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

    def measure(self, *groups: Group, undecided: Undecided = lambda result: ()) -> Result:
        """Takes every group to its first look, then those cases further that need it, a look at a time."""
        trials = []
        for group in groups:
            logger.info("Screening %s.", group.label or group.id)
            trials.append(self._screened(group))
            self._advance(trials[-1], trials[-1].healthy)
        while True:
            still_open = undecided(result_of(trials))
            steps = [(trial, trial.going_on(still_open, self.timing.precision)) for trial in trials]
            if not any(entries for _, entries in steps):
                return result_of(trials)
            trials_in_turn = steps[::-1] if self._holds(groups[-1]) else steps  # spares making its data again
            for trial, entries in trials_in_turn:
                self._advance(trial, entries)

    def _screened(self, group: Group) -> Trial:
        trial = Trial(group, [Entry(case) for case in group.cases])
        for entry in trial.entries:
            with entry.contained():
                self._screen(group, entry)
        self._drop_stragglers(trial.healthy)
        is_threaded = any(case.threads > 1 for case in group.cases)
        rounds = self.timing.threaded_rounds if is_threaded else self.timing.rounds
        baselines = trial.baselines.values()
        for entry in trial.healthy:
            with entry.contained():
                entry.allowance = self._allowance(group, entry, rounds, entry in baselines)
        if group.twin:
            trial.add_twins()
        return trial

    def _advance(self, trial: Trial, entries: list[Entry]) -> None:
        """Runs the rounds that take each of the entries to its next look."""
        goals = {entry: entry.next_look or 0 for entry in entries}
        baselines = list(trial.baselines.values())
        if entries:
            names = ", ".join(entry.case.label or entry.case.id for entry in entries)
            logger.info(
                "%s, to round %d: %s.", trial.group.label or trial.group.id, max(goals.values()), names
            )
        while due := [entry for entry in entries if entry.status == "ok" and entry.rounds < goals[entry]]:
            index, order = due[0].rounds, itertools.count()
            for part in self._parts(due, baselines):
                self._run_round(trial.group, part, index, order)
            for entry in due:
                entry.rounds += 1

    def _holds(self, group: Group) -> bool:
        return bool(self._nursery and self._nursery.make_data == group.data)

    def _nursery_for(self, group: Group) -> Nursery:
        if self._nursery and not self._holds(group):
            self._nursery.close()
            self._nursery = None
        self._nursery = self._nursery or Nursery(self._server, group.data)
        return self._nursery

    def _start(self, group: Group, entry: Entry, stack: ExitStack, seed: int, screening: bool) -> Worker:
        """A fresh worker that has made one call and got it right."""
        case, worker = entry.case, Worker(self._nursery_for(group), self.budget.memory_bytes)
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
            if entry.seconds < self.budget.case_seconds / (8 if case.is_needed and not case.race else 1):
                entry.seconds = worker.ask(
                    "pace", self.timing.sample_seconds, timeout=self.budget.call_seconds * 2
                )
            entry.facts |= worker.ask("describe", timeout=self.budget.call_seconds)
            entry.notes = entry.facts.pop("notes")
            worker.enforce_budget()
            entry.own_bytes = worker.own_bytes()

    def _drop_stragglers(self, entries: list[Entry]) -> None:
        racing = [entry for entry in entries if entry.case.race]
        for entry in racing:
            rivals = [
                e for e in racing if (e.case.race, e.case.threads) == (entry.case.race, entry.case.threads)
            ]
            best = min(rivals, key=lambda rival: rival.seconds)
            if entry.seconds > RACE_MARGIN * best.seconds and not entry.case.is_needed:
                entry.status = "skipped"
                entry.reason = (
                    f"screened at {units.duration(entry.seconds)}, "
                    f"{units.number(entry.seconds / best.seconds)}× the time of "
                    f"{best.case.label or best.case.id}, so it "
                    "cannot be the fastest peer"
                )

    def _sample_count(self, entry: Entry) -> int:
        cost = max(self.timing.sample_seconds, entry.seconds) + entry.seconds * (entry.seconds < LONG_CALL)
        return max(entry.case.least_samples, min(self.timing.samples, int(self.budget.round_seconds / cost)))

    def _allowance(self, group: Group, entry: Entry, rounds: int, is_baseline: bool) -> Allowance:
        least = min(rounds, LEAST_ROUNDS)
        if entry.seconds * least > self.budget.case_seconds and not (entry.case.is_needed or is_baseline):
            raise Ended(
                "skipped",
                f"one call took {units.duration(entry.seconds)}, so the {least} that an interval needs would "
                f"take longer than budget.case_seconds, {self.budget.case_seconds:g} s",
            )
        cost = entry.seconds * (1 + self._sample_count(entry))
        return allowance(rounds, cost, entry.case.decides, group.stops_early, self.timing, self.budget)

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
        nursery = self._nursery_for(group)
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

            if index == 0:
                held = sum(w.private_bytes() for slot, w in workers.items() if entries[slot].status == "ok")
                passing = max(entry.facts["peak_bytes"] or 0 for entry in entries)
                self.peak_bytes = max(self.peak_bytes, nursery.shared_bytes + held + passing)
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
