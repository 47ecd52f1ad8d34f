"""A study's programs and commands as subjects. The first of a group that works gives the answer."""

import hashlib
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path

from convlab_lab.measure import outputs
from convlab_lab.measure.programs import Outcome, Run, Runner
from convlab_lab.measure.subject import CaseWrong, Context, Subject

NOTICEABLE = 5  # times the shell's start-up, below which taking that away leaves an inexact time


@dataclass
class Answer:
    """In a file in memory, which all of a group's workers share."""

    place: str = field(default_factory=lambda: f"/proc/{os.getpid()}/fd/{os.memfd_create('answer')}")


def make(group: str) -> Answer:
    return Answer()


def place_of(answer: Answer) -> str:
    return answer.place


def share(answer: Answer, place: str) -> None:
    answer.place = place


def _digest(outcome: Outcome) -> str:
    return hashlib.sha256(
        b"".join(hashlib.sha256(part).digest() for part in outcome.outputs.values())
    ).hexdigest()


class _Program:
    def __init__(
        self, answer: Answer, context: Context, run: Run, label: str, tolerance: float | None, check: bool
    ) -> None:
        self._answer, self._context, self._label = Path(answer.place), context, label
        self._tolerance, self._check = tolerance, check
        self.runner = Runner(run, context)

    def call(self) -> Outcome:
        outcome = self.runner.call(measures_memory=self._context.screening)
        if self._context.screening:
            notes = self._context.notes
            notes |= {
                "peak_bytes": outcome.peak_bytes,
                "is_checked": self._check and any(outcome.outputs.values()),
            }
            if outcome.seconds < NOTICEABLE * self.runner.shell_seconds:
                notes["warning"] = (
                    "The command is so short that starting the shell is a notable part of its time"
                )
        return outcome

    def error(self, outcome: Outcome) -> float:
        notes = self._context.notes
        if not self._check or _digest(outcome) == notes.get("output"):
            return 0.0
        if not self._answer.stat().st_size:
            self._answer.write_bytes(pickle.dumps((self._label, outcome.outputs)))
        baseline, answer = pickle.loads(self._answer.read_bytes())
        try:
            error = outputs.error_of(outcome.outputs, answer, self._tolerance, baseline)
        except CaseWrong as difference:
            if self._context.screening:
                raise
            raise CaseWrong(
                f"its output differs from run to run: {difference}. If that is a time, match it with "
                "`own_time`. If it is otherwise expected, set `check: false`"
            ) from difference
        notes["output"] = _digest(outcome)
        return error


def program(
    answer: Answer, context: Context, run: Run, label: str, tolerance: float | None, check: bool
) -> Subject:
    timed = _Program(answer, context, run, label, tolerance, check)
    return Subject(
        timed.call, timed.error, outputs.TOLERANCE if tolerance is None else tolerance, timed.runner.loop
    )
