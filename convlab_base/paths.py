"""Where the workflow's own files are, in a checkout and in an installed package."""

import os
from pathlib import Path

import platformdirs

ROOT = Path(__file__).resolve().parents[1]
OPERATORS, LAB = ROOT / "convlab", ROOT / "convlab_lab"
PACKAGES = OPERATORS, LAB, ROOT / "convlab_base"
# The wheel carries the workflow inside a package; a checkout has it alongside.
WORKFLOW = OPERATORS / "workflow" if (OPERATORS / "workflow").is_dir() else ROOT
CSRC = WORKFLOW / "csrc"


def cache_dir() -> Path:
    """The folder for compiled code that outlives a run."""
    return Path(os.environ.get("CONVLAB_CACHE") or platformdirs.user_cache_dir("convlab")).absolute()
