"""Layers of YAML to one validated config, or to one message that lists every problem."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from convlab.config.reading import Key, Unreadable, read_yaml
from convlab.config.schema import Config, FlagsSection
from convlab.config.types import suggestion
from convlab.errors import UserError
from convlab.experiments.flags.matrix import matrix_problems
from convlab.paths import WORKFLOW

DEFAULTS = WORKFLOW / "config" / "config.yaml"
LOCAL = Path("config/config.yaml")
MAX_PROBLEMS = 50
# A lab's own config.yaml is a copy of the defaults, so an entry deleted there must stay deleted.
COLLECTIONS = {"compilers", "sets", "routes", "workloads", "shapes"}
Layer = tuple[str, Mapping[str, Any]]


def _merged(base: Any, overlay: Any, replace: Iterable[str] = ()) -> Any:
    if not (isinstance(base, dict) and isinstance(overlay, Mapping)):
        return overlay
    return base | {k: v if k in replace else _merged(base.get(k), v, replace) for k, v in overlay.items()}


def _origin(key: Key, layers: Sequence[Layer]) -> str:
    """The last layer that says as much of the key as any does."""

    def depth(value: Any) -> int:
        for reached, part in enumerate(key):
            try:
                value = value[part]
            except (KeyError, IndexError, TypeError):
                return reached
        return len(key)

    return max(reversed(layers), key=lambda layer: depth(layer[1]))[0]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _valid_keys(key: Key) -> list[str]:
    model: type[BaseModel] = Config
    for part in key[:-1]:
        if part in model.model_fields:
            model = _model_in(model.model_fields[str(part)].annotation) or model
    return list(model.model_fields)


def _explain(error: Any) -> tuple[Key, str]:
    # Pydantic adds the name of a union's member to the key.
    internal = ("<shape>", "<file>", "<word>", "<sizes>", "<switch>", "[key]")
    key = tuple(
        p for p in error["loc"] if p not in internal and not str(p).startswith(("function-", "literal["))
    )
    if error["type"] == "extra_forbidden":
        return key, f"unknown key. {suggestion(str(key[-1]), _valid_keys(key))}"
    if error["type"] == "missing":
        return key, "is missing."
    if error["type"] == "value_error":
        return key, str(error["ctx"]["error"])
    given = "nothing" if error["input"] is None else repr(error["input"])[:80]
    expected = (
        "expected `key: value` entries" if error["type"] in ("model_type", "dict_type") else error["msg"]
    )
    return key, f"{expected}; got {given}."


def _matrix_problems(values: dict[str, Any]) -> list[tuple[Key, str]]:
    """Checks the matrix's names even while its other keys are wrong, so that all problems show at once."""
    flags, kernels = values.get("flags"), values.get("kernels") or {}
    if isinstance(flags, dict) and isinstance(flags.get("sets"), dict) and isinstance(kernels, dict):
        names_only = {key: value for key, value in flags.items() if key in FlagsSection.model_fields} | {
            "sets": {name: None if given is None else [] for name, given in flags["sets"].items()},
            "workload": {"input": [1, 1, 1], "weight": [1, 1, 1]},
        }
        with suppress(ValidationError):
            return matrix_problems(FlagsSection.model_validate(names_only), kernels)
    return []


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_layer(path: Path) -> tuple[dict[str, Any], list[tuple[Key, str]]]:
    try:
        return read_yaml(path)
    except Unreadable as error:
        raise UserError(f"{_shown(path)}: {error}.") from error


def load_config(
    files: Iterable[Path | str] = (), overrides: Mapping[str, Any] | None = None, local: bool = True
) -> Config:
    """The defaults, under the working directory's config/config.yaml, `files`, and `overrides`."""
    own = [LOCAL] if local and LOCAL.is_file() and not LOCAL.samefile(DEFAULTS) else []
    layers: list[Layer] = []
    lines: list[str] = []
    values: dict[str, Any] = {}
    for path in [DEFAULTS, *own, *map(Path, files)]:
        name, (content, duplicates) = _shown(path), read_layer(path)
        lines += [f"{name}: {'.'.join(map(str, key))}: {cause}" for key, cause in duplicates]
        layers.append((name, content))
        values = _merged(values, content, COLLECTIONS if path is LOCAL else ())
    if overrides:
        layers.append(("--config", overrides))
        values = _merged(values, overrides)

    problems = _matrix_problems(values)
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        problems += map(_explain, error.errors()[: MAX_PROBLEMS + 1])
    lines += [
        f"{_origin(key, layers)}: {'.'.join(map(str, key))}: {cause}" for key, cause in dict(problems).items()
    ]
    if lines:
        raise UserError("\n".join(lines[:MAX_PROBLEMS] + ["… and more."] * (len(lines) > MAX_PROBLEMS)))
    return config
