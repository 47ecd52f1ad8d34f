"""What one invocation of Snakemake was given. Only this module sees `workflow`, and only reads it."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import yaml
from snakemake.exceptions import WorkflowError

from convlab_base.errors import UserError
from convlab_lab.config.reading import Unreadable, parse_yaml
from convlab_lab.config.schema import Config
from convlab_lab.config.types import Quoted
from convlab_lab.experiments import config_keys, load_config

# A cluster's job reads the Snakefile again, with its own CPUs as --cores. This tells it what was planned.
PLANNED = "CONVLAB_PLANNED"


def _warn(text: str) -> None:
    if PLANNED not in os.environ:
        print(f"Warning: {text}", file=sys.stderr)


def _as_typed(value: Any) -> Any:
    """Python's values as a config file gives them: text, and nulls."""
    if isinstance(value, Mapping):
        return {str(key): _as_typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_typed, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    with suppress(yaml.YAMLError, ValueError):
        if isinstance(value, str) and isinstance(yaml.safe_load(value), int | float):
            return Quoted(value)
    return None if value is None else str(value)


def _module_config(given: Mapping[str, Any]) -> Config:
    """The parent's config files are its own, and so are the keys that convlab does not have."""
    known = config_keys()
    for key in map(str, given):
        if key not in known and (near := get_close_matches(key, known, n=1, cutoff=0.85)):
            _warn(f'the module\'s config: {key}: is left to the parent workflow. Did you mean "{near[0]}"?')
    own = _as_typed({key: value for key, value in given.items() if key in known})
    return load_config((), own, local=False, warn=_warn, origin="the module's config")


def _override(key: str, text: str) -> Any:
    """As a file's value is read. Snakemake would turn 007 into 7, and let a comma cut a value."""
    if not text.startswith(("{", "[")):
        return None if text in ("null", "None") and key != "run" else text
    try:
        value, problems = parse_yaml(text.encode(), (key,))
    except Unreadable as error:
        value, problems = text, [] if key == "run" else [((key,), f"{error}.")]
    if problems and key != "run":
        raise UserError("\n".join(f"--config: {'.'.join(map(str, at))}: {cause}" for at, cause in problems))
    return text if key == "run" else value


@dataclass(frozen=True)
class Invocation:
    config: Config
    snakefile: str
    is_module: bool
    cores: int | None
    in_conda: bool
    submits: Callable[[], bool]  # jobs to a cluster, which Snakemake knows only after the Snakefile
    has_job_limit: bool  # which is all that shows of a cluster's profile under `-n` and `--report`

    @staticmethod
    def of(workflow: Any, given: Mapping[str, Any], snakefile: str) -> "Invocation":
        is_module, settings, cores = snakefile != workflow.main_snakefile, workflow.config_settings, None
        try:
            typed = (argument.partition("=") for argument in settings.config_args or ())
            overrides = _as_typed(settings.config) | {
                key: _override(key, text) for key, _, text in typed if not is_module
            }
            config = (
                _module_config(given)
                if is_module
                else load_config(settings.configfiles, overrides, warn=_warn)
            )
        except UserError as error:
            raise WorkflowError(str(error)) from None
        with suppress(WorkflowError):  # without --cores
            cores = workflow.cores
        in_conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
        return Invocation(
            config,
            snakefile,
            is_module,
            cores,
            in_conda,
            lambda: workflow.non_local_exec,
            bool(workflow.nodes),
        )
