"""A fingerprint of what the config asks for, which stays the same wherever the lab lies."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from convlab_lab.files import fingerprint
from convlab_lab.reads import portable


class Declared:
    """Of plain data. It knows files by name only, since their contents are among a job's reads."""

    def __init__(self, value: Any, folder: Path, within_text: bool = False) -> None:
        self._folder, self._within_text = folder, within_text  # whether text may name the folder's files too
        self._names: dict[Path, str] = {}
        self.fingerprint = fingerprint(self._plain(value))

    @property
    def files(self) -> list[Path]:
        return [path for path in self._names if path.is_file()]

    def _plain(self, value: Any) -> Any:
        if isinstance(value, str) and self._within_text:
            return value.replace(f"{self._folder}/", "")
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, Path):
            if value not in self._names:
                self._names[value] = portable(value, self._folder)
            return self._names[value]
        if isinstance(value, list | tuple):
            return list(map(self._plain, value))
        if hasattr(value, "model_dump"):  # a section of the config. Builds would wait for pydantic's import
            value = dict(value)
        elif is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
        if isinstance(value, Mapping):
            return {str(key): self._plain(item) for key, item in value.items()}
        return repr(value)
