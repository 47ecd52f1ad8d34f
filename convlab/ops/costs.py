"""Estimates a time as a sum of counts, each at a price in seconds. tools/fit_costs.py writes the prices."""

import functools
import json
import math
from pathlib import Path
from typing import NamedTuple

from convlab.ops.kernels import KINDS_OF_WORK, Setup
from convlab.ops.machine import Machine
from convlab_base import linux

PRICES = Path(__file__).with_name("prices.json")

_CYCLES_PER_THREAD = 10_000  # as `share` in csrc/tuned/kernels.h


class Bill(NamedTuple):
    """Counts by name, and the price list that applies."""

    model: str
    vector_bytes: int
    counts: dict[str, float]

    def seconds(self) -> float:
        return self.at(_prices()[price_list(self.vector_bytes)][self.model])

    def at(self, prices: dict[str, float]) -> float:
        return sum(prices.get(name, 0.0) * count for name, count in self.counts.items())


@functools.cache
def price_list(vector_bytes: int) -> str:
    """Counts are in vectors, so narrower ones than were fitted take the nearest list."""
    if vector_bytes < 64:
        return "avx2"
    # On Intel's, a multiplication costs much less against a shuffle or a miss in L2 than on AMD's.
    return "avx512 intel" if linux.cpu_info().get("vendor_id") == "GenuineIntel" else "avx512"


@functools.cache
def _prices() -> dict[str, dict[str, dict[str, float]]]:
    return json.loads(PRICES.read_text())


def kernel_bill(setup: Setup, machine: Machine, prepared: bool) -> Bill:
    """For the busiest thread."""
    p, work = setup.problem, setup.work
    counts = {kind: getattr(work, kind) for kind in KINDS_OF_WORK}
    if prepared:
        counts["preparation"] = 0
    threads = max(1, min(machine.threads, work.items, int(sum(counts.values()) / _CYCLES_PER_THREAD)))
    share = math.ceil(work.items / threads) / work.items
    counts |= traffic(p.tensor_bytes, machine, threads)
    counts = {name: count * share for name, count in counts.items()}
    return Bill(setup.kernel.name, machine.vector_bytes, counts | {"call": 1, "wake": threads > 1})


def check_bill(weight_bytes: int, machine: Machine) -> Bill:
    """To find out whether prepared weights are current."""
    counts = {"bytes": weight_bytes, **traffic(weight_bytes, machine, machine.threads)}
    shared = {name: count / machine.threads for name, count in counts.items()}
    return Bill("fingerprint", machine.vector_bytes, shared | {"call": 1})


def traffic(size: float, machine: Machine, threads: int) -> dict[str, float]:
    """How many of these bytes come from beyond each cache, which starts to miss before it is full."""
    return {
        "beyond L2": size * _missed(size / (threads * machine.l2_bytes)),
        "beyond L3": size * _missed(2 * size / machine.l3_bytes),
    }


def _missed(fullness: float) -> float:
    return fullness**2 / (1 + fullness**2)
