"""A run's headline figures, each under a stable key, for a paper to cite."""

from convlab_lab import units
from convlab_lab.analysis.claims import NOT_MEASURED
from convlab_lab.analysis.entries import Entry, entry, not_measured, qualified
from convlab_lab.analysis.experiment import Experiment
from convlab_lab.analysis.run import NotMeasured, Run
from convlab_lab.analysis.summary import verdicts


def _of_experiment(run: Run, experiment: Experiment) -> dict[str, Entry]:
    found = dict(experiment.results(run))
    for key, find in experiment.numbers.items():
        try:
            found[f"{experiment.name}/{key}"] = entry(find(run))
        except NotMeasured as reason:
            found[f"{experiment.name}/{key}"] = not_measured(str(reason))
    remark = "outdated" * run.is_outdated(experiment.name)
    return {key: qualified(value, remark) for key, value in found.items()}


def numbers(run: Run) -> dict[str, Entry]:
    host, judged = run.host, verdicts(run)
    texts = {
        "machine/cpu": host["cpu"],
        "machine/threads": str(run.threads),
        "machine/torch": host["versions"]["torch"],
        "machine/python": host["versions"]["python"],
        "run/date": run.date,
        "run/cases": units.number(
            sum(case.ok for group in run.all_groups.values() for case in group.listed())
        ),
    }
    if len(judged):
        texts["claims/all"] = str(len(judged))
        for word in ("reproduced", "not reproduced", "inconclusive", NOT_MEASURED.word):
            texts[f"claims/{word.replace(' ', '-')}"] = str(sum(judged.verdict == word))
        texts |= {f"verdict/{claim}": word for claim, word in zip(judged.claim, judged.verdict, strict=True)}
    found = {key: entry(text) for key, text in texts.items()}
    for experiment in run.experiments.values():
        if run.has(experiment.name) or (experiment.claims and len(judged)):
            found.update(_of_experiment(run, experiment))
    return found
