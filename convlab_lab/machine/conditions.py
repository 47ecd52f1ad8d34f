"""What else went on while a job timed."""

import os
import time
from typing import Any

import psutil

from convlab_base import linux


def _counters() -> dict[str, Any]:
    every_core = psutil.cpu_times(percpu=True)
    cores = [every_core[core] for core in linux.affinity() if core < len(every_core)]
    return {
        "wall": time.monotonic(),
        "busy": sum(core.user + core.nice + core.system for core in cores),
        "own": sum(os.times()[:4]),
        "steal": sum(core.steal for core in cores) if linux.IS_LINUX else None,
        "throttled": linux.throttled_periods(),
        "thermal": linux.thermal_events(),
    }


class Conditions:
    """Started before timing; read after the workers have ended, when their CPU time is ours."""

    def __init__(self) -> None:
        self._start = _counters()

    def read(self) -> dict[str, Any]:
        used = {key: None if now is None else now - self._start[key] for key, now in _counters().items()}
        wall, busy, own = (used[key] or 0.0 for key in ("wall", "busy", "own"))
        return {
            "wall_seconds": round(wall, 2),
            "other_load_cores": round(max(0.0, busy - own) / wall, 3),
            "steal_cores": None if used["steal"] is None else round(used["steal"] / wall, 3),
            "throttled_periods": used["throttled"],
            "thermal_events": used["thermal"],
            "governor": linux.governor(),
        }
