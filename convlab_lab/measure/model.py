"""What experiments hand to the harness. It is plain data."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from convlab_lab.measure.subject import Call
from convlab_lab.toolchain.spec import Build

TWIN = "again:"  # starts the id of the baseline's second copy


def calls_in(package: str | None) -> Callable[..., Call]:
    """Makes calls from a "module:function" within the package, and its keyword arguments."""
    return lambda function, /, **arguments: Call(f"{package}.{function}", arguments)


@dataclass(frozen=True)
class Case:
    id: str  # of its variant. Code finds a case by this, and never by its label
    setup: Call  # (the group's data, a Context) -> Subject
    threads: int = 1
    flops: float | None = None
    bytes: float | None = None
    memory: int = 0  # bytes that a call is known to need
    build: Build | None = None
    sources: tuple[Path, ...] = ()  # the user's own files, which make it the user's case
    artifact: str | None = None  # the built file, filled in once the build has run
    refusal: tuple[Literal["skipped", "failed"], str] | None = None
    essential: bool = False  # the report needs it, so it is never skipped for time
    decides: bool = False  # a verdict rests on it, so it is essential and goes on while that is open
    least_samples: int = 1  # a round, however slow: where a claim needs precision or the distribution
    cold: bool = False  # each sample is a fresh worker's first call
    rewarms: bool = False  # an untimed call comes before each sample, however long a call takes
    race: str | None = None  # of the cases that share a race, only those near the fastest get rounds
    malloc: Literal["fixed", "default"] = "fixed"
    env: Mapping[str, str] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    label: str = field(default="", repr=False)  # by default, what the experiment calls the id

    @property
    def is_needed(self) -> bool:
        return self.essential or self.decides

    def built(self, record: Mapping[str, Any], artifact: Path | None) -> "Case":
        """This case, once its build has run."""
        if record["status"] != "ok":
            return replace(self, refusal=self.refusal or (record["status"], record["reason"]))
        warnings = {"ineffective": record["ineffective"]} if record.get("ineffective") else {}
        path = str(artifact) if artifact and artifact.exists() else None
        return replace(self, artifact=path, parameters={**self.parameters, **warnings})


@dataclass(frozen=True)
class Group:
    """Cases that alternate. At each thread count, the others are held against the `baseline` variant."""

    experiment: str
    id: str
    baseline: str
    data: Call  # () -> inputs and the right answer, made once and inherited by every worker
    cases: tuple[Case, ...]
    twin: bool = True
    stops_early: bool = True
    gate: float | None = None  # a percentage: the group is a pair to pass or fail by it (gate.py)
    packages: Mapping[str, str] = field(default_factory=dict)  # that the user's code imports, with versions
    thread_cache: bool = False  # keep malloc's, for the whole job: where small allocations are the subject
    parameters: Mapping[str, Any] = field(default_factory=dict)
    label: str = field(default="", repr=False)


@dataclass(frozen=True)
class Search:
    """A bisection of the flags between the builds of a group's two cases."""

    groups: list[Group]  # one, once the experiment has prepared them
    after: str  # the job whose gap it explains


def modules_of(groups: Collection[Group]) -> list[str]:
    """What a server must import for these groups."""
    calls = [call for g in groups for call in (g.data, *(case.setup for case in g.cases if not case.refusal))]
    modules = {module for call in calls for module in call.modules}
    return sorted(modules.union(*(group.packages for group in groups)))
