"""Which cases exist for a config. Each experiment's module has `jobs(setting)`: job name -> groups."""

from importlib import import_module

from convlab.convolution.cases import Setting
from convlab.measure.model import Group

PUZZLES = ("flags", "threads", "algorithms", "overhead", "gather")
ON_REQUEST = ("peers", "calibrate")


def jobs_of(experiment: str, setting: Setting) -> dict[str, list[Group]]:
    if not getattr(setting.config, experiment, True):  # switched off
        return {}
    jobs = import_module(f"{__name__}.{experiment}.cases").jobs(setting)
    return {name: groups for name, groups in jobs.items() if groups}
