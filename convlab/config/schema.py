"""Every config key and its type. config/config.yaml holds the defaults and explains each."""

from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from convlab.config.types import (
    Count,
    File,
    Flags,
    Folder,
    Name,
    OneOrMany,
    Positive,
    Section,
    ThreadCount,
    Whole,
)
from convlab.config.workload import Workload

FORMS = {"rows": "FORM_ROWS", "pixels": "FORM_PIXELS", "avx": "FORM_AVX"}
INDICES = {"int": "int", "u32": "uint32_t", "i64": "int64_t"}
PRAGMAS = {"pragmas": "PRAGMA_O3", "noO3": "PRAGMA_NO_O3", "plain": "PRAGMA_NONE"}
STUDY_SOURCES = ["-".join(parts) for parts in product(FORMS, INDICES, PRAGMAS)]
Rounds = Annotated[Count, Field(ge=2, le=1000)]
Counts = Annotated[OneOrMany[Count], Field(min_length=1, max_length=100)]
ThreadCounts = Annotated[OneOrMany[ThreadCount], Field(min_length=1, max_length=100)]


def _folder_name(name: str) -> str:
    if "/" in name or name.startswith(".") or len(name.encode()) > 200:
        raise ValueError("names a folder under results/: no slash, no leading dot, at most 200 bytes.")
    return name


def _or_empty(value: Any) -> Any:
    return {} if value is None else value


Workloads = Annotated[dict[Name, Workload | None], BeforeValidator(_or_empty), Field(max_length=1000)]


class Timing(Section):
    rounds: Rounds
    threaded_rounds: Rounds
    samples: Annotated[Count, Field(le=10_000)]
    sample_seconds: Positive
    threads: Count | None = None


class Budget(Section):
    round_seconds: Positive
    case_seconds: Positive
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
    compiler: Name | None = None
    flags: Flags = ("-O3", "-march=native")


class Choice(Section):
    """Part of the matrix. A key left out stands for all of the matrix's own."""

    compiler: OneOrMany[Name] = ()
    set: OneOrMany[Name] = ()
    source: OneOrMany[Name] = ()


class Cell(Section):
    compiler: Name
    set: Name
    source: Name

    @property
    def variant(self) -> str:
        return f"{self.compiler} | {self.set} | {self.source}"


class Route(Section):
    tool: Literal["setuptools", "jit"]
    flags: Flags = ()
    source: Name


class Bisection(Section):
    fast: Cell
    slow: Cell


class FlagsSection(Section):
    workload: Workload
    compilers: dict[Name, Name | None]
    sets: dict[Name, Flags | None]
    sources: OneOrMany[Name]
    include: OneOrMany[Choice] = ()
    exclude: OneOrMany[Choice] = ()
    routes: Annotated[dict[Name, Route | None], BeforeValidator(_or_empty)] = {}  # noqa: RUF012
    baseline: Cell
    bisect: Bisection | None = None


class Sweep(Section):
    """Square kernels of several sizes over one square input."""

    side: Count
    channels: Counts
    kernel_sizes: Counts

    @model_validator(mode="after")
    def _check(self) -> Self:
        if max(self.kernel_sizes) > self.side:
            raise ValueError(
                f"the kernel size {max(self.kernel_sizes)} is larger than its input side {self.side}."
            )
        return self

    def workloads(self) -> dict[tuple[int, int], Workload]:
        return {
            (c, k): Workload(input=(1, c, self.side, self.side), weight=(c, c, k, k))
            for c, k in product(self.channels, self.kernel_sizes)
        }


class AlgorithmsSection(Section):
    sweep: Sweep | None
    map: Sweep | None
    unfold: Workload | None
    workloads: Workloads


class ThreadsSection(Section):
    sweep: Sweep
    workloads: Workloads
    counts: ThreadCounts
    oversubscribe: OneOrMany[Annotated[Count, Field(ge=2, le=16)]]


class OverheadSection(Section):
    sides: Counts
    operations: OneOrMany[Literal["x + 1", "x * y", "x.sum()", "x @ y"]]
    items: Annotated[Count, Field(le=1_000_000)]
    compile: bool


class Table(Section):
    rows: Count
    ids: Count
    widths: Counts


class GatherSection(Table):
    cause_width: Count


class PeersSection(Section):
    threads: ThreadCounts
    shapes: dict[Name, Workloads]
    gather: Table | None


class CalibrateSection(Section):
    comparisons: Annotated[Count, Field(le=10_000)]


class Config(Section):
    run: Annotated[Name, AfterValidator(_folder_name)]
    seed: Whole
    timing: Timing
    budget: Budget
    kernels: Annotated[dict[Name, Kernel | None], BeforeValidator(_or_empty), Field(max_length=100)]
    flags: FlagsSection | None
    algorithms: AlgorithmsSection | None
    threads: ThreadsSection | None
    overhead: OverheadSection | None
    gather: GatherSection | None
    peers: PeersSection | None
    calibrate: CalibrateSection | None
