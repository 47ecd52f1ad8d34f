"""The files around the code agree with each other."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

from convlab_lab import store
from convlab_lab.analysis.numbers import numbers
from convlab_lab.analysis.summary import verdicts
from convlab_lab.experiments import open_run
from convlab_lab.files import read_json
from convlab_lab.report.document import Table

REFERENCE = ROOT / "results/reference"


def section(page, heading):
    return (ROOT / page).read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]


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
    answers = section("README.md", "The answers")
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


def test_the_readmes_speed_ups_are_the_reference_runs(reference):
    found = numbers(reference)
    rows = re.findall(r"^\| (.*) \| (.*×) \|$", section("README.md", "The fix"), re.M)
    families = {
        "images": ("image", "signal"),
        "dense": ("dense", "volume", "sequence"),
        "depthwise": ("depthwise", "transposed"),
        "strided": ("strided", "pointwise"),
        "a": ("training",),
        "seven": ("models",),
    }
    assert {re.match(r"\w+", on)[0]: re.split(", | and ", figures) for on, figures in rows} == {
        word: [found[f"peers/{name}/fewest-threads"]["text"] for name in names]
        for word, names in families.items()
    }


@pytest.fixture(scope="module")
def peers_tables(reference):
    parts = reference.experiments["peers"].load_parts()
    return str([item.rows for part in parts for item in part(reference) if isinstance(item, Table)])


@pytest.mark.parametrize("page", ["docs/operators.md", "docs/models.md"])
def test_the_docs_intervals_are_the_reference_runs(page, peers_tables):
    intervals = re.findall(r"[\d.]+× \[[\d., ]+\]", section(page, "Speed"))
    assert intervals
    assert [interval for interval in intervals if interval not in peers_tables] == []
