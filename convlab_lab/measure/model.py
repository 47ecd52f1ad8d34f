"""What experiments hand to the harness. It is plain data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal

from convlab_lab.measure.environment import STEADY, Environment
from convlab_lab.measure.subject import Call
from convlab_lab.toolchain.spec import Build, in_layout

TWIN = "again:"  # starts the id of the baseline's second copy


def calls_in(package: str | None) -> Callable[..., Call]:
    """Makes calls from a "module:function" within the package, and its keyword arguments."""
    return lambda function, /, **arguments: Call(f"{package}.{function}", arguments)


class Need(IntEnum):
    """What a case is timed for, which tells the stopping policy how much time it may have."""

    OPTIONAL = 0  # it is skipped if it is too slow
    REPORT = 1  # it is never skipped for time
    VERDICT = 2  # and it goes on while a verdict that rests on it is open


@dataclass(frozen=True)
class Sampling:
    """How a case's samples are taken in each round. What is None follows the config's `timing`."""

    least: int = 1  # samples, however slow the case: where a claim needs precision or the distribution
    most: int | None = None
    seconds: float | None = None  # of one sample
    # When an untimed call comes before a sample. With "never", a sample is a fresh worker's first call.
    # It is "unneeded" where every call is a new process.
    warming: Literal["if short", "always", "never", "unneeded"] = "if short"
    watches: bool = False  # for a cost that comes only on some calls, as code that we do not know may have
    # A plain kernel needs no torch, and prepares nothing in its first call, so a long one needs no warm-up.
    is_stateless: bool = False
    varies_layout: bool = True  # if its build has several
    # Once a process has freed a large block, malloc keeps such blocks, and calls lose their page faults.
    # So no result is checked in a worker before its samples.
    spares_heap: bool = False


USERS_CALL = Sampling(watches=True, spares_heap=True)


@dataclass(frozen=True)
class Case:
    id: str  # of its variant. Code finds a case by this, and never by its label
    setup: Call  # (the data, a Context) -> Subject
    threads: int = 1
    flops: float | None = None
    bytes: float | None = None
    memory: int = 0  # bytes that a call is known to need
    data: Call | None = None  # in place of the group's
    build: Build | None = None
    sources: tuple[Path, ...] = ()  # the files that the user named, which make it the user's case
    artifact: str | None = None  # the built file, filled in once the build has run
    layouts: int = 1  # in which that was linked
    refusal: tuple[Literal["skipped", "failed", "wrong"], str] | None = None
    environment: Environment = STEADY
    sampling: Sampling = field(default_factory=Sampling)
    need: Need = Need.OPTIONAL
    race: str | None = None  # of the cases that share a race, only those near the fastest get rounds
    parameters: Mapping[str, Any] = field(default_factory=dict)
    label: str = field(default="", repr=False)  # by default, what the experiment calls the id

    def built(self, record: Mapping[str, Any], artifact: Path | None) -> "Case":
        """This case, once its build has run."""
        if record["status"] != "ok":
            return replace(self, refusal=self.refusal or (record["status"], record["reason"]))
        warnings = {"ineffective": record["ineffective"]} if record.get("ineffective") else {}
        path = str(artifact) if artifact and artifact.exists() else None
        return replace(
            self, artifact=path, layouts=record.get("layouts", 1), parameters={**self.parameters, **warnings}
        )

    def artifact_in(self, layout: int) -> str | None:
        return str(in_layout(Path(self.artifact), layout)) if self.artifact and layout else self.artifact

    def deciding(self, decides: bool = True) -> "Case":
        return replace(self, need=Need.VERDICT) if decides else self


@dataclass(frozen=True)
class Group:
    """Cases that alternate. At each thread count, the others are held against the `baseline` variant."""

    experiment: str
    id: str
    baseline: str
    data: Call  # () -> inputs and the right answer, made once and inherited by every worker
    cases: tuple[Case, ...]
    twin: bool = True
    plan: Any = None  # what else the experiment needs, to complete its groups in the job
    parameters: Mapping[str, Any] = field(default_factory=dict)
    label: str = field(default="", repr=False)

    def data_of(self, case: Case) -> Call:
        return case.data or self.data


@dataclass(frozen=True)
class Search:
    """A bisection of the flags between the builds of a group's two cases."""

    groups: list[Group]  # one, once the experiment has prepared them
    after: str  # the job whose gap it explains


def modules_of(groups: Iterable[Group]) -> list[str]:
    """The modules of ours that these groups' workers run."""
    cases = [(group, case) for group in groups for case in group.cases if not case.refusal]
    calls = [call for group, case in cases for call in (group.data_of(case), case.setup)]
    return sorted({module for call in calls for module in call.modules})
