"""Where a model's time goes, which changes help it, and then the winners again on fresh samples."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from convlab_base.errors import UserError
from convlab_lab import units
from convlab_lab.analysis.trust import SPOILERS
from convlab_lab.config.schema import Config
from convlab_lab.diagnose.why.account import Account, Row
from convlab_lab.diagnose.why.advice import Comparison, Trial, choose, finalists
from convlab_lab.diagnose.why.remedies import (
    KINDS,
    Recipe,
    Traits,
    fewer_threads,
    lines_for,
    name_of,
    remedies_for,
)
from convlab_lab.machine.conditions import Conditions
from convlab_lab.machine.host import Host, describe
from convlab_lab.machine.lock import machine_lock
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Case, Group, Need, Sampling, calls_in
from convlab_lab.measure.stopping import LEAST_ROUNDS
from convlab_lab.measure.subject import Call
from convlab_lab.measure.timed import TimedGroup
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.own_builds import COMPILER, PROBES

AS_IS = "as it is"
LEAST_SHARE = 0.02  # of a step, for a convolution to be examined on its own
FIRST_ROUNDS = 4  # at most, for what is not yet to be confirmed
LEAST_SAMPLES = 3  # a round, so that its median ignores one that was disturbed
CONTENTION = ("other_load_cores", "steal_cores", "throttled_periods")  # the readings that make threads wait

subject, probe = calls_in(__package__), calls_in("convlab_lab.measure")


@dataclass
class Diagnosis:
    target: str
    train: bool
    threads: int
    account: Account
    has_dropout: bool = False
    gradient_tolerance: float = 0
    peak: float | None = None  # float32 FLOP/s
    layers: list[tuple[dict[str, Any], Comparison]] = field(default_factory=list)
    alone: Comparison | None = None
    untried: dict[str, str] = field(default_factory=dict)
    fresh: Comparison | None = None
    conditions: dict[str, Any] = field(default_factory=dict)

    @property
    def _spoilers(self) -> list[str]:
        readings = {key: value for key, value in self.conditions.items() if value is not None}
        return [key for key, (spoils, _) in SPOILERS.items() if key in readings and spoils(readings[key])]

    @property
    def warnings(self) -> list[str]:
        return [SPOILERS[key][1].format(self.conditions[key]) for key in self._spoilers]

    @property
    def was_busy(self) -> bool:
        return any(key in CONTENTION for key in self._spoilers)

    @property
    def advice(self) -> tuple[Trial | None, Trial | None]:
        return choose(self.fresh.trials if self.fresh else [], self.was_busy)


def _ranked(seconds: float, trials: list[Trial]) -> Comparison:
    timed = [replace(trial, seconds=seconds / trial.speed) if trial.gain else trial for trial in trials]
    return Comparison(seconds, sorted(timed, key=lambda trial: -trial.speed))


def _trial(result: TimedGroup, name: str, among: int = 1) -> Trial:
    """The interval holds even if this trial is chosen as the best `among` several."""
    if not (case := result.variant(name)).ok:
        return Trial(name, None, None, case.reason)
    return Trial(name, None, result.variant(AS_IS).over(case, among=among))


def layer_changes(facts: dict[str, Any], threads: int, skipped: Collection[str] = ()) -> dict[str, int]:
    """Each with its threads. Our kernels are not built if the remedies that use them are skipped."""
    changes = ["oneDNN off"] * facts["backend"].startswith("oneDNN")
    if len(facts["input"]) == len(facts["weight"]) > 3:
        changes.append("contiguous" if facts["layout"] == "channels-last" else "channels-last")
    changes += ["flush subnormals"] * bool(facts["subnormal_weights"] or facts["subnormal_inputs"])
    changes += ["float32"] * (facts["dtype"] != "float32")
    changes += ["convlab"] * (
        facts["dtype"] in ("float32", "float64") and not {"optimize", "enable"} <= {*skipped}
    )
    return dict.fromkeys(changes, threads) | {f"threads={count}": count for count in fewer_threads(threads)}


def costliest(convolutions: list[dict[str, Any]], account: Account, top: int) -> list[dict[str, Any]]:
    """Layers that differ only in their values count together, and the slowest of them stands for all.

    The layers and the step were timed at different moments, which on a busy machine can differ a hundredfold.
    So the layers' times only divide up the share that the profile gives to convolutions.
    """
    share = sum(row.forward for row in account.rows if row.convolves) / account.seconds
    total = sum(facts["seconds"] for facts in convolutions)
    kinds: dict[str, list[dict[str, Any]]] = {}
    for facts in sorted(convolutions, key=lambda facts: -facts["seconds"]):
        likeness = [facts[key] for key in ("operator", "input", "weight", "window", "dtype", "layout")]
        kinds.setdefault(repr([*likeness, *layer_changes(facts, 1)]), []).append(facts)
    costs = [(sum(facts["seconds"] for facts in alike), alike) for alike in kinds.values()]
    return [
        first | {"like_it": len(others)}
        for cost, (first, *others) in sorted(costs, key=lambda pair: -pair[0])[:top]
        if share * cost / total >= LEAST_SHARE
    ]


class _Investigation:
    def __init__(
        self, harness: Harness, target: str, train: bool, threads: int, environment: Environment
    ) -> None:
        self._environment = environment
        self._harness, self._target, self._train, self._threads = harness, target, train, threads
        self._model = subject("model:load", target=target, train=train)

    def _measure(self, data: Call, cases: Sequence[Case], rounds: int, seconds: float = 0) -> TimedGroup:
        stopping = self._harness.stopping.fixed(rounds)
        stopping = replace(stopping, case_seconds=seconds or stopping.case_seconds)
        needed = tuple(replace(case, environment=self._environment, need=Need.REPORT) for case in cases)
        return self._harness.measure(Group("why", "why", AS_IS, data, needed, twin=False), stopping=stopping)[
            0
        ]

    def _require(self, result: TimedGroup, what: str) -> None:
        if not (case := result.variant(AS_IS)).ok:
            cause = "two calls of the unchanged model disagree: " * (case.status == "wrong")
            place = "" if case.reason.startswith(what.rpartition("/")[2]) else f"{what}: "
            raise UserError(f"{place}{cause}{case.reason}.")

    def survey(self) -> dict[str, Any]:
        result = self._measure(self._model, [Case(AS_IS, subject("survey:survey"), self._threads)], rounds=1)
        self._require(result, self._target)
        return result.variant(AS_IS).parameters

    def remedies(self, recipes: list[Recipe], traits: Traits, confirming: bool) -> Comparison:
        timing, budget = self._harness.timing, self._harness.budget
        cases = [Case(AS_IS, subject("model:whole"), self._threads)]
        for recipe in recipes:
            setup = subject(
                "model:whole",
                lines=lines_for(recipe, traits),
                changes_results=any(remedy.changes_results for remedy in recipe),
                builds=any(remedy.builds for remedy in recipe),
            )
            threads = next((remedy.threads for remedy in recipe if remedy.threads), self._threads)
            cases.append(Case(name_of(recipe), setup, threads))
        # Every round loads the compiled model anew, so it gets fewer rounds, and more samples in each.
        compiles = any(remedy.id == "compile" for recipe in recipes for remedy in recipe)
        if confirming:
            rounds = timing.rounds if compiles else timing.threaded_rounds
        else:
            rounds = min(timing.rounds, LEAST_ROUNDS if compiles else FIRST_ROUNDS)
        samples = timing.samples if compiles else min(timing.samples, LEAST_SAMPLES)
        cases = [replace(case, sampling=Sampling(samples)) for case in cases]
        seconds = budget.verdict_seconds if confirming else budget.case_seconds
        result = self._measure(self._model, cases, rounds, seconds)
        self._require(result, self._target)

        trials = []
        for recipe, case in zip(recipes, cases[1:], strict=True):
            trial = _trial(result, case.id, among=len(recipes) if confirming else 1)
            trial.recipe, trial.lines = recipe, case.setup.arguments["lines"]
            if trial.gain:
                output, gradient = result.variant(case.id).parameters["difference"]
                trial.output_difference, trial.gradient_difference = output, gradient if self._train else None
            trials.append(trial)
        return _ranked(result.variant(AS_IS).seconds, trials)

    def layer(self, facts: dict[str, Any], skipped: Collection[str]) -> Comparison:
        changes = layer_changes(facts, self._threads, skipped)
        cases = [
            Case(change, subject("layers:one_layer", change=change), threads)
            for change, threads in ({AS_IS: self._threads} | changes).items()
        ]
        data = subject("layers:load_layer", target=self._target, train=self._train, index=facts["index"])
        result = self._measure(data, cases, min(self._harness.timing.rounds, FIRST_ROUNDS))
        if not (case := result.variant(AS_IS)).ok:
            return Comparison(facts["seconds"], [Trial(AS_IS, None, None, case.reason)])
        return _ranked(result.variant(AS_IS).seconds, [_trial(result, change) for change in changes])

    def peak(self, host: Host) -> float | None:
        built = Builder(host, self._harness.budget.compile_seconds)([PROBES])[PROBES]
        case = Case(AS_IS, probe("probes:fma"), self._threads).built(*built)
        rounds = min(self._harness.timing.rounds, FIRST_ROUNDS)
        result = self._measure(probe("probes:make", copied_bytes=0), [case], rounds)
        timed = result.variant(AS_IS)
        return timed.flops / timed.seconds if timed.ok else None


def _try_remedies(
    investigation: _Investigation,
    diagnosis: Diagnosis,
    recipes: list[Recipe],
    traits: Traits,
    say: Callable[[str], object],
) -> None:
    compiled = [recipe for recipe in recipes if recipe[0].id == "compile"]
    parts = []
    if quick := [recipe for recipe in recipes if recipe not in compiled]:
        building = " convlab's kernels are built on their first use." * any(
            recipe[0].builds for recipe in quick
        )
        say(f"Trying {units.listing(map(name_of, quick))} on the whole model.{building}")
        parts.append(investigation.remedies(quick, traits, confirming=False))
    if compiled:
        say("Trying compile, which can take minutes. `--skip compile` leaves it out.")
        parts.append(investigation.remedies(compiled, traits, confirming=False))
    if not parts:
        return
    diagnosis.alone = _ranked(parts[0].seconds, [trial for part in parts for trial in part.trials])
    if chosen := finalists(diagnosis.alone.trials):
        say(f"Confirming on fresh samples: {'; '.join(map(name_of, chosen))}.")
        diagnosis.fresh = investigation.remedies(chosen, traits, confirming=True)


def why(
    target: str,
    top: int,
    config: Config,
    say: Callable[[str], object],
    train: bool = False,
    skipped: Collection[str] = (),
) -> Diagnosis:
    if not all(target.rpartition(":")):
        raise UserError(f'"{target}": name a function as MODULE:FUNCTION or FILE.py:FUNCTION.')
    if unknown := [id for id in skipped if id not in KINDS]:
        raise UserError(f'--skip "{unknown[0]}": the remedies are {units.listing(KINDS)}.')
    host = describe([COMPILER])
    threads = min(config.timing.threads or host.usable_cores, host.usable_cores)
    preloading = Call("importlib:import_module", {"name": f"{__package__}.preloading"})
    environment = Environment(preloads=(preloading,) if not train and "compile" not in skipped else ())
    with machine_lock(timing=True):
        conditions = Conditions()
        with Harness(config.timing, config.budget, config.seed, threads) as harness:
            investigation = _Investigation(harness, target, train, threads, environment)
            say("Profiling the model.")
            found = investigation.survey()
            account = Account(**found["account"] | {"rows": [Row(**row) for row in found["account"]["rows"]]})
            diagnosis = Diagnosis(
                target, train, threads, account, found["has_dropout"], found["gradient_tolerance"]
            )

            traits = Traits(**found["traits"])
            remedies, diagnosis.untried = remedies_for(traits, threads, train, host.features, skipped)
            _try_remedies(investigation, diagnosis, [(remedy,) for remedy in remedies], traits, say)

            for facts in costliest(found["convolutions"], account, top):
                say(f"Trying changes on {facts['name']} alone.")
                diagnosis.layers.append((facts, investigation.layer(facts, skipped)))
            if diagnosis.layers:
                diagnosis.peak = investigation.peak(host)
        diagnosis.conditions = conditions.read()
    return diagnosis
