"""Imports point one way, and only measuring needs torch."""

import ast
import subprocess
import sys

from support import FIXTURE, ROOT

# A module may import from its own layer and from those after it.
LAYERS = [
    "cli", "pipeline", "report", "diagnose", "analysis", "experiments", "measure", "ops", "toolchain",
    "config", "machine", "store", "stats", "files", "units", "paths", "errors",
]  # fmt: skip


def test_imports_point_down():
    upward = []
    for path in (ROOT / "convlab").rglob("*.py"):
        own = path.relative_to(ROOT / "convlab").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if own != "__init__" and isinstance(node, ast.ImportFrom) and node.module.startswith("convlab"):
                names = [f"{node.module}.{alias.name}".split(".")[1] for alias in node.names]
                upward += [(path.name, name) for name in names if LAYERS.index(name) < LAYERS.index(own)]
    assert upward == []


def test_planning_and_reporting_never_import_torch():
    script = f"""
import sys
from pathlib import Path
from convlab import cli, store
from convlab.analysis.run import Run
from convlab.config.loading import load_config
from convlab.machine.host import describe
from convlab.pipeline import jobs, plan, session
from convlab.report import compose, write
assert plan.Plan(load_config(), describe(), 2).jobs
run = Run(store.load(Path({str(FIXTURE)!r})))
compose.compose(run, compose.verdicts(run), lambda picture: None)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
