"""Times a group: each case is screened alone, then alternates with the others in fresh workers."""

import itertools
import logging
import math
import random
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from convlab_base import linux
from convlab_lab import units
from convlab_lab.config.schema import Budget, Timing
from convlab_lab.machine.host import available_memory
from convlab_lab.measure import cycles
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.model import Case, Group
from convlab_lab.measure.processes import Ended, TimedOut, Worker
from convlab_lab.measure.servers import Seen, Servers
from convlab_lab.measure.stopping import LEAST_ROUNDS, Allowance, Stopping
from convlab_lab.measure.subject import Call, Context
from convlab_lab.measure.timed import TimedGroup
from convlab_lab.measure.trial import Entry, Trial, going_on

logger = logging.getLogger(__name__)

LONG_CALL = 0.02  # seconds: caches emptied by a neighbour no longer matter, and a spare call costs too much
SETTLE_CALLS, SETTLE_SECONDS = 64, 0.05  # at most
RACE_MARGIN = 3.0
SIMILAR = 1.25  # cases whose times are this close get samples of one length
PER_LAYOUT = 0.75  # of the samples in a round, which each layout takes
SLOW_FLOPS = 1e9  # a second, of plain loops
MAX_WORKERS = 64
WORKER_BYTES, WORKER_SECONDS = 50e6, 0.05  # what a worker costs before it does anything
Workers = dict[tuple[Entry, int], Worker]  # by case and layout


class Harness:
    """The caller holds the machine's timing lock."""

    def __init__(
        self, timing: Timing, budget: Budget, seed: int, cores: int, probes: str | None = None
    ) -> None:
        self.timing, self.budget, self._cores, self._probes = timing, budget, cores, probes
        self.stopping = Stopping.of(timing, budget)  # the config's policy
        self._random = random.Random(seed)
        self._servers = Servers(budget.compile_seconds)
        self._watched: list[Servers] = []
        self._observed: set[str] = set()
        self._screeners: dict[Entry, Worker] = {}  # each serves its case's first round too
        self._room = available_memory() / 2
        self.peak_bytes = 0  # of the processes that it has started, together

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._screeners.values():
            worker.kill()
        for servers in (self._servers, *self._watched):
            servers.close(is_orderly=not exception[0])

    def prepare(self, groups: Iterable[Group]) -> None:
        """Starts the groups' servers, which import while the caller goes on."""
        groups = list(groups)
        self._servers.start(groups)
        if unobserved := self._unobserved(groups):
            if not self._watched or self._watched[-1].is_closed:
                self._watched.append(Servers(self.budget.compile_seconds, is_watched=True))
            self._watched[-1].start(unobserved)

    def ask_server(self, environment: Environment, call: Call) -> Any:
        """Makes the call in the environment's server, on what its last preload gave."""
        return self._servers.server(environment).ask("ask", call)

    def ask_data(self, group: Group, case: Case, call: Call) -> Any:
        """Makes the call on the case's data, before its workers inherit that."""
        self._servers.start([group])
        return self._servers.holder(group, case).ask("ask", call)

    def make_data(self, group: Group) -> None:
        self.observe([group])
        for case in group.cases:
            if not case.refusal:
                self._servers.holder(group, case)

    def seen(self, folder: Path | None = None) -> Seen:
        """The files that the environments with that folder have read. It stays valid after the end."""
        return [
            file for servers in (self._servers, *self._watched) for file in servers.seen().get(folder, ())
        ]

    def _unobserved(self, groups: list[Group]) -> list[Group]:
        found = []
        for group in groups:
            cases = [case for case in group.cases if case.sources and not case.refusal]
            if cases := [case for case in cases if _code_of(group, case) not in self._observed]:
                found.append(replace(group, cases=tuple(cases)))
        return found

    def observe(self, groups: list[Group]) -> None:
        """Calls each of the user's cases once in a watched server, to learn which files it reads."""
        self.prepare(groups)
        if not (unobserved := self._unobserved(groups)):
            return
        try:
            for group in unobserved:
                for case in group.cases:
                    if _code_of(group, case) not in self._observed:
                        self._observed.add(_code_of(group, case))
                        self._observe(group, case)
        finally:
            self._watched[-1].close()

    def _observe(self, group: Group, case: Case) -> None:
        """A failure is left for the screening to report."""
        with suppress(Ended), ExitStack() as stack:
            worker = self._new_worker(self._watched[-1], group, Entry(case), stack, 0, screening=True)
            worker.ask("observed_call", timeout=self.budget.call_seconds)

    def measure(self, *groups: Group, stopping: Stopping | None = None) -> list[TimedGroup]:
        """Takes every group to its first look, then those cases further that need it, a look at a time."""
        stopping, trials = stopping or self.stopping, []
        self.observe(list(groups))
        for group in groups:
            logger.info("Screening %s.", group.label or group.id)
            trials.append(self._screened(group, stopping))
            self._advance(trials[-1], trials[-1].healthy)
            self._dismiss(self._screeners.values())
            self._screeners.clear()
        first_look = sum(entry.round_cost * entry.rounds for trial in trials for entry in trial.healthy)
        spare = math.inf if stopping.refining is None else stopping.refining * first_look
        while True:
            chosen, spare = going_on(trials, stopping, spare)
            if not chosen:
                return [trial.timed() for trial in trials]
            for trial in sorted(trials, key=lambda trial: not self._servers.holds(trial.group)):
                self._advance(trial, [entry for entry in trial.entries if entry in chosen])

    def _screened(self, group: Group, stopping: Stopping) -> Trial:
        trial = Trial(group, [Entry(case) for case in group.cases])
        for entry in trial.entries:
            with entry.contained():
                self._screen(group, entry, stopping.case_seconds)
        self._drop_stragglers(trial.healthy)
        _share_cycles(trial.healthy)
        is_threaded = any(case.threads > 1 for case in group.cases)
        rounds = stopping.threaded_rounds if is_threaded else stopping.rounds
        baselines = trial.baselines.values()
        for entry in trial.healthy:
            with entry.contained():
                entry.allowance = self._allowance(stopping, entry, rounds, entry in baselines)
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

    def _new_worker(
        self,
        servers: Servers,
        group: Group,
        entry: Entry,
        stack: ExitStack,
        seed: int,
        screening: bool,
        layout: int = 0,
    ) -> Worker:
        case, memory = entry.case, self.budget.memory_bytes
        worker = Worker(servers.holder(group, case), memory)
        stack.callback(worker.close)
        context = Context(
            case.threads, seed, case.artifact_in(layout), self._probes, memory, screening, entry.notes
        )
        variables = dict(case.environment.late_variables)
        if case.build and case.build.kind == "tuned" and case.artifact:
            variables["CONVLAB_CACHE"] = case.artifact  # so that the operators are never compiled there
        # A set-up that loads built code runs the user's; the others may compile or search.
        timeout = self.budget.call_seconds if case.artifact else self.budget.compile_seconds
        worker.ask("setup", case.setup, context, variables, case.environment.keeps_memory, timeout=timeout)
        return worker

    def _warm(self, entry: Entry, worker: Worker, is_new: bool) -> None:
        """After this, the worker has made a call, got it right, and is past its first page faults."""
        if entry.is_cold:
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

    def _screen(self, group: Group, entry: Entry, limit: float) -> None:
        case = entry.case
        if case.refusal:
            raise Ended(*case.refusal)
        if case.memory > self.budget.memory_bytes:
            needed = f"{case.memory:,} bytes ({units.size(case.memory)})"
            raise Ended("skipped", f"needs {needed}, over the memory budget of {self.budget.memory_gb:g} GB")
        with ExitStack() as stack:
            seed = self._random.getrandbits(32)
            worker = self._new_worker(self._servers, group, entry, stack, seed, screening=True)
            entry.facts = self._first_call(group, case, worker, limit)
            worker.ask("note_loaded", timeout=self.budget.call_seconds)
            entry.judge(entry.facts)
            worker.ask("examine", timeout=self.budget.call_seconds * 4)
            entry.seconds = entry.facts["first_call_s"]
            # A first call can be slow for other reasons, but only a case that may be dropped must be sure.
            share = 8 if case.need and not case.race else 1
            if entry.seconds < limit / share and not entry.is_cold:
                entry.seconds = worker.ask(
                    "pace", self._sample_seconds(entry), timeout=self.budget.call_seconds * 2
                )
            if case.sampling.watches:
                self._watch(entry, worker)
            entry.facts |= worker.ask("describe", timeout=self.budget.call_seconds)
            entry.notes = entry.facts.pop("notes") | (
                {"calls_per_cycle": entry.cycle} if entry.cycle > 1 else {}
            )
            worker.enforce_budget()
            entry.own_bytes = worker.own_bytes()
            if not entry.is_cold and _fit([*self._screeners, entry], self._room / 2):
                self._screeners[entry] = worker
                stack.pop_all()

    def _watch(self, entry: Entry, worker: Worker) -> None:
        def watch(calls: int, steps: int) -> list[float]:
            seconds = 2 * max(cycles.STEPS.values()) * self.budget.case_seconds
            return list(
                worker.ask("watch", calls, steps, seconds, timeout=seconds + self.budget.call_seconds)
            )

        entry.cycle, entry.seconds = cycles.find(watch, entry.seconds, self.budget.case_seconds)

    def _first_call(self, group: Group, case: Case, worker: Worker, limit: float) -> dict[str, Any]:
        """A case of ours with much to compute is not waited for, once it is sure to be skipped."""
        is_wanted = case.need or case.sources or case.race or case.id == group.baseline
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
            if entry.seconds > RACE_MARGIN * best.seconds and not entry.case.need:
                entry.status = "skipped"
                entry.reason = (
                    f"screened at {units.duration(entry.seconds)}, "
                    f"{units.number(entry.seconds / best.seconds)}× the time of "
                    f"{best.case.label or best.case.id}, so it "
                    "cannot be the fastest peer"
                )

    def _sample_seconds(self, entry: Entry) -> float:
        return entry.case.sampling.seconds or self.timing.sample_seconds

    def _sample_cost(self, entry: Entry) -> float:
        rewarming = 0 if _is_long(entry) else entry.seconds
        return max(self._sample_seconds(entry), entry.cycle * entry.seconds) + rewarming

    def _sample_count(self, entry: Entry) -> int:
        """In each round, for each of its layouts."""
        sampling, layouts = entry.case.sampling, entry.layouts
        affordable = int(self.budget.round_seconds / self._sample_cost(entry) / layouts)
        most = math.ceil((sampling.most or self.timing.samples) * (PER_LAYOUT if layouts > 1 else 1))
        return 1 if entry.is_cold else max(math.ceil(sampling.least / layouts), min(most, affordable))

    def _allowance(self, stopping: Stopping, entry: Entry, rounds: int, is_baseline: bool) -> Allowance:
        least = min(rounds, LEAST_ROUNDS)
        if entry.seconds * least > stopping.case_seconds and not (entry.case.need or is_baseline):
            raise Ended(
                "skipped",
                f"one call took {units.duration(entry.seconds)}, so the {least} that an interval needs would "
                f"take longer than budget.case_seconds, {stopping.case_seconds:g} s",
            )
        first_call = 0 if entry.is_cold else entry.seconds
        worker_cost = WORKER_SECONDS + first_call + self._sample_count(entry) * self._sample_cost(entry)
        entry.round_cost = entry.layouts * worker_cost
        return stopping.allowance(rounds, entry.round_cost, entry.case.need)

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

    def _start_workers(self, group: Group, entries: list[Entry], index: int, stack: ExitStack) -> Workers:
        """One for each layout of each case, ready for its samples."""
        seed, cores = self._random.getrandbits(32), linux.rotation()
        slots = [(entry, layout) for entry in entries for layout in range(entry.layouts)]
        workers = {(entry, 0): self._screeners.pop(entry) for entry in entries if entry in self._screeners}
        screened = set(workers)
        for worker in workers.values():
            stack.callback(worker.close)
        for entry in entries:  # here, as the threads below must not make data
            self._servers.holder(group, entry.case)

        def start(number: int) -> None:
            slot = entry, layout = slots[number]
            with entry.contained():
                if slot not in screened:
                    workers[slot] = self._new_worker(
                        self._servers, group, entry, stack, seed + number, False, layout
                    )
                if entry.case.threads == 1:
                    self._warm(entry, workers[slot], slot not in screened)
                    workers[slot].ask("pin", cores[index % len(cores)], timeout=self.budget.call_seconds)

        # Nothing is timed yet, so workers start side by side, until one needs several cores.
        numbers = self._random.sample(range(len(slots)), len(slots))
        with ThreadPoolExecutor(self._cores) as pool:
            list(pool.map(start, numbers))
        for slot in map(slots.__getitem__, numbers):
            if slot[0].case.threads > 1 and slot[0].status == "ok":
                with slot[0].contained():
                    self._warm(slot[0], workers[slot], slot not in screened)
        return workers

    def _run_round(self, group: Group, entries: list[Entry], index: int, order: Iterator[int]) -> None:
        with ExitStack() as stack:
            workers = self._start_workers(group, entries, index, stack)
            for entry, layout, is_last in self._schedule(entries):
                if entry.status == "ok":
                    with entry.contained():
                        sample = self._take_sample(entry, workers[entry, layout], is_last)
                        entry.samples.append(
                            sample | {"round": index, "order": next(order), "layout": layout}
                        )
            if index == 0:
                held = sum(w.private_bytes() for (entry, _), w in workers.items() if entry.status == "ok")
                passing = int(max(0, *(entry.facts["peak_bytes"] for entry in entries)))
                self.peak_bytes = max(self.peak_bytes, self._servers.shared_bytes + held + passing)
            for (entry, _), worker in workers.items():
                if entry.status != "ok":
                    continue
                with entry.contained():
                    if not _is_long(entry):
                        entry.judge(worker.ask("check", timeout=self.budget.call_seconds))
                    if worker.own_bytes() > self.budget.memory_bytes:
                        worker.enforce_budget()
            self._dismiss(workers.values())

    def _schedule(self, entries: list[Entry]) -> Iterator[tuple[Entry, int, bool]]:
        """Passes in shuffled order, with a slow case's few samples spread among them.

        The cases go through their layouts in step. Each turn says whether it is that layout's last.
        """
        counts = {entry: self._sample_count(entry) * entry.layouts for entry in entries}
        passes, most = max(counts.values()), max(entry.layouts for entry in entries)
        layouts = self._random.sample(range(most), most)
        turns = {entry: sorted(self._random.sample(range(passes), count)) for entry, count in counts.items()}
        for step in range(passes):
            for entry in self._random.sample(entries, len(entries)):
                if step in turns[entry]:
                    turn = turns[entry].index(step)
                    yield entry, layouts[turn % most] % entry.layouts, turn >= counts[entry] - entry.layouts

    def _take_sample(self, entry: Entry, worker: Worker, is_last: bool) -> dict[str, Any]:
        is_long = _is_long(entry)
        count = 1 if is_long else max(1, round(self._sample_seconds(entry) / entry.seconds / entry.cycle))
        timeout = self.budget.call_seconds + (entry.cycle - 1) * entry.seconds
        sample = worker.ask("sample", count * entry.cycle, not is_long, is_long and is_last, timeout=timeout)
        if "error" in sample:
            entry.judge(sample)
        return dict(sample)


def _code_of(group: Group, case: Case) -> str:
    return repr((case.environment, group.data_of(case), case.setup))


def _share_cycles(entries: list[Entry]) -> None:
    """A long sample takes in small disturbances that a median of short ones leaves out."""
    for uneven in [entry for entry in entries if entry.cycle > 1]:
        for entry in entries:
            if entry.case.sampling.watches and 1 / SIMILAR < entry.seconds / uneven.seconds < SIMILAR:
                entry.cycle *= max(1, round(uneven.cycle / entry.cycle))


def _is_long(entry: Entry) -> bool:
    """Whether a sample is one call, with no untimed one before it."""
    is_slow = entry.seconds >= LONG_CALL and entry.cycle == 1
    return entry.is_cold or (is_slow and entry.case.sampling.warming != "always")


def _fit(entries: list[Entry], room: float) -> bool:
    """Whether their workers can be alive together."""
    needed = sum(entry.layouts * (entry.own_bytes + WORKER_BYTES) for entry in entries)
    return sum(entry.layouts for entry in entries) <= MAX_WORKERS and needed <= room
