"""What every rule's script does around its work: its log, its errors and its end."""

import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from convlab_base.errors import UserError
from convlab_base.paths import PACKAGES
from convlab_lab.files import remove_leftovers, scratch_folder
from convlab_lab.report.collecting import ALLOCATIONS


def _end_with_snakemake() -> None:
    parents = psutil.Process().parents()[:2]  # a shell may stand between

    def watch() -> None:
        while all(parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE for parent in parents):
            time.sleep(0.5)
        psutil.Process().kill()

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def packages_of(in_conda: bool) -> Iterator[None]:
    """Snakemake lends a script all of its own packages. Under conda only convlab is kept of them."""
    if not in_conda:
        yield
        return
    with scratch_folder() as folder:
        for package in PACKAGES:
            Path(folder, package.name).symlink_to(package)
        sys.path[:] = [entry for entry in sys.path if Path(entry).is_relative_to(sys.prefix)]
        os.environ.update(PYTHONPATH=folder, PYTHONNOUSERSITE="1")
        yield


@contextmanager
def rule_script(snakemake: Any) -> Iterator[None]:
    """Output goes to the rule's log. Warnings, and what ends the job, go to the terminal too."""
    gc.set_threshold(ALLOCATIONS)
    _end_with_snakemake()
    remove_leftovers()
    terminal = os.dup(2)
    with Path(snakemake.log[0]).open("w") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)
    logged, shown = logging.StreamHandler(), logging.StreamHandler(os.fdopen(os.dup(terminal), "w"))
    logged.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    shown.setLevel(logging.WARNING)
    logger = logging.getLogger("convlab_lab")
    logger.addHandler(logged)
    logger.addHandler(shown)
    logger.setLevel(logging.INFO)
    try:
        yield
    except (UserError, OSError) as error:
        logger.error("convlab: %s", error)
        sys.exit(1)
    except KeyboardInterrupt:
        # Snakemake is stopping too, and would show a failed job as a traceback. The output is not written.
        logger.warning("Stopped. Finished jobs are kept, and the same command carries on.")
    except Exception:
        logger.exception("This is a fault of convlab's own.")
        sys.exit(1)
    gc.freeze()  # spares Python a search of every module for garbage as it exits
