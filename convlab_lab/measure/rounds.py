"""A round: a fresh worker for each layout of each case, and their samples in shuffled order."""

import itertools
import math
import random
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from convlab_base import linux
from convlab_lab.config.schema import Budget, Timing
from convlab_lab.machine.host import available_memory
from convlab_lab.measure.model import Group
from convlab_lab.measure.processes import Worker
from convlab_lab.measure.servers import Servers
from convlab_lab.measure.subject import Context
from convlab_lab.measure.trial import Entry

LONG_CALL = 0.02  # seconds: caches emptied by a neighbour no longer matter, and a spare call costs too much
LONG_STATELESS_CALL = 0.01  # the same for a plain kernel, which has only its operands to bring back
SETTLE_CALLS, SETTLE_SECONDS = 64, 0.05  # at most
QUIET_CALLS, QUIET_SECONDS = 4, 0.01  # either is long enough to show that the page faults are over
SECONDS_TO_HIDE_A_FAULT = 5e-4  # one takes about 5 µs, which is then 1% of the call
FAULTLESS_CALL = 1e-3  # seconds: the few page faults of a new worker no longer matter
PER_LAYOUT = 0.75  # of the samples in a round, which each layout takes
MAX_WORKERS = 64
WORKER_BYTES, WORKER_SECONDS = 50e6, 0.05  # what a worker costs before it does anything
Workers = dict[tuple[Entry, int], Worker]  # by case and layout


class Rounds:
    def __init__(
        self, servers: Servers, timing: Timing, budget: Budget, seed: int, cores: int, probes: str | None
    ) -> None:
        self.servers, self.budget, self.random = servers, budget, random.Random(seed)
        self._timing, self._cores, self._probes = timing, cores, probes
        self.screeners: dict[Entry, Worker] = {}  # each serves its case's first round too
        self._room = available_memory() / 2
        self.peak_bytes = 0

    def sample_seconds(self, entry: Entry) -> float:
        return entry.case.sampling.seconds or self._timing.sample_seconds

    def _sample_cost(self, entry: Entry) -> float:
        rewarming = 0 if _is_long(entry) else entry.seconds
        return max(self.sample_seconds(entry), entry.cycle * entry.seconds) + rewarming

    def _sample_count(self, entry: Entry) -> int:
        """In each round, for each of its layouts."""
        sampling, layouts = entry.case.sampling, entry.layouts
        affordable = int(self.budget.round_seconds / self._sample_cost(entry) / layouts)
        most = math.ceil((sampling.most or self._timing.samples) * (PER_LAYOUT if layouts > 1 else 1))
        return 1 if entry.is_cold else max(math.ceil(sampling.least / layouts), min(most, affordable))

    def cost(self, entry: Entry) -> float:
        """The seconds that a round takes for this case, roughly."""
        first_call = entry.seconds * _needs_warming(entry)
        return entry.layouts * (
            WORKER_SECONDS + first_call + self._sample_count(entry) * self._sample_cost(entry)
        )

    def has_room_for_screener(self, entry: Entry) -> bool:
        return _fit([*self.screeners, entry], self._room / 2)

    def dismiss_screeners(self) -> None:
        _dismiss(self.screeners.values())
        self.screeners.clear()

    def run(self, group: Group, entries: list[Entry], baselines: list[Entry]) -> None:
        """Gives the entries the samples of their next round."""
        order = itertools.count()
        for part in self._parts(entries, baselines):
            self._run_part(group, part, entries[0].rounds, order)

    def new_worker(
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
        context.scratch = str(worker.folder)
        variables = dict(case.environment.late_variables)
        if case.build and case.build.kind == "tuned" and case.artifact:
            variables["CONVLAB_CACHE"] = case.artifact  # so that the operators are never compiled there
        # A set-up that loads built code runs the user's; the others may compile or search.
        timeout = self.budget.call_seconds if case.artifact else self.budget.compile_seconds
        if case.sampling.spares_heap:
            worker.ask("move_heap", seed, timeout=timeout)
        worker.ask("setup", case.setup, context, variables, case.environment.keeps_memory, timeout=timeout)
        return worker

    def warm(self, entry: Entry, worker: Worker, is_new: bool) -> None:
        """After this, the worker has made a call, and is past its first page faults."""
        if not _needs_warming(entry):
            return
        if entry.case.sampling.spares_heap:
            worker.ask("sample", 1, False, False, timeout=self.budget.call_seconds)
        elif is_new:
            entry.judge(worker.ask("check", timeout=self.budget.call_seconds))
        if entry.seconds < LONG_CALL:
            quiet = min(QUIET_CALLS, math.ceil(QUIET_SECONDS / entry.seconds))
            few_faults = int(entry.seconds / SECONDS_TO_HIDE_A_FAULT)
            calls = min(SETTLE_CALLS, int(SETTLE_SECONDS / entry.seconds))
            worker.ask("settle", quiet, few_faults, calls, SETTLE_SECONDS, timeout=self.budget.call_seconds)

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
        seed, cores = self.random.getrandbits(32), linux.rotation()
        slots = [(entry, layout) for entry in entries for layout in range(entry.layouts)]
        workers = {(entry, 0): self.screeners.pop(entry) for entry in entries if entry in self.screeners}
        screened = set(workers)
        for worker in workers.values():
            stack.callback(worker.close)
        for entry in entries:  # here, as the threads below must not make data
            self.servers.holder(group, entry.case)

        def start(number: int) -> None:
            slot = entry, layout = slots[number]
            with entry.contained():
                if slot not in screened:
                    # Users' cases get the same addresses, so that those do not blur their ratio.
                    own = seed + (layout if entry.case.sampling.spares_heap else number)
                    workers[slot] = self.new_worker(self.servers, group, entry, stack, own, False, layout)
                if entry.case.threads == 1:
                    self.warm(entry, workers[slot], slot not in screened)
                    workers[slot].ask("pin", cores[index % len(cores)], timeout=self.budget.call_seconds)

        # Nothing is timed yet, so workers start side by side, until one needs several cores.
        numbers = self.random.sample(range(len(slots)), len(slots))
        with ThreadPoolExecutor(self._cores) as pool:
            list(pool.map(start, numbers))
        for slot in map(slots.__getitem__, numbers):
            if slot[0].case.threads > 1 and slot[0].status == "ok":
                with slot[0].contained():
                    self.warm(slot[0], workers[slot], slot not in screened)
        return workers

    def _run_part(self, group: Group, entries: list[Entry], index: int, order: Iterator[int]) -> None:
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
                self.peak_bytes = max(self.peak_bytes, self.servers.shared_bytes + held + passing)
            self._check_again(workers)
            _dismiss(workers.values())

    def _check_again(self, workers: Workers) -> None:
        """The samples have been taken, so the workers that have one thread spread over the cores."""
        cores = linux.rotation()[: self._cores]
        single = [slot for slot in workers if slot[0].case.threads == 1]

        def check(slots: list[tuple[Entry, int]], core: int | None) -> None:
            for entry, layout in slots:
                if entry.status != "ok":
                    continue
                worker = workers[entry, layout]
                with entry.contained():
                    if not _is_long(entry):
                        if core is not None:
                            worker.ask("pin", core, timeout=self.budget.call_seconds)
                        entry.judge(worker.ask("check", timeout=self.budget.call_seconds))
                    if worker.own_bytes() > self.budget.memory_bytes:
                        worker.enforce_budget()

        with ThreadPoolExecutor(len(cores)) as pool:
            list(pool.map(check, (single[start :: len(cores)] for start in range(len(cores))), cores))
        check([slot for slot in workers if slot[0].case.threads > 1], None)

    def _schedule(self, entries: list[Entry]) -> Iterator[tuple[Entry, int, bool]]:
        """Passes in shuffled order, with a slow case's few samples spread among them.

        The cases go through their layouts in step. Each turn says whether it is that layout's last.
        """
        counts = {entry: self._sample_count(entry) * entry.layouts for entry in entries}
        passes, most = max(counts.values()), max(entry.layouts for entry in entries)
        layouts = self.random.sample(range(most), most)
        turns = {entry: sorted(self.random.sample(range(passes), count)) for entry, count in counts.items()}
        for step in range(passes):
            for entry in self.random.sample(entries, len(entries)):
                if step in turns[entry]:
                    turn = turns[entry].index(step)
                    yield entry, layouts[turn % most] % entry.layouts, turn >= counts[entry] - entry.layouts

    def _take_sample(self, entry: Entry, worker: Worker, is_last: bool) -> dict[str, Any]:
        is_long = _is_long(entry)
        count = 1 if is_long else max(1, round(self.sample_seconds(entry) / entry.seconds / entry.cycle))
        timeout = self.budget.call_seconds + (entry.cycle - 1) * entry.seconds
        sample = worker.ask("sample", count * entry.cycle, not is_long, is_long and is_last, timeout=timeout)
        if "error" in sample:
            entry.judge(sample)
        return dict(sample)


def _dismiss(workers: Collection[Worker]) -> None:
    for worker in workers:
        worker.kill()  # all first, so that they free their memory side by side
    for worker in workers:
        worker.close()


def _needs_warming(entry: Entry) -> bool:
    return not (entry.skips_warming or (entry.case.sampling.is_stateless and entry.seconds > FAULTLESS_CALL))


def _is_long(entry: Entry) -> bool:
    """Whether a sample is one call, with no untimed one before it."""
    least = LONG_STATELESS_CALL if entry.case.sampling.is_stateless else LONG_CALL
    is_slow = entry.seconds >= least and entry.cycle == 1
    return entry.skips_warming or (is_slow and entry.case.sampling.warming != "always")


def _fit(entries: list[Entry], room: float) -> bool:
    """Whether their workers can be alive together."""
    needed = sum(entry.layouts * (entry.own_bytes + WORKER_BYTES) for entry in entries)
    return sum(entry.layouts for entry in entries) <= MAX_WORKERS and needed <= room
