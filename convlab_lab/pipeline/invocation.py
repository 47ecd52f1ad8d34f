"""The config of one invocation of Snakemake, whether this workflow is the main one or a module."""

import os
import shutil
import sys
import traceback
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from convlab_base.errors import UserError
from convlab_lab import store
from convlab_lab.config.schema import Config
from convlab_lab.experiments import config_keys, load_config
from convlab_lab.pipeline.targets import run_of_product

LEAST_FREE_BYTES = 1_000_000  # with less, Snakemake fails on its own log before any job can say why


def _warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)


def _as_typed(value: Any) -> Any:
    """Text and nulls, as a config file gives. Snakemake hands a nested --config null over as a word."""
    if isinstance(value, Mapping):
        return {str(key): _as_typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_typed, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None or value == "null" else str(value)


def _module_config(given: Mapping[str, Any]) -> Config:
    """The parent's config files are its own, and so are the keys that convlab does not have."""
    known = config_keys()
    for key in map(str, given):
        if key not in known and (near := get_close_matches(key, known, n=1, cutoff=0.85)):
            _warn(f'the module\'s config: {key}: is left to the parent workflow. Did you mean "{near[0]}"?')
    own = _as_typed({key: value for key, value in given.items() if key in known})
    return load_config((), own, local=False, warn=_warn, origin="the module's config")


def config_of(workflow: Any, given: Mapping[str, Any]) -> Config:
    if not workflow.modifier.is_main_snakefile():
        if workflow.modifier.path_modifier.replace_prefix("results/run") != "results/run":
            raise UserError(
                "module: convlab takes no prefix. Name the folder under results/ with its `run` key."
            )
        return _module_config(given)
    settings = workflow.config_settings
    overrides = _as_typed(dict(settings.config))
    for argument in settings.config_args or ():
        if argument.startswith("run="):  # as typed: Snakemake would turn 007 into 7
            overrides["run"] = argument.removeprefix("run=")
    # Snakemake tells of its targets only after the Snakefile.
    for folder in filter(None, map(run_of_product, sys.argv)):
        if folder.parent == Path("results") and (folder / "run.json").exists():
            overrides.setdefault("run", unquote(folder.name))
    return load_config(
        settings.configfiles, overrides, warn=(lambda text: None) if workflow.remote_exec else _warn
    )


def names_cluster_executor() -> bool:
    """Whether the command line or its profile does. Under `-n` and `--report`, the workflow is not told."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "args_to_api":
            executor = ExecutorPluginRegistry().get_plugin(frame.f_locals["args"].executor)
            return not executor.common_settings.local_exec
    return False  # Snakemake was started through its API


def check_run_folder(run: Path) -> None:
    if (run / "run.json").exists():
        store.read_header(run)
    for job, info in store.stored_jobs(run).items():
        store.check_whole(run, job, info)
    nearest = next(folder for folder in (run, *run.parents) if folder.exists()).absolute()
    if not os.access(nearest, os.W_OK):
        raise UserError(f"{nearest}: is read-only. Make it writable, or use --directory to work elsewhere.")
    if shutil.disk_usage(nearest).free < LEAST_FREE_BYTES:
        raise UserError(f"{nearest}: the disk is full. Free some space, then run the same command.")
