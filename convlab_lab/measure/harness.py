"""Times a group: each case is screened alone, then alternates with the others in fresh workers."""

import itertools
import logging
import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from convlab_base import linux
from convlab_lab import units
from convlab_lab.config.schema import Budget, Timing
from convlab_lab.machine.host import available_memory
from convlab_lab.measure.model import Case, Group
from convlab_lab.measure.processes import Ended, Nursery, Server, TimedOut, Worker
from convlab_lab.measure.stopping import LEAST_ROUNDS, Allowance, allowance
from convlab_lab.measure.subject import Call, Context
from convlab_lab.measure.trial import CaseKey, Entry, Result, Trial, going_on, result_of

logger = logging.getLogger(__name__)

LONG_CALL = 0.02  # seconds: caches emptied by a neighbour no longer matter, and a spare call costs too much
SETTLE_CALLS, SETTLE_SECONDS = 64, 0.05  # at most
RACE_MARGIN = 3.0
SLOW_FLOPS = 1e9  # a second, of plain loops
MAX_WORKERS = 64
WORKER_BYTES, WORKER_SECONDS = 50e6, 0.05  # what a worker costs before it does anything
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
        self._screeners: dict[Entry, Worker] = {}  # each serves its case's first round too
        self._room = available_memory() / 2
        self.peak_bytes = 0  # of the processes that it has started, together

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._screeners.values():
            worker.kill()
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
            self._dismiss(self._screeners.values())
            self._screeners.clear()
        first_look = sum(entry.round_cost * entry.rounds for trial in trials for entry in trial.healthy)
        spare = math.inf if self.budget.refining is None else self.budget.refining * first_look
        while True:
            chosen, spare = going_on(trials, undecided(result_of(trials)), self.timing.precision, spare)
            if not chosen:
                return result_of(trials)
            for trial in sorted(
                trials, key=lambda trial: not self._holds(trial.group.data)
            ):  # its data is at hand
                self._advance(trial, [entry for entry in trial.entries if entry in chosen])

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

    def summary_of(self, data: Call) -> Any:
        """The `summary` of what the call makes, for cases that only the user's code can name."""
        return self._nursery_for(data).summary

    def _holds(self, data: Call) -> bool:
        return bool(self._nursery and self._nursery.make_data == data)

    def _nursery_for(self, data: Call) -> Nursery:
        if self._nursery and not self._holds(data):
            self._nursery.close()
            self._nursery = None
        self._nursery = self._nursery or Nursery(self._server, data, self.budget.compile_seconds)
        return self._nursery

    def _new_worker(self, group: Group, entry: Entry, stack: ExitStack, seed: int, screening: bool) -> Worker:
        case, worker = entry.case, Worker(self._nursery_for(group.data), self.budget.memory_bytes)
        stack.callback(worker.close)
        context = Context(
            case.threads, seed, case.artifact, self._probes, self.budget.memory_bytes, screening, entry.notes
        )
        worker.ask("setup", case, context, timeout=self._patience(case))
        return worker

    def _warm(self, entry: Entry, worker: Worker, is_new: bool) -> None:
        """After this, the worker has made a call, got it right, and is past its first page faults."""
        if entry.case.cold:
            return
        if is_new:
            entry.judge(worker.ask("first_call", timeout=self.budget.call_seconds))
        if entry.seconds < LONG_CALL:
            calls = min(SETTLE_CALLS, int(SETTLE_SECONDS / entry.seconds))
            worker.ask("settle", calls, timeout=self.budget.call_seconds)

    def _dismiss(self, workers: Collection[Worker]) -> None:
        for worker in workers:
            worker.kill()  # all first, so that they free their memory side by side
        for worker in workers:
            worker.close()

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
            worker = self._new_worker(group, entry, stack, self._random.getrandbits(32), screening=True)
            entry.facts = self._first_call(group, case, worker)
            entry.judge(entry.facts)
            entry.seconds = entry.facts["first_call_s"]
            # A first call can be slow for other reasons, but only a case that may be dropped must be sure.
            share = 8 if case.is_needed and not case.race else 1
            if entry.seconds < self.budget.case_seconds / share and not case.cold:
                entry.seconds = worker.ask(
                    "pace", self.timing.sample_seconds, timeout=self.budget.call_seconds * 2
                )
            entry.facts |= worker.ask("describe", timeout=self.budget.call_seconds)
            entry.notes = entry.facts.pop("notes")
            worker.enforce_budget()
            entry.own_bytes = worker.own_bytes()
            if not case.cold and _fit([*self._screeners, entry], self._room / 2):
                self._screeners[entry] = worker
                stack.pop_all()

    def _first_call(self, group: Group, case: Case, worker: Worker) -> dict[str, Any]:
        """A case of ours with much to compute is not waited for, once it is sure to be skipped."""
        limit = self.budget.case_seconds
        is_wanted = case.is_needed or case.sources or case.race or case.id == group.baseline
        if is_wanted or (case.flops or 0) < SLOW_FLOPS * limit or limit >= self.budget.call_seconds:
            return dict(worker.ask("first_call", timeout=self.budget.call_seconds))
        try:
            return dict(worker.ask("first_call", timeout=limit))
        except TimedOut as end:
            raise Ended("skipped", f"one call takes longer than budget.case_seconds, {limit:g} s") from end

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

    def _sample_cost(self, entry: Entry) -> float:
        rewarming = 0 if _is_long(entry) else entry.seconds
        return max(self.timing.sample_seconds, entry.seconds) + rewarming

    def _sample_count(self, entry: Entry) -> int:
        affordable = int(self.budget.round_seconds / self._sample_cost(entry))
        return 1 if entry.case.cold else max(entry.case.least_samples, min(self.timing.samples, affordable))

    def _allowance(self, group: Group, entry: Entry, rounds: int, is_baseline: bool) -> Allowance:
        least = min(rounds, LEAST_ROUNDS)
        if entry.seconds * least > self.budget.case_seconds and not (entry.case.is_needed or is_baseline):
            raise Ended(
                "skipped",
                f"one call took {units.duration(entry.seconds)}, so the {least} that an interval needs would "
                f"take longer than budget.case_seconds, {self.budget.case_seconds:g} s",
            )
        first_call = 0 if entry.case.cold else entry.seconds
        entry.round_cost = WORKER_SECONDS + first_call + self._sample_count(entry) * self._sample_cost(entry)
        return allowance(
            rounds, entry.round_cost, entry.case.decides, group.stops_early, self.timing, self.budget
        )

    def _parts(self, entries: list[Entry], baselines: list[Entry]) -> Iterator[list[Entry]]:
        """Splits a round whose workers would not fit in memory together. Every part has the baselines."""
        shared = [entry for entry in entries if entry in baselines]
        part = list(shared)
        for entry in entries:
            if entry in shared:
                continue
            if len(part) > len(shared) and not _fit([*part, entry], self._room):
                yield part
                part = list(shared)
            part.append(entry)
        if part:
            yield part

    def _run_round(self, group: Group, entries: list[Entry], index: int, order: Iterator[int]) -> None:
        seed, cores = self._random.getrandbits(32), linux.rotation()
        timeout = self.budget.call_seconds
        workers: dict[int, Worker] = {}
        nursery, screened = self._nursery_for(group.data), set(self._screeners)
        with ExitStack() as stack:

            def start(slot: int) -> None:
                entry = entries[slot]
                with entry.contained():
                    if entry in screened:
                        workers[slot] = self._screeners.pop(entry)
                        stack.callback(workers[slot].close)
                    else:
                        workers[slot] = self._new_worker(group, entry, stack, seed + slot, screening=False)
                    if entry.case.threads == 1:
                        self._warm(entry, workers[slot], entry not in screened)
                        workers[slot].ask("pin", cores[index % len(cores)], timeout=timeout)

            # Nothing is timed yet, so workers start side by side, until one needs several cores.
            slots = self._random.sample(range(len(entries)), len(entries))
            with ThreadPoolExecutor(self._cores) as pool:
                list(pool.map(start, slots))
            for slot in slots:
                if entries[slot].case.threads > 1 and entries[slot].status == "ok":
                    with entries[slot].contained():
                        self._warm(entries[slot], workers[slot], entries[slot] not in screened)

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
                    if not _is_long(entries[slot]):
                        entries[slot].judge(worker.ask("check", timeout=timeout))
                    if worker.own_bytes() > self.budget.memory_bytes:
                        worker.enforce_budget()
            self._dismiss(workers.values())

    def _schedule(self, counts: list[int]) -> Iterator[tuple[int, bool]]:
        """Passes in shuffled order, with a slow case's few samples spread among them."""
        passes = max(counts)
        chosen = [sorted(self._random.sample(range(passes), count)) for count in counts]
        for step in range(passes):
            for slot in self._random.sample(range(len(counts)), len(counts)):
                if step in chosen[slot]:
                    yield slot, step == chosen[slot][-1]

    def _take_sample(self, entry: Entry, worker: Worker, is_last: bool) -> dict[str, Any]:
        is_long = _is_long(entry)
        calls = 1 if is_long else max(1, round(self.timing.sample_seconds / entry.seconds))
        sample = worker.ask(
            "sample", calls, not is_long, is_long and is_last, timeout=self.budget.call_seconds
        )
        if "error" in sample:
            entry.judge(sample)
        return dict(sample)


def _is_long(entry: Entry) -> bool:
    return entry.case.cold or (entry.seconds >= LONG_CALL and not entry.case.rewarms)


def _fit(entries: list[Entry], room: float) -> bool:
    """Whether their workers can be alive together."""
    return len(entries) <= MAX_WORKERS and sum(entry.own_bytes + WORKER_BYTES for entry in entries) <= room
