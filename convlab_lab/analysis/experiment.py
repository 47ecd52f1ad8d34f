"""What an experiment tells the rest of convlab about itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pkgutil import resolve_name
from typing import Any

from convlab_lab.analysis.claims import Answer, Claim, Post
from convlab_lab.analysis.run import Run, TimedCase, TimedGroup
from convlab_lab.config.loading import SectionRules
from convlab_lab.config.schema import Config
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Group, Search
from convlab_lab.measure.setting import Setting
from convlab_lab.measure.stopping import Stopping
from convlab_lab.stats import Interval

Jobs = Mapping[str, list[Group] | Search]
Number = Interval | TimedCase | str  # a ratio, a time, or text
Numbers = Mapping[str, Callable[[Run], Number]]


class Role(Enum):
    PUZZLE = auto()  # runs by default, and has claims and an answer
    ON_REQUEST = auto()  # runs when its name is a target
    STUDY = auto()  # the user's own, which runs by default too
    SELF_TEST = auto()  # the same, but it times the harness, so its cases are never listed or compared
    YARDSTICK = auto()  # times the machine itself, for the experiments that need it


class UnknownId(LookupError):
    """Code asked for a group or a variant that the experiment never defined."""


def _measure(harness: Harness, groups: list[Group], stopping: Stopping) -> list[TimedGroup]:
    return harness.measure(*groups, stopping=stopping)


def _has_one_workload(harness: Harness, pair: Group) -> bool:
    """A tensor that is read from a file has another path in a revision's copy, so its content counts."""
    earlier, later = pair.cases
    return earlier.data == later.data or earlier.parameters.get("content", "") == later.parameters.get(
        "content"
    )


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str  # a puzzle's is a question
    role: Role
    jobs: Callable[[Any, Setting], Jobs]  # from its config section
    # The id of each group and variant. An id may go on after a colon, and that part fills the label's {}.
    labels: Mapping[str, str]
    section: SectionRules | None = None
    needs: tuple[str, ...] = ()  # the experiments whose samples its report reads
    claims: Sequence[Claim] = ()
    answer: Callable[[Run], Answer] | None = None
    parts: str | None = None  # "module:LIST" of the functions that draw. By name, as they import Matplotlib
    figures: tuple[str, ...] = ()  # those that it always has; `parts` may draw more
    printed: tuple[str, ...] = ()  # its tables that the terminal shows
    compilers: Callable[[Any], Iterable[str]] = lambda section: ()  # beyond the default one
    open_cases: Callable[[Run], Iterable[TimedCase]] = lambda run: ()  # beyond those of its claims
    columns: Callable[[Run, TimedCase], dict[str, float]] = lambda run, case: {}  # for summary.csv
    facts: Callable[[Run], dict[str, str]] = lambda run: {}  # for the table that describes the machine
    post: Post | None = None  # where its claims were made
    # For readers, where the stored label would mean little to them.
    case_name: Callable[[Run, TimedCase], str | None] = lambda run, case: None
    group_name: Callable[[TimedGroup], str | None] = lambda group: None
    # For numbers.tex, where each key starts with the experiment's name and a slash.
    numbers: Numbers = field(default_factory=dict)
    results: Callable[[Run], Mapping[str, Any]] = lambda run: {}  # more entries, whose keys depend on the run
    headlines: Mapping[str, str] = field(default_factory=dict)  # names for the keys that `compare` draws
    # In the job, once the builds have run: the groups to time, and then the one that a search explains.
    complete: Callable[[list[Group], Harness], list[Group]] = lambda groups, harness: groups
    choose: Callable[[list[Group], Callable[[], Run]], Group] = lambda groups, open_run: groups[0]
    # For an experiment that stops its cases by a policy of its own, which it can derive from the one given.
    measure: Callable[[Harness, list[Group], Stopping], list[TimedGroup]] = _measure
    # For a group of one case at two revisions: whether both do the same work. It may give them the same data.
    align: Callable[[Harness, Group], bool] = _has_one_workload
    setup: Callable[[Any], str | None] = lambda section: None  # the command that prepares such a revision
    # A family's section is a mapping, and this makes an experiment of each of its names.
    member: Callable[[str], "Experiment"] | None = None
    family: str | None = None  # of a member

    def load_parts(self) -> list[Any]:
        """A family's `parts` is a function of the member's name."""
        found: Any = resolve_name(self.parts) if self.parts else []
        return list(found(self.name) if self.family else found)

    def section_of(self, config: Config) -> Any:
        if self.family:
            entries = getattr(config, self.family)
            return entries and entries.root.get(self.name)
        return getattr(config, self.name) if self.section else None

    def is_unnamed_in(self, config: Config) -> bool:
        """Whether it is a study that only a stored run knows. One that the config switches off is named."""
        return bool(self.family) and self.name not in getattr(getattr(config, str(self.family)), "root", ())

    def label(self, id: str) -> str:
        kind, colon, detail = id.partition(":")
        if kind not in self.labels or bool(colon) != ("{}" in self.labels[kind]):
            raise UnknownId(f'the {self.name} experiment defines no id "{id}"')
        return self.labels[kind].format(detail)

    def labelled(self, group: Group) -> Group:
        cases = tuple(replace(case, label=case.label or self.label(case.id)) for case in group.cases)
        return replace(group, cases=cases, label=self.label(group.id))

    def undecided(self, run: Run) -> list[TimedCase]:
        """The cases whose further rounds could settle something."""
        found = [case for claim in self.claims for case in claim.on(run)[0].undecided]
        return [*found, *self.open_cases(run)]

    def time(self, groups: list[Group], harness: Harness) -> list[TimedGroup]:
        """The samples so far are judged with the very code that will judge them in the report."""
        stopping = replace(
            harness.stopping, undecided=lambda timed: self.undecided(Run(timed, {self.name: self}))
        )
        return self.measure(harness, groups, stopping)


def named_with(role: Role, experiments: Mapping[str, Experiment]) -> list[str]:
    return [name for name, experiment in experiments.items() if experiment.role is role]


def owners(product: str, experiments: Mapping[str, Experiment]) -> list[str]:
    """The experiment that a figure or table belongs to, if any. Its name starts with that of either."""
    found = [
        name
        for name, experiment in experiments.items()
        if any(f"{product}-".startswith(f"{start}-") for start in (name, *experiment.figures))
    ]
    return sorted(found, key=len)[-1:]
