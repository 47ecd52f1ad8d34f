"""One invocation of Snakemake, as the Snakefile sees it."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from convlab import store
from convlab.config.loading import load_config
from convlab.errors import UserError
from convlab.experiments import PUZZLES
from convlab.files import fingerprint, read_json
from convlab.machine.host import Host, describe
from convlab.pipeline.plan import Plan, code_fingerprint, compilers_of, run_folder

LEAST_FREE_BYTES = 1_000_000  # with less, Snakemake fails on its own log before any job can say why


def _without_null_words(value: Any) -> Any:
    """Snakemake hands --config values over as strings, null included."""
    if isinstance(value, dict):
        return {str(key): _without_null_words(item) for key, item in value.items()}
    return None if value == "null" else value


def check_run_folder(run: Path) -> None:
    if (run / "run.json").exists():
        store.read_header(run)
    nearest = next(folder for folder in (run, *run.parents) if folder.exists()).absolute()
    if not os.access(nearest, os.W_OK):
        raise UserError(f"{nearest}: is read-only. Make it writable, or use --directory to work elsewhere.")
    if shutil.disk_usage(nearest).free < LEAST_FREE_BYTES:
        raise UserError(f"{nearest}: the disk is full. Free some space, then run the same command.")


class Session:
    def __init__(self, workflow: Any, checkpoints: Any) -> None:
        self._workflow, self._checkpoints = workflow, checkpoints
        self._plan: Plan | None = None
        settings = workflow.config_settings
        overrides = _without_null_words(dict(settings.config))
        for argument in settings.config_args or ():
            if argument.startswith("run="):  # as typed: Snakemake would turn 007 into 7
                overrides["run"] = argument.removeprefix("run=")
        try:
            self.config = load_config(settings.configfiles, overrides)
            self.run = run_folder(self.config)
            check_run_folder(self.run)
        except UserError as error:
            print(error, file=sys.stderr, flush=True)
            os._exit(1)  # Snakemake would bury any exception, SystemExit too, under a traceback
        self.compilers = compilers_of(self.config)
        self._here = describe(self.compilers)
        # A cluster's nodes are described again when the software seen from here has changed.
        self.machine_file = self.run / "machine.json"
        self.software = fingerprint(self._here.versions, self._here.compilers)
        self.report_code = code_fingerprint("analysis", "report")

    @property
    def on_cluster(self) -> bool:
        return bool(self._workflow.non_local_exec or self._workflow.remote_exec)

    @property
    def plan(self) -> Plan:
        if not self._plan:
            host, cores = self._here, self._workflow.resource_settings.cores
            if self.on_cluster:
                if not self._workflow.remote_exec:
                    self._checkpoints.describe_machine.get()  # raises until a node has described itself
                host, cores = Host(**read_json(self.machine_file)), None
            elif cores in (None, 1) and (self._workflow.dryrun or not self._workflow.executor_plugin):
                # `-n` and `--report` stand in one core for a missing --cores, which would outdate the run.
                cores = store.stored_jobs(self.run).get("limits", {}).get("threads")
            self._plan = Plan(self.config, host, cores)
        return self._plan

    def whole_machine(self, wildcards: Any = None) -> int:
        """The threads of a job that must run alone."""
        return self.plan.setting.cores if self.on_cluster else self._workflow.cores

    def stamps_unless_stored(self, wildcards: Any) -> list[Path]:
        """Redrawing never costs a sample; only a run without any is measured first."""
        return [] if store.stored_jobs(self.run) else self.plan.stamps(*PUZZLES)

    def print_outcome(self) -> None:
        if (self.run / "summary.txt").exists():
            print(
                (self.run / "summary.txt").read_text(encoding="utf-8"),
                f"Report: {self.run / 'report.html'}",
                sep="\n",
            )
