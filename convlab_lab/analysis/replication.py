"""Whether runs agree on the verdicts and the headline ratios. Those carry across machines; times do not."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from convlab_lab.analysis.claims import NOT_MEASURED, NOT_REPRODUCED, REPRODUCED, Claim, Judgement
from convlab_lab.analysis.run import Run, where_measured
from convlab_lab.stats import Interval


@dataclass
class ClaimAcrossRuns:
    claim: Claim
    judgements: dict[str, Judgement]  # by the run's name

    @property
    def flips(self) -> bool:
        """An inconclusive verdict contradicts none."""
        return {REPRODUCED, NOT_REPRODUCED} <= {verdict for verdict, _ in self.judgements.values()}


@dataclass
class Headline:
    key: str
    name: str
    ratios: dict[str, Interval]  # of the runs that measured it


def run_names(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart. A run that is given twice is numbered."""
    paths = [folder.resolve() for folder in folders]
    for length in range(1, max(len(path.parts) for path in paths) + 1):
        names = [str(Path(*path.parts[-length:])) for path in paths]
        if len(set(names)) == len(set(paths)):
            break
    counts = Counter(names)
    return [f"{name} ({index})" if counts[name] > 1 else name for index, name in enumerate(names, 1)]


def claims_across(runs: Mapping[str, Run]) -> list[ClaimAcrossRuns]:
    """The claims that any of the runs measured."""
    found = [
        ClaimAcrossRuns(claim, {name: claim.on(run) for name, run in runs.items()})
        for experiment in next(iter(runs.values())).experiments.values()
        for claim in experiment.claims
    ]
    return [row for row in found if any(verdict != NOT_MEASURED for verdict, _ in row.judgements.values())]


def headlines_across(runs: Mapping[str, Run]) -> list[Headline]:
    found = []
    for experiment in next(iter(runs.values())).experiments.values():
        for key, title in experiment.headlines.items():
            ratios = {
                name: ratio
                for name, run in runs.items()
                for ratio in where_measured(experiment.numbers[key], [run])
                if isinstance(ratio, Interval)
            }
            if ratios:
                found.append(Headline(f"{experiment.name}/{key}", f"{experiment.name}: {title}", ratios))
    return found
