"""The config keys that every experiment shares. config/config.yaml holds the defaults and explains each."""

from itertools import product
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from convlab_lab.config.types import (
    Count,
    File,
    Flags,
    Folder,
    Name,
    OneOrMany,
    Positive,
    Program,
    Section,
    ThreadCount,
    Whole,
)
from convlab_lab.config.workload import PlanarWorkload, Workload

Rounds = Annotated[Count, Field(ge=2, le=1000)]
Counts = Annotated[OneOrMany[Count], Field(min_length=1, max_length=100)]
ThreadCounts = Annotated[OneOrMany[ThreadCount], Field(min_length=1, max_length=100)]


def _folder_name(name: str) -> str:
    if "/" in name or name.startswith(".") or len(name.encode()) > 200:
        raise ValueError(
            "names a folder under results/, so it must have no slash, no leading dot and at most 200 bytes."
        )
    return name


def or_empty(value: Any) -> Any:
    return {} if value is None else value


Workloads = Annotated[dict[Name, PlanarWorkload | None], BeforeValidator(or_empty), Field(max_length=1000)]


class Timing(Section):
    rounds: Rounds
    threaded_rounds: Rounds
    verdict_rounds: Rounds
    precision: Positive | None
    samples: Annotated[Count, Field(le=10_000)]
    sample_seconds: Positive
    threads: Count | None = None


class Budget(Section):
    round_seconds: Positive
    case_seconds: Positive
    verdict_seconds: Positive
    gate_seconds: Positive
    refining: Annotated[float, Field(ge=0)] | None
    call_seconds: Positive
    compile_seconds: Positive
    memory_gb: Positive

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_gb * 1e9)


class Kernel(Section):
    sources: Annotated[OneOrMany[File], Field(min_length=1)]
    include: OneOrMany[Folder] = ()
    driver: File | None = None
    compiler: Program | None = None
    flags: Flags = ("-O3", "-march=native")


class Sweep(Section):
    """Square kernels of several sizes over one square input."""

    side: Count
    channels: Counts
    kernel_sizes: Counts

    @model_validator(mode="after")
    def _check(self) -> Self:
        if max(self.kernel_sizes) > self.side:
            raise ValueError(
                f"the kernel size {max(self.kernel_sizes)} is larger than its input, whose `side` is "
                f"{self.side}."
            )
        return self

    def workloads(self) -> dict[tuple[int, int], Workload]:
        return {
            (c, k): Workload(input=(1, c, self.side, self.side), weight=(c, c, k, k))
            for c, k in product(self.channels, self.kernel_sizes)
        }


class Config(Section):
    """Loading adds a key for each experiment's own section."""

    run: Annotated[Name, AfterValidator(_folder_name)]
    seed: Whole
    timing: Timing
    budget: Budget
    kernels: Annotated[dict[Name, Kernel | None], BeforeValidator(or_empty), Field(max_length=100)] = {}  # noqa: RUF012
