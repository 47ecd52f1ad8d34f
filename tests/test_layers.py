"""Imports point one way, the general layers name no experiment, and only measuring needs torch."""

import ast
import graphlib
import re
import subprocess
import sys

from support import FIXTURE, ROOT

from convlab_lab.experiments import NAMES, registry

# A module may import from its own layer and from those after it.
LAYERS = [
    "cli", "pack", "pipeline", "experiments", "diagnose", "report", "analysis", "convolution", "revision",
    "portable", "measure",
    "toolchain", "config", "currency", "machine", "store", "stats",
    "declared", "reads", "files", "looks", "workflow", "units",
]  # fmt: skip
PACKAGE = ROOT / "convlab_lab"


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("convlab_lab"):
            yield from (f"{node.module}.{alias.name}".split(".")[1:] for alias in node.names)


def test_imports_point_down():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if own != "__init__":
            upward += [
                (path.name, name) for name, *_ in imports_of(path) if LAYERS.index(name) < LAYERS.index(own)
            ]
    assert upward == []


def test_there_is_no_import_circle():
    """Imports inside a function, or only for type checking, count too."""
    paths = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}
    graph = {}
    for module, path in paths.items():
        meant = (
            [(*name, "__init__"), (*name,), (*name[:-1],), (*name[:-1], "__init__")]
            for name in imports_of(path)
        )
        graph[module] = {next(filter(paths.__contains__, options)) for options in meant} - {module}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(paths)


def test_the_general_layers_name_no_experiment():
    general = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0] != "experiments"]
    general += [ROOT / "Snakefile", *ROOT.glob("rules/*"), *ROOT.glob("scripts/*.py")]
    general += PACKAGE.glob("report/templates/*")
    # A build has "flags", a case has "threads" and an operator is "gather" and csrc/ has a
    # "study", so these count only as modules.
    words = "|".join(set(NAMES) - {"flags", "threads", "gather", "study"} | {"studies"})
    own_names = [claim.name for e in registry().values() for claim in e.claims]
    own_names += [figure for e in registry().values() for figure in e.figures if "-" in figure]
    pattern = rf"""experiments(\.| import )({"|".join(NAMES)})\b|["']({words})["']|{"|".join(own_names)}"""
    assert [
        (path.name, found[0]) for path in general if (found := re.search(pattern, path.read_text()))
    ] == []


def test_a_puzzle_imports_no_other_puzzle():
    for name in set(NAMES) & set(registry()):
        used = {
            parts[1]
            for path in (PACKAGE / "experiments" / name).glob("*.py")
            for parts in imports_of(path)
            if parts[0] == "experiments"
        }
        assert not registry()[name].claims or used <= {name, *registry()[name].needs}


def test_planning_and_reporting_never_import_torch(tmp_path):
    script = f"""
import sys
from pathlib import Path
from convlab_lab import cli
from convlab_lab.experiments import load_config, open_run, registry
from convlab_lab.machine.host import describe
from convlab_lab.pipeline import plan, session
assert plan.Plan(load_config(), registry(), describe(), 2).jobs(registry())
assert not {{"matplotlib", "pandas"}} & set(sys.modules)
from convlab_lab.report import compose, plots
run = open_run(Path({str(FIXTURE)!r}))
compose.compose(run, {{name: plots.plot(run, e, Path(), only=[]) for name, e in run.experiments.items()}})
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_one_module_reads_snakemakes_workflow_object_and_nothing_reaches_inside_it():
    paths = [*PACKAGE.rglob("*.py"), ROOT / "Snakefile", *ROOT.glob("rules/*"), *ROOT.glob("scripts/*.py")]
    used = {
        path.name: set(re.findall(r"\bworkflow\.([a-z_]+)\b(?!\.html)", path.read_text())) for path in paths
    }
    assert {name: found for name, found in used.items() if found} == {
        "Snakefile": {"snakefile"},
        "invocation.py": {
            "config_settings",
            "cores",
            "deployment_settings",
            "main_snakefile",
            "nodes",
            "non_local_exec",
        },
    }
