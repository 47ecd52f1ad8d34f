"""Every Linux-only call. Elsewhere, a reading is None or empty, and a setting does nothing."""

import ctypes
import mmap
import os
import signal
import sys
from pathlib import Path

CPUS = Path("/sys/devices/system/cpu")
CGROUPS = Path("/sys/fs/cgroup")
IS_LINUX = sys.platform == "linux"
# malloc's thread cache holds on to the slivers around an aligned block, so a freed tensor is not reused, and
# each call faults in fresh pages, until about eight calls have filled the cache. A worker may make fewer.
NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text().strip()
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


def pin(core: int) -> None:
    if IS_LINUX:
        os.sched_setaffinity(0, {core})


def _cgroup_folders() -> list[Path]:
    """This process's CPU cgroup and its ancestors, under version 2 or 1."""
    folders = []
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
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


def reset_peak_memory() -> bool:
    try:
        return Path("/proc/self/clear_refs").write_text("5") == 1
    except OSError:
        return False


def fix_malloc() -> None:
    """Keep freed memory in the heap, so that no case's time depends on malloc's moving thresholds."""
    if IS_LINUX:
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)


def advise_huge_pages(memory: mmap.mmap) -> None:
    if IS_LINUX and huge_pages():
        memory.madvise(mmap.MADV_HUGEPAGE)


def die_with_parent() -> None:
    if IS_LINUX:
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def adopt_orphans() -> None:
    """Make descendants that lose their parent children of this process, where it can find and end them."""
    if IS_LINUX:
        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, 1)
