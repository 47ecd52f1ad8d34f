"""Each case runs alone before its rounds. That checks it, and shows how to sample it."""

from contextlib import ExitStack
from typing import Any

from convlab_lab import units
from convlab_lab.config.schema import Budget
from convlab_lab.measure import cycles
from convlab_lab.measure.model import Case, Group
from convlab_lab.measure.processes import Ended, TimedOut, Worker
from convlab_lab.measure.rounds import LONG_CALL, Rounds
from convlab_lab.measure.stopping import LEAST_ROUNDS, Stopping
from convlab_lab.measure.trial import Entry

RACE_MARGIN = 3.0
SIMILAR = 1.25  # cases whose times are this close get samples of one length
SAME_PACE = 2.0  # screened times that are this close may differ only by the machine's noise
SLOW_FLOPS = 1e9  # a second, of plain loops


def screen(rounds: Rounds, group: Group, entry: Entry, stopping: Stopping) -> None:
    case, budget, limit = entry.case, rounds.budget, stopping.case_seconds
    if case.refusal:
        raise Ended(*case.refusal)
    if case.memory > budget.memory_bytes:
        needed = f"{case.memory:,} bytes ({units.size(case.memory)})"
        raise Ended("skipped", f"needs {needed}, over the memory budget of {budget.memory_gb:g} GB")
    with ExitStack() as stack:
        seed = rounds.random.getrandbits(32)
        worker = rounds.new_worker(rounds.servers, group, entry, stack, seed, screening=True)
        entry.facts = _first_call(group, case, worker, stopping, budget)
        worker.ask("note_loaded", timeout=budget.call_seconds)
        entry.judge(entry.facts)
        worker.ask("examine", timeout=budget.call_seconds * 4)
        entry.seconds = entry.facts["first_call_s"]
        # A first call can be slow for other reasons, but only a case that may be dropped must be sure.
        share = 8 if case.need and not case.race else 1
        if entry.seconds < limit / share and not entry.skips_warming:
            entry.seconds = worker.ask("pace", rounds.sample_seconds(entry), timeout=budget.call_seconds * 2)
        entry.facts |= worker.ask("describe", timeout=budget.call_seconds)
        entry.notes = entry.facts.pop("notes")
        worker.enforce_budget()
        entry.own_bytes = worker.own_bytes()
        if case.sampling.spares_heap and entry.seconds < LONG_CALL:  # the checks may have changed its pace
            worker.close()
            worker = rounds.new_worker(rounds.servers, group, entry, stack, seed, screening=False)
            rounds.warm(entry, worker, is_new=True)
            entry.seconds = worker.ask("pace", rounds.sample_seconds(entry), timeout=budget.call_seconds * 2)
        if case.sampling.watches:
            _watch(entry, worker, budget)
        if not (entry.is_cold or case.sampling.spares_heap) and rounds.has_room_for_screener(entry):
            rounds.screeners[entry] = worker
            stack.pop_all()


def _watch(entry: Entry, worker: Worker, budget: Budget) -> None:
    def watch(calls: int, steps: int) -> list[float]:
        seconds = 2 * max(cycles.STEPS.values()) * budget.case_seconds
        return list(worker.ask("watch", calls, steps, seconds, timeout=seconds + budget.call_seconds))

    entry.cycle, entry.seconds = cycles.find(watch, entry.seconds, budget.case_seconds)
    if entry.cycle > 1:
        entry.notes["calls_per_cycle"] = entry.cycle


def _first_call(
    group: Group, case: Case, worker: Worker, stopping: Stopping, budget: Budget
) -> dict[str, Any]:
    """A case of ours with much to compute is not waited for, once it is sure to be skipped."""
    limit = stopping.case_seconds
    is_wanted = case.need or case.sources or case.race or case.id == group.baseline
    if is_wanted or (case.flops or 0) < SLOW_FLOPS * limit or limit >= budget.call_seconds:
        return dict(worker.ask("first_call", timeout=budget.call_seconds))
    # Any other case may spend its first call on preparing, and be quick afterwards.
    calls = min(stopping.rounds, LEAST_ROUNDS) if case.sampling.is_stateless else 1
    try:
        return dict(worker.ask("first_call", timeout=limit / calls))
    except TimedOut as end:
        reason = f"{units.plural(calls, 'call')} would take longer than budget.case_seconds, {limit:g} s"
        raise Ended("skipped", reason) from end


def drop_stragglers(entries: list[Entry]) -> None:
    racing = [entry for entry in entries if entry.case.race]
    for entry in racing:
        rivals = [e for e in racing if (e.case.race, e.case.threads) == (entry.case.race, entry.case.threads)]
        best = min(rivals, key=lambda rival: rival.seconds)
        if entry.seconds > RACE_MARGIN * best.seconds and not entry.case.need:
            entry.status = "skipped"
            entry.reason = (
                f"screened at {units.duration(entry.seconds)}, "
                f"{units.number(entry.seconds / best.seconds)}× the time of "
                f"{best.case.label or best.case.id}, so it "
                "cannot be the fastest peer"
            )


def share_cycles(entries: list[Entry]) -> None:
    """A long sample takes in small disturbances that a median of short ones leaves out."""
    for uneven in [entry for entry in entries if entry.cycle > 1]:
        for entry in entries:
            if entry.case.sampling.watches and 1 / SIMILAR < entry.seconds / uneven.seconds < SIMILAR:
                entry.cycle *= max(1, round(uneven.cycle / entry.cycle))


def share_pace(entries: list[Entry], baselines: dict[int, Entry]) -> None:
    """A sample's first calls are its slowest, so the case with more calls in a sample would seem faster."""
    for entry in entries:
        usual = baselines[entry.case.threads].seconds
        if entry.case.sampling.watches and 1 / SAME_PACE < entry.seconds / usual < SAME_PACE:
            entry.seconds = usual
