"""How convlab tells Snakemake that a job must run.

Only convlab can say whether a result is current. So each such rule has one small input, its request. That
file is newer than the rule's output exactly when there is a reason to run, and it holds the reason.
"""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from snakemake.io import ancient

from convlab_lab.files import fingerprint, write_text
from convlab_lab.pipeline.invocation import PLANNED

FOLDER = Path(".snakemake/convlab")


class Requests:
    def __init__(self) -> None:
        self._reasons: dict[Path, str | None] = {}
        self._is_planning = PLANNED not in os.environ  # a cluster's job takes them as they are

    def __call__(self, output: Path, reason: str | None) -> Any:
        # In a folder of its own, since Snakemake lists each folder only once while it plans.
        path = FOLDER / fingerprint(str(output)) / "request"
        if self._is_planning and self._reasons.get(path, "") != reason:
            # With the time in it, since Snakemake passes over a newer input that has the same checksum.
            write_text(path, f"{reason}\n{datetime.now(UTC)}\n" if reason else "")
            self._reasons[path] = reason
        return path if reason else ancient(path)
