"""Which remedies go on to be confirmed, and which of them becomes advice. Nothing here measures."""

from dataclasses import dataclass, field

from convlab_lab.diagnose.why.remedies import Recipe, name_of
from convlab_lab.stats import TIE, Interval

PROMISING = 1.05  # a first estimate that earns a second look, however wide its interval


@dataclass
class Trial:
    """One change, against the unchanged model or layer."""

    name: str
    seconds: float | None  # the unchanged time over the gain, so that the two agree
    gain: Interval | None
    reason: str = ""  # why there is no time
    recipe: Recipe = ()
    lines: list[str] = field(default_factory=list)
    output_difference: float | None = None
    gradient_difference: float | None = None

    @property
    def speed(self) -> float:
        return self.gain.value if self.gain else 0

    @property
    def changes_results(self) -> bool:
        return any(remedy.changes_results for remedy in self.recipe)

    @property
    def uses_fewer_threads(self) -> bool:
        return any(remedy.threads for remedy in self.recipe)

    def beats(self, factor: float) -> bool:
        return bool(self.gain and self.gain.low > factor)

    @property
    def verdict(self) -> str:
        if not self.gain:
            return "not measured"
        if self.beats(TIE):
            return "faster"
        if self.gain.high < 1 and self.gain.differs:
            return "slower"
        return "no gain" if self.gain.high <= PROMISING else "unclear"


@dataclass
class Comparison:
    seconds: float  # unchanged
    trials: list[Trial]  # the fastest first


def _together(trials: list[Trial]) -> Recipe:
    """The fastest remedy of each kind."""
    best = {trial.recipe[0].kind: trial.recipe[0] for trial in sorted(trials, key=lambda trial: trial.speed)}
    return tuple(sorted(best.values(), key=lambda remedy: remedy.name))


def _from(winners: list[Trial]) -> list[Recipe]:
    eager = [trial for trial in winners if trial.recipe[0].id != "compile"]
    exact = [trial for trial in eager if not trial.changes_results]
    changing = [trial for trial in eager if trial.changes_results]
    changing[1:] = [trial for trial in changing[1:] if trial.beats(TIE)]  # no change of results on a hunch
    # Compiling chooses its own layouts and kernels.
    compiled = [trial for trial in winners if trial not in eager]
    compiled += [trial for trial in exact if compiled and trial.uses_fewer_threads]
    # `enable` and `optimize` are often too close for a first look to tell apart.
    others = [trial for trial in exact if trial.recipe[0].kind != "kernels"]
    rivals = [[trial, *others] for trial in exact if trial not in others]
    # Remedies can get in each other's way, so the best one also goes on alone.
    groups = [exact[:1], exact, *rivals, compiled, changing[:1], exact + changing]
    return list(map(_together, groups))


def finalists(alone: list[Trial]) -> list[Recipe]:
    """Those with fewer threads are also tried without, as the machine may turn out to have been busy."""
    winners = sorted((t for t in alone if t.beats(TIE) or t.speed >= PROMISING), key=lambda t: -t.speed)
    recipes = _from(winners) + _from([trial for trial in winners if not trial.uses_fewer_threads])
    if all(trial.changes_results for trial in winners):  # look harder before saying that nothing helps
        recipes += [t.recipe for t in alone if t.verdict == "unclear" and not t.changes_results]
    return sorted(set(filter(None, recipes)), key=name_of)


def _best(trials: list[Trial]) -> Trial | None:
    """Of those that tie with the fastest, the one that asks for least."""
    tied = [trial for trial in trials if trial.speed * TIE >= max(other.speed for other in trials)]
    return min(tied, key=lambda trial: (len(trial.recipe), -trial.speed), default=None)


def is_confirmed(trial: Trial, was_busy: bool) -> bool:
    """Other work on the cores stalls a pool of threads, so fewer threads then win for the wrong reason."""
    return trial.beats(TIE) and not (was_busy and trial.uses_fewer_threads)


def choose(fresh: list[Trial], was_busy: bool) -> tuple[Trial | None, Trial | None]:
    """The advice, which keeps the results, and one that changes them if that is clearly faster still."""
    confirmed = [trial for trial in fresh if is_confirmed(trial, was_busy)]
    advice = _best([trial for trial in confirmed if not trial.changes_results])
    to_beat = advice.speed if advice else 1
    return advice, _best([trial for trial in confirmed if trial.changes_results and trial.beats(to_beat)])
