"""The config section `threads`. config/config.yaml explains each key."""

from typing import Annotated

from pydantic import Field

from convlab_lab.config.schema import Sweep, ThreadCounts, Workloads
from convlab_lab.config.types import Count, OneOrMany, Section


class ThreadsSection(Section):
    sweep: Sweep
    workloads: Workloads = {}  # noqa: RUF012
    counts: ThreadCounts
    oversubscribe: OneOrMany[Annotated[Count, Field(ge=2, le=16)]]
