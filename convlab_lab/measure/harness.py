"""Times a group: each case is screened alone, then alternates with the others in fresh workers."""

import logging
import math
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from convlab_lab import units
from convlab_lab.config.schema import Budget, Timing
from convlab_lab.files import scratch_folder
from convlab_lab.measure import screening
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.model import Case, Group
from convlab_lab.measure.processes import Ended
from convlab_lab.measure.rounds import Rounds
from convlab_lab.measure.servers import Seen, Servers
from convlab_lab.measure.stopping import LEAST_ROUNDS, Allowance, Stopping
from convlab_lab.measure.subject import Call
from convlab_lab.measure.timed import TimedGroup
from convlab_lab.measure.trial import Entry, Trial, going_on

logger = logging.getLogger(__name__)


class Harness:
    """The caller holds the machine's timing lock."""

    def __init__(
        self, timing: Timing, budget: Budget, seed: int, cores: int, probes: str | None = None
    ) -> None:
        self.timing, self.budget = timing, budget
        self.stopping = Stopping.of(timing, budget)  # the config's policy
        self._servers = Servers(budget.compile_seconds)
        self._watched: list[Servers] = []
        self._observed: set[str] = set()
        self.stack = ExitStack()  # closed after the servers
        self.also_seen: Seen = []  # what the cases depend on, beyond what their processes show
        self._rounds = Rounds(self._servers, timing, budget, seed, cores, probes)

    @property
    def peak_bytes(self) -> int:
        """Of the processes that it has started, together."""
        return self._rounds.peak_bytes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._rounds.screeners.values():
            worker.kill()
        for servers in (self._servers, *self._watched):
            servers.close(is_orderly=not exception[0])
        self.stack.close()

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

    def ask_data_apart(self, group: Group, case: Case, call: Call) -> Any:
        """The same in a fork, so that what the call frees does not change how the workers' malloc behaves."""
        self._servers.start([group])
        with closing(self._servers.holder(group, case).copy()) as fork:
            return fork.ask("ask", call)

    def file_of(self, content: bytes) -> Path:
        """For what is too large to send to a case's data, for the same reason. It goes with the harness."""
        path = Path(self.stack.enter_context(scratch_folder()), "content")
        path.write_bytes(content)
        return path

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
            worker = self._rounds.new_worker(self._watched[-1], group, Entry(case), stack, 0, screening=True)
            worker.ask("observed_call", timeout=self.budget.call_seconds)

    def measure(self, *groups: Group, stopping: Stopping | None = None) -> list[TimedGroup]:
        """Takes every group to its first look, then those cases further that need it, a look at a time."""
        stopping, trials = stopping or self.stopping, []
        self.observe(list(groups))
        for group in groups:
            logger.info("Screening %s.", group.label or group.id)
            trials.append(self._screened(group, stopping))
            self._advance(trials[-1], trials[-1].healthy)
            self._rounds.dismiss_screeners()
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
                screening.screen(self._rounds, group, entry, stopping)
        screening.drop_stragglers(trial.healthy)
        screening.share_cycles(trial.healthy)
        is_threaded = any(case.threads > 1 for case in group.cases)
        rounds = stopping.threaded_rounds if is_threaded else stopping.rounds
        baselines = trial.baselines.values()
        for entry in trial.healthy:
            with entry.contained():
                entry.allowance = self._allowance(stopping, entry, rounds, entry in baselines)
        screening.share_pace(trial.healthy, trial.baselines)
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
            self._rounds.run(trial.group, due, baselines)
            for entry in due:
                entry.rounds += 1

    def _allowance(self, stopping: Stopping, entry: Entry, rounds: int, is_baseline: bool) -> Allowance:
        least = min(rounds, LEAST_ROUNDS)
        if entry.seconds * least > stopping.case_seconds and not (entry.case.need or is_baseline):
            raise Ended(
                "skipped",
                f"one call took {units.duration(entry.seconds)}, so the {least} that an interval needs would "
                f"take longer than budget.case_seconds, {stopping.case_seconds:g} s",
            )
        entry.round_cost = self._rounds.cost(entry)
        return stopping.allowance(rounds, entry.round_cost, entry.case.need)


def _code_of(group: Group, case: Case) -> str:
    return repr((case.environment, group.data_of(case), case.setup))
