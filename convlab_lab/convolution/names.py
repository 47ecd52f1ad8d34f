"""A convolution's shapes, for readers."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any


def _tensor(given: Any) -> str:
    return "×".join(map(str, given)) if isinstance(given, list) else PurePath(str(given)).name


def shapes(parameters: Mapping[str, Any]) -> str:
    return f"input {_tensor(parameters['input'])}, weight {_tensor(parameters['weight'])}"


def square(side: int) -> str:
    return f"{side}×{side}"


def workload_name(parameters: Mapping[str, Any]) -> str | None:
    """Of a group that the config named, or that is part of a sweep."""
    if "name_given" in parameters:
        return f"{parameters['name_given']} ({shapes(parameters)})"
    if "kernel" in parameters:
        image = "×".join(map(str, parameters["input"][1:]))
        return f"{square(parameters['kernel'])} kernel, {image} input"
    return None
