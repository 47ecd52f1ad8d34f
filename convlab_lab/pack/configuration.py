"""A run's resolved config, as a file that gives the same config in the archive's lab."""

import shlex
from collections.abc import Collection, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import yaml

from convlab_base.errors import UserError
from convlab_lab.config.schema import Config
from convlab_lab.experiments import load_config, registry
from convlab_lab.pack.privacy import Privacy, each_text, first_path, is_secret_name

FILE = "resolved.yaml"
Key = tuple[Any, ...]


class _Dumper(yaml.SafeDumper):
    """Quotes all text, since a config reads some unquoted text as a number."""


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))


def _leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Each value that is neither a mapping nor a list of mappings."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield key, value
        return
    for name, item in value.items():
        yield from _leaves(item, (*key, name))


def _put(config: Any, key: Key, value: Any) -> None:
    for name in key[:-1]:
        config = config[name]
    config[key[-1]] = value


def _named(key: Key) -> str:
    return ".".join(map(str, key))


def shareable(
    stored: dict[str, Any], measured: Collection[str], files: Collection[str], privacy: Privacy
) -> dict[str, Any]:
    """Without the user's entries that the run did not time, and with nothing that names this machine."""
    config: dict[str, Any] = each_text(stored, privacy.in_the_lab)
    for family in config.keys() - Config.model_fields.keys() - registry().keys():
        config[family] = {name: entry for name, entry in (config[family] or {}).items() if name in measured}
    kernels = (config.get("kernels") or {}).items()
    config["kernels"] = {name: k for name, k in kernels if k and set(k["sources"]) <= set(files)}
    for key, value in list(_leaves(config)):
        if value and "variables" in key and is_secret_name(str(key[-1])):
            raise UserError(
                f"{_named(key)}: looks like a secret. Take it out of the config, and measure again."
            )
        if isinstance(value, str) and first_path(value) and {"compilers", "compiler"} & set(key):
            _put(config, key, Path(value).name)
        elif path := first_path(str(value).replace("$VIRTUAL_ENV", "~")):
            raise UserError(
                f"{_named(key)}: {path} lies outside the project folder, so a reviewer would not have it. "
                "Move it into the project folder, or name it by a relative path. Then measure again and pack "
                "the run."
            )
    return config


def _differing(config: dict[str, Any], written: dict[str, Any], lab: Path) -> list[Key]:
    text = yaml.dump(written, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)
    (lab / FILE).write_text(text, encoding="utf-8")
    try:
        with chdir(lab):
            loaded = load_config([FILE], local=False).model_dump(mode="json")
    except UserError as error:
        raise UserError(
            f"the run's config does not work with only the files that were timed:\n{error}"
        ) from error
    found = dict(_leaves(each_text(loaded, Privacy(lab).in_the_lab)))
    return [key for key, value in _leaves(config) if found.get(key) != value and (value or found.get(key))]


def write_config(config: dict[str, Any], lab: Path) -> None:
    """Reading it back shows that it is whole. Flags are split again then, so some need their quotes back."""
    written, values = each_text(config, str), dict(_leaves(config))
    for key in _differing(config, written, lab):
        if isinstance(values[key], list):
            _put(written, key, shlex.join(map(str, values[key])))
    if differing := _differing(config, written, lab):
        raise UserError(
            f"{_named(differing[0])}: this version of convlab reads the stored value differently from the "
            "one that made the run. Measure again, and then pack the run."
        )
