"""The files around the code agree with each other."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

from convlab import store
from convlab.analysis.summary import verdicts
from convlab.experiments import open_run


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


def test_the_reference_runs_verdicts_follow_from_its_samples():
    reference = ROOT / "results/reference"
    assert store.to_csv(verdicts(open_run(reference))) == (reference / "verdicts.csv").read_text()
