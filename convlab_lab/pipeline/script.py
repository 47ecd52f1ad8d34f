"""What every rule's script does around its work: its log, its errors, and a note of what it used."""

import logging
import os
import resource
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil

from convlab_base.errors import UserError
from convlab_base.paths import PACKAGES
from convlab_lab.files import remove_leftovers, scratch_folder, to_json, write_text


@dataclass
class Usage:
    """A row of jobs.csv."""

    rule: str
    job: str
    threads: int
    wall_s: float = 0
    cpu_s: float = 0
    peak_bytes: int = 0  # a job that runs many processes at once sets theirs

    def add_own(self) -> None:
        own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        self.wall_s = round(time.time() - psutil.Process().create_time(), 2)
        self.cpu_s = round(own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime, 2)
        self.peak_bytes = own.ru_maxrss * 1024 + max(self.peak_bytes, children.ru_maxrss * 1024)


def _end_with_snakemake() -> None:
    parents = psutil.Process().parents()[:2]  # a shell may stand between

    def watch() -> None:
        while all(parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE for parent in parents):
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _conda_packages_only() -> Iterator[None]:
    """Snakemake lends a script all of its own packages. Only convlab is kept, for child processes too."""
    sys.path[:] = [folder for folder in sys.path if Path(folder).is_relative_to(sys.prefix)]
    with scratch_folder() as folder:
        for package in PACKAGES:
            Path(folder, package.name).symlink_to(package)
        os.environ.update(PYTHONPATH=folder, PYTHONNOUSERSITE="1")
        yield


@contextmanager
def rule_script(snakemake: Any, job: str = "") -> Iterator[Usage]:
    """Output goes to the rule's log. What ends the job goes to the terminal too."""
    _end_with_snakemake()
    remove_leftovers()
    log, terminal = Path(snakemake.log[0]), os.dup(2)
    usage = Usage(snakemake.rule, job, snakemake.threads)
    with log.open("w") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
    logger = logging.getLogger("convlab_lab")
    logger.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.setLevel(logging.INFO)
    try:
        with _conda_packages_only() if snakemake.params.get("in_conda") else nullcontext():
            yield usage
        usage.add_own()
        write_text(log.with_suffix(".usage"), to_json(asdict(usage)))
    except (UserError, OSError) as error:
        logger.error("%s", error)
        sys.exit(f"convlab: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception:
        logger.exception("This is a fault of convlab's own.")
        raise
    finally:
        os.dup2(terminal, 2)
