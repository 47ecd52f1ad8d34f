"""Every Linux-only call. Elsewhere, a reading is None or empty, and a setting does nothing."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import signal
import sys
from collections.abc import Iterable
from pathlib import Path

CPUS = Path("/sys/devices/system/cpu")
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
IS_LINUX = sys.platform == "linux"
EFFICIENCY_CAPACITY = 0.8  # of the fastest core's. Cores of one kind differ by a few per cent
# malloc's thread cache holds on to the slivers around an aligned block, so a freed tensor is not reused, and
# each call faults in fresh pages, until about eight calls have filled the cache. A worker may make fewer.
NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def _fields(text: str, separator: str) -> dict[str, str]:
    pairs = (line.partition(separator) for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}


def cpu_info() -> dict[str, str]:
    return _fields(_read("/proc/cpuinfo").split("\n\n")[0], ":")


def caches() -> dict[str, str]:
    folders = sorted((CPUS / "cpu0/cache").glob("index*"))
    return {f"L{_read(f / 'level')} {_read(f / 'type').lower()}": _read(f / "size") for f in folders}


def affinity() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if IS_LINUX else list(range(os.cpu_count() or 1))


def _cpu_list(text: str) -> set[int]:
    """From the kernel's notation, as in 0-3,8."""
    ranges = (part.partition("-") for part in text.split(",") if part)
    return {cpu for first, _, last in ranges for cpu in range(int(first), int(last or first) + 1)}


def cores_of(cpus: Iterable[int]) -> tuple[list[list[int]], list[list[int]]]:
    """The performance cores and the efficiency cores, each as its SMT siblings among the CPUs."""
    capacity = {cpu: int(_read(CPUS / f"cpu{cpu}/cpu_capacity") or 0) for cpu in cpus}  # Arm's way to say it
    slow = {cpu for cpu in capacity if capacity[cpu] < EFFICIENCY_CAPACITY * max(capacity.values())}
    slow |= _cpu_list(_read(CPUS.parents[1] / "cpu_atom/cpus"))  # Intel's
    cores: dict[str | int, list[int]] = {}
    for cpu in capacity:
        cores.setdefault(_read(CPUS / f"cpu{cpu}/topology/thread_siblings_list") or cpu, []).append(cpu)
    return [c for c in cores.values() if c[0] not in slow], [c for c in cores.values() if c[0] in slow]


def rotation() -> list[int]:
    """The CPUs that single-threaded cases take in turn: of one kind, and every core before any sibling."""
    performance, efficiency = cores_of(affinity())
    places = sorted((place, cpu) for core in performance or efficiency for place, cpu in enumerate(core))
    return [cpu for _, cpu in places]


def pin(core: int) -> None:
    if IS_LINUX:
        os.sched_setaffinity(0, {core})


def _cgroup_folders(controller: str = "cpu") -> list[Path]:
    """This process's cgroup and its ancestors, under version 2 or 1."""
    folders = []
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            folders += [CGROUPS / controllers / folder for folder in (own, *own.parents)]
    return folders


def cpu_quota() -> float | None:
    """The tightest cgroup limit, in cores."""
    quotas = []
    for folder in _cgroup_folders():
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        quota, _, period = (_read(folder / "cpu.max") or version_1).partition(" ")
        if quota.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def memory_limits() -> list[tuple[int, int]]:
    """Each cgroup limit in bytes, and what is left under it. Cached files count as left, as they give way."""
    limits = []
    for folder in _cgroup_folders("memory"):
        stat = _fields(_read(folder / "memory.stat"), " ")
        cached = sum(
            int(stat.get(f"total_{key}") or stat.get(key) or 0) for key in ("active_file", "inactive_file")
        )
        used = int(_read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes") or 0) - cached
        texts = (_read(folder / f"memory.{name}") for name in ("max", "high", "limit_in_bytes"))
        limits += [(int(text), max(0, int(text) - used)) for text in texts if text.isdigit()]
    return limits


def throttled_periods() -> int | None:
    counts = [_fields(_read(folder / "cpu.stat"), " ").get("nr_throttled") for folder in _cgroup_folders()]
    return sum(int(count) for count in counts if count) if any(counts) else None


def thermal_events() -> int | None:
    counts = [_read(path) for path in CPUS.glob("cpu*/thermal_throttle/core_throttle_count")]
    return sum(map(int, counts)) if counts else None


def governor() -> str | None:
    return _read(CPUS / f"cpu{affinity()[0]}/cpufreq/scaling_governor") or None


def huge_pages() -> str | None:
    return _read("/sys/kernel/mm/transparent_hugepage/enabled").partition("[")[2].partition("]")[0] or None


def memory_status() -> dict[str, int]:
    """This process's VmRSS, VmHWM, RssFile and so on, in bytes."""
    fields = _fields(_read("/proc/self/status"), ":")
    return {key: int(value.split()[0]) * 1024 for key, value in fields.items() if value.endswith("kB")}


def waiting_seconds() -> float:
    """How long this thread has been ready to run without a CPU."""
    fields = _read("/proc/thread-self/schedstat").split()
    return int(fields[1]) / 1e9 if fields else 0.0


def reset_peak_memory() -> bool:
    try:
        return Path("/proc/self/clear_refs").write_text("5") == 1
    except OSError:
        return False


def old_runtime(error: BaseException) -> str | None:
    """The cause and the way out, if code did not load because its compiler is newer than our libstdc++."""
    found = re.search(r"(\S*libstdc\+\+[^:]*): version .((?:GLIBCXX|CXXABI)_[\d.]+). not found", str(error))
    return found and (
        f"this Python has loaded {found[1]}, which is older than the compiler and lacks {found[2]}. Use a "
        "compiler of that age, or update the library (under conda: `conda install -c conda-forge libstdcxx`)."
    )


def fix_malloc() -> None:
    """Keep freed memory in the heap, so that no case's time depends on malloc's moving thresholds."""
    if IS_LINUX:
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)


class _HeapInfo(ctypes.Structure):
    """glibc's struct mallinfo."""

    _fields_ = (("others", ctypes.c_int * 8), ("free_bytes", ctypes.c_int), ("top_bytes", ctypes.c_int))


def start_heap_at(offset: int) -> None:
    """Fills the heap's holes, so that the next large block lies at its end, `offset` bytes into a page."""
    if not IS_LINUX:
        return
    libc, page, header = ctypes.CDLL(None), mmap.PAGESIZE, 16
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
    libc.malloc.argtypes, libc.sbrk.argtypes = [ctypes.c_size_t], [ctypes.c_ssize_t]
    libc.mallinfo.restype = _HeapInfo
    for size in (1 << 16, 1 << 12):
        end = libc.sbrk(0)
        for _ in range(max(0, libc.mallinfo().free_bytes) // size + 2):
            last = libc.malloc(size)
            if libc.sbrk(0) != end:
                break
    libc.malloc(size + (offset - last - 2 * (size + header)) % page)


def advise_huge_pages(memory: mmap.mmap) -> None:
    if IS_LINUX and huge_pages():
        memory.madvise(mmap.MADV_HUGEPAGE)


def die_with_parent() -> None:
    if IS_LINUX:
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def children() -> list[int]:
    states = {int(path.name): _read(path / "stat") for path in Path("/proc").glob("[0-9]*")}
    return [pid for pid, text in states.items() if text.rpartition(")")[2].split()[1:2] == [str(os.getpid())]]


def adopt_orphans() -> None:
    """Make descendants that lose their parent children of this process, where it can find and end them."""
    if IS_LINUX:
        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, 1)
