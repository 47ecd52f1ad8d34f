"""The files around the code agree with each other."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

from convlab import store
from convlab.analysis.numbers import numbers
from convlab.analysis.summary import verdicts
from convlab.experiments import open_run
from convlab.files import read_json
from convlab.stats import geometric_mean

REFERENCE = ROOT / "results/reference"
ONE_SHOT, PREPARED = "one-shot", "prepared"  # the `weights` parameter of a stored case


@pytest.fixture(scope="module")
def reference():
    return open_run(REFERENCE)


def test_the_pinned_versions_lie_in_the_packages_ranges():
    text = "".join(path.read_text() for path in ROOT.glob("requirements*.txt"))
    pins = re.findall(r"^(\S+)==(\S+)$", text, re.M)
    pinned = {canonicalize_name(name): version for name, version in pins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for lines in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in map(Requirement, lines):
            assert pinned[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_the_docs_link_to_files_that_exist():
    links = [
        page.parent / target
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for target in re.findall(r'(?:\]\(|src=")([^)#"]+)', page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_the_reference_runs_verdicts_follow_from_its_samples(reference):
    assert store.to_csv(verdicts(reference)) == (REFERENCE / "verdicts.csv").read_text()


def test_the_reference_runs_report_is_short_and_links_to_files_that_exist():
    text = (REFERENCE / "report.md").read_text()
    assert len(text.splitlines()) < 300
    links = re.findall(r"\]\(((?:figures|tables)/[^)]+)\)", text)
    assert len(links) > 40
    assert [link for link in links if not (REFERENCE / link).exists()] == []


def test_the_readmes_answers_are_the_reference_runs(reference):
    found = {key: entry["text"] for key, entry in numbers(reference).items()}
    assert found == {key: entry["text"] for key, entry in read_json(REFERENCE / "numbers.json").items()}
    answers = (ROOT / "README.md").read_text().partition("## The answers")[2].partition("\n## ")[0]
    for phrase in (
        "is {flags/gap} slower",
        "`{flags/cause/flag}` alone costs {flags/cause/slowdown}",
        "`{flags/fix/flag}` gains {flags/fix/speedup}",
        "takes {algorithms/gap} as long",
        "is {algorithms/fix/speedup} faster than torch",
        "{threads/speedup} on {threads/most} cores",
        "loses at {threads/fft/loses}, and wins at {threads/fft/wins}",
        "by {overhead/gap}",
        "{overhead/cause/share} of torch's time",
        "Batching gains {overhead/fix/speedup}",
        "takes {gather/gap} as long",
        "`gather_rows` is {gather/fix/speedup} faster",
    ):
        assert phrase.format_map(found) in answers
        answers = answers.replace(phrase.format_map(found), "")
    assert re.findall(r"\d(?:×(?!\d)|%)", answers) == []  # no figure is left unchecked


def test_the_readmes_operator_figures_are_the_reference_runs(reference):
    def leads(family, weights):
        for group in reference.find("peers", family=family):
            sides = [(c.parameters["side"], c.parameters["weights"], c.seconds) for c in group.ranked(1)]
            ours = min(time for side, used, time in sides if (side, used) == ("ours", weights))
            yield (
                min(time for side, used, time in sides if side == "peer" and used in (weights, ONE_SHOT))
                / ours
            )

    def mean(family, weights=ONE_SHOT):
        return f"{geometric_mean(list(leads(family, weights))):.1f}×"

    text = " ".join((ROOT / "README.md").read_text().split())
    for phrase in (
        f"{mean('image')} on images",
        f"{mean('depthwise')} on depthwise layers",
        f"{mean('signal')} on long 1-D filters",
        f"{mean('dense', PREPARED)} with weights prepared by `convlab.optimize`",
        f"lose up to {1 - min(leads('other', ONE_SHOT)):.0%} to the fastest",
    ):
        assert phrase in text
