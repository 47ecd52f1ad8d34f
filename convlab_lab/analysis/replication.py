"""Whether runs agree on the verdicts and the headline ratios. Those carry across machines; times do not."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from convlab_lab.analysis.claims import (
    EQUAL,
    INCONCLUSIVE,
    NOT_MEASURED,
    NOT_REPRODUCED,
    REPRODUCED,
    Claim,
    Judgement,
    equality,
)
from convlab_lab.analysis.run import Run, where_measured
from convlab_lab.stats import TIE, Interval

REPLICATES, CONTRADICTED = "replicates", "does not replicate"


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


def results_across(runs: Mapping[str, Run]) -> list[Headline]:
    """The studies' means and speed-ups, but for those of a baseline over itself."""
    found: dict[str, Headline] = {}
    for name, run in runs.items():
        for experiment in run.experiments.values():
            for key, entry in experiment.results(run).items():
                if "value" in entry and "unit" not in entry and (entry["low"], entry["high"]) != (1, 1):
                    ratio = Interval(entry["value"], entry["low"] or 0, entry["high"] or math.inf)
                    found.setdefault(key, Headline(key, key, {})).ratios[name] = ratio
    return list(found.values())


def _side(ratio: Interval) -> int:
    return 1 if ratio.above_one else -1 if ratio.differs else 0


def agreement(line: Headline, count: int) -> str:
    """Whether all `count` runs find a gain, all a loss, or all neither."""
    ratios = list(line.ratios.values())
    if len(ratios) < count:
        return NOT_MEASURED.word
    apart = max(ratio.low for ratio in ratios) / min(ratio.high for ratio in ratios)
    sides = set(map(_side, ratios))
    if sides in ({1}, {-1}):
        return REPLICATES if apart <= 1 + EQUAL else f"{REPLICATES}, by another amount"
    if len(sides) > 1 and apart > TIE:
        return CONTRADICTED
    return REPLICATES if all(equality(ratio) == REPRODUCED for ratio in ratios) else INCONCLUSIVE.word
