"""Layers of YAML to one validated config, or to one message that lists every problem."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, RootModel, ValidationError, create_model

from convlab_base.errors import UserError
from convlab_base.paths import WORKFLOW
from convlab_lab.config.reading import BLANK, Key, Unreadable, read_yaml
from convlab_lab.config.schema import Config
from convlab_lab.config.types import suggestion

DEFAULTS = WORKFLOW / "config" / "config.yaml"
LOCAL = Path("config/config.yaml")
MAX_PROBLEMS = 50
# A lab's own config.yaml is a copy of the defaults, so an entry deleted there must stay deleted.
COLLECTIONS = {"compilers", "sets", "axes", "routes", "workloads", "shapes"}
Layer = tuple[str, dict[str, Any]]  # where it came from, and what it says
Findings = list[tuple[Key, str]]


@dataclass(frozen=True)
class SectionRules:
    """An experiment's part of the config."""

    model: type[BaseModel]
    # Of the whole config as typed, so that they show along with the problems that the model finds.
    problems: Callable[[dict[str, Any]], Findings] = lambda values: []
    warnings: Callable[[Any], Findings] = lambda section: []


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
    if isinstance(annotation, type) and issubclass(annotation, RootModel):
        return _model_in(annotation.model_fields["root"].annotation)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _valid_keys(model: type[BaseModel], key: Key) -> list[str]:
    for part in key[:-1]:
        if part in model.model_fields:
            model = _model_in(model.model_fields[str(part)].annotation) or model
    return list(model.model_fields)


def _explain(model: type[BaseModel], error: Any) -> tuple[Key, str]:
    # Pydantic adds the name of a union's member to the key.
    internal = ("<shape>", "<file>", "<word>", "<sizes>", "<switch>", "[key]")
    key = tuple(
        p for p in error["loc"] if p not in internal and not str(p).startswith(("function-", "literal["))
    )
    if error["type"] == "extra_forbidden":
        return key, f"unknown key. {suggestion(str(key[-1]), _valid_keys(model, key))}"
    if error["type"] == "missing":
        return key, "is missing."
    if error["type"] == "value_error":
        return key, str(error["ctx"]["error"])
    given = "nothing" if error["input"] is None else repr(error["input"])[:80]
    expected = (
        "expected `key: value` entries" if error["type"] in ("model_type", "dict_type") else error["msg"]
    )
    return key, f"{expected}; got {given}."


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_layer(path: Path) -> tuple[dict[str, Any], Findings]:
    try:
        return read_yaml(path)
    except Unreadable as error:
        raise UserError(f"{_shown(path)}: {error}.") from error


def _without_blanks(value: Any, base: Any, key: Key, ignored: list[Key]) -> Any:
    """Drops the keys that have nothing after them. `ignored` gets those that `base` has a value for."""
    if isinstance(value, list):
        return [_without_blanks(item, None, key, ignored) for item in value]
    if not isinstance(value, dict):
        return value
    base = base if isinstance(base, dict) else {}
    ignored += [(*key, name) for name, item in value.items() if item is BLANK and base.get(name)]
    return {
        name: _without_blanks(item, base.get(name), (*key, name), ignored)
        for name, item in value.items()
        if item is not BLANK
    }


def _emptied(value: Any) -> Any:
    """In a lab's own config, a collection whose last entry was deleted is empty."""
    if not isinstance(value, dict):
        return value
    return {k: {} if k in COLLECTIONS and v is BLANK else _emptied(v) for k, v in value.items()}


def _line(origin: str, key: Key, text: str) -> str:
    return f"{origin}: {'.'.join(map(str, key))}: {text}"


@cache
def _config_model(**sections: type[BaseModel]) -> type[Config]:
    # A mapping of the user's own names may be left out.
    fields: dict[str, Any] = {
        name: (model | None, None if issubclass(model, RootModel) else ...)
        for name, model in sections.items()
    }
    return create_model("Config", __base__=Config, **fields)


def load_layers(
    sections: Mapping[str, SectionRules],
    files: Iterable[Path | str] = (),
    overrides: Layer | None = None,
    local: bool = True,
    warn: Callable[[str], object] = lambda text: None,
) -> Config:
    """The defaults, under the working directory's config/config.yaml, `files`, and `overrides`."""
    own = [LOCAL] if local and LOCAL.is_file() and not LOCAL.samefile(DEFAULTS) else []
    layers: list[Layer] = []
    lines: list[str] = []
    for path in [DEFAULTS, *own, *map(Path, files)]:
        content, mistyped = read_layer(path)
        lines += [_line(_shown(path), key, cause) for key, cause in mistyped]
        layers.append((_shown(path), _emptied(content) if path is LOCAL else content))
    if overrides:
        layers.append((overrides[0], dict(overrides[1])))

    values: dict[str, Any] = {}
    for index, (name, content) in enumerate(layers):
        ignored: list[Key] = []
        content = _without_blanks(content, values, (), ignored)
        values = _merged(values, content, COLLECTIONS if own and index == 1 else ())
        for key in ignored:
            warn(
                _line(name, key, "has nothing under it, so it changes nothing. To switch it off, write null.")
            )

    model = _config_model(**{name: rules.model for name, rules in sections.items()})
    problems = [problem for rules in sections.values() for problem in rules.problems(values)]
    try:
        config = model.model_validate(values)
    except ValidationError as error:
        problems += [_explain(model, found) for found in error.errors()[: MAX_PROBLEMS + 1]]
    lines += [_line(_origin(key, layers), key, cause) for key, cause in dict(problems).items()]
    if len(lines) > MAX_PROBLEMS:
        lines[MAX_PROBLEMS:] = ["… and more."]
    if lines:
        raise UserError("\n".join(lines))
    for name, rules in sections.items():
        if section := getattr(config, name):
            for key, text in rules.warnings(section):
                warn(_line(_origin(key, layers), key, text))
    return config
