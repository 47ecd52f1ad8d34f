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


def test_the_readmes_figures_are_the_reference_runs(reference):
    found = {key: entry["text"] for key, entry in numbers(reference).items()}
    assert found == {key: entry["text"] for key, entry in read_json(REFERENCE / "numbers.json").items()}
    for heading, keys in [("The answers", r"(?!peers/).*"), ("The fix", r"peers/.*/fewest-threads")]:
        figures = set(re.findall(r"\d[\d.,]*(?:×(?!\d)|%)", section("README.md", heading)))
        assert len(figures) >= 10
        assert figures <= {text for key, text in found.items() if re.fullmatch(keys, key)}


@pytest.fixture(scope="module")
def peers_tables(reference):
    parts = reference.experiments["peers"].load_parts()
    return str([item.rows for part in parts for item in part(reference) if isinstance(item, Table)])


@pytest.mark.parametrize("page", ["docs/operators.md", "docs/models.md"])
def test_the_docs_intervals_are_the_reference_runs(page, peers_tables):
    intervals = re.findall(r"[\d.]+× \[[\d., ]+\]", section(page, "Speed"))
    assert intervals
    assert [interval for interval in intervals if interval not in peers_tables] == []
