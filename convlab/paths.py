"""Where the workflow's own files are, in a checkout and in an installed package."""

import os
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent
# The wheel carries the workflow inside the package; a checkout has it alongside.
WORKFLOW = PACKAGE / "workflow" if (PACKAGE / "workflow").is_dir() else PACKAGE.parent
CSRC = WORKFLOW / "csrc"


def cache_dir() -> Path:
    """The folder for compiled code that outlives a run."""
    return Path(os.environ.get("CONVLAB_CACHE") or platformdirs.user_cache_dir("convlab")).absolute()
