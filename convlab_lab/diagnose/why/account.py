"""All of a step's time, by module and operator."""

from dataclasses import dataclass, field, replace

NO_OPERATOR = "(no operator)"
UNATTRIBUTED = "not attributed"
TOP_LEVEL = "(top level)"


@dataclass
class Row:
    module: str  # empty for the model's own code
    operator: str  # empty for time outside all of torch's operators
    events: int = 0  # that the profiler recorded
    shapes: list[list[int]] = field(default_factory=list)  # of the first call's first two tensors
    forward: float = 0
    backward: float = 0

    @property
    def seconds(self) -> float:
        return self.forward + self.backward

    @property
    def name(self) -> str:
        return f"{self.module or TOP_LEVEL}: {self.operator or NO_OPERATOR}"

    @property
    def convolves(self) -> bool:
        return self.operator.lstrip("_").startswith("conv")


@dataclass
class Account:
    seconds: float  # of a step without the profiler. The rows add up to it
    profiled_seconds: float
    rows: list[Row]  # the slowest first

    @property
    def overhead(self) -> float:
        return self.profiled_seconds / self.seconds - 1

    @property
    def unattributed(self) -> float:
        return sum(row.seconds for row in self.rows if not row.operator)

    def by_operator(self, most: int) -> list[tuple[str, Row]]:
        """Named rows that add up to the step: the slowest operators, the rest, and what is in none."""
        operators = {row.operator for row in self.rows} - {""}
        sums = [(name, _total([row for row in self.rows if row.operator == name])) for name in operators]
        sums.sort(key=lambda named: (-named[1].seconds, named[0]))
        return [*_cut(sums, most), (UNATTRIBUTED, Row("", "", forward=self.unattributed))]

    def by_module(self, most: int) -> list[tuple[str, Row]]:
        return _cut([(row.name, row) for row in self.rows if row.seconds], most)


def _total(rows: list[Row]) -> Row:
    return Row("", "", forward=sum(row.forward for row in rows), backward=sum(row.backward for row in rows))


def _cut(named: list[tuple[str, Row]], most: int) -> list[tuple[str, Row]]:
    if len(named) <= most + 1:
        return named
    return [*named[:most], (f"{len(named) - most:,} others", _total([row for _, row in named[most:]]))]


def without_overhead(rows: list[Row], seconds: float, profiled_seconds: float, between: float) -> Account:
    """Fits profiled rows to the plain step's `seconds`.

    `between` is the time in no operator when modules are not marked. Marking them costs about the same for
    each event, so that comes off first. Any difference that is left is shared among the rows in proportion.
    """
    gaps = [row for row in rows if not row.operator]
    an_event = max(0, _total(gaps).seconds - between) / max(1, sum(row.events for row in gaps))
    rows = [r if r.operator else replace(r, forward=max(0, r.forward - an_event * r.events)) for r in rows]
    scale = seconds / (sum(row.seconds for row in rows) or 1)
    rows = [replace(row, forward=row.forward * scale, backward=row.backward * scale) for row in rows]
    return Account(seconds, profiled_seconds, sorted(rows, key=lambda row: -row.seconds))
