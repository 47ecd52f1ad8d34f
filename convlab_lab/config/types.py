"""Values as people type them: counts, names, flags and paths."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from convlab_lab.config.typed_flags import as_list, split_flags

T = TypeVar("T")
_GROUPED = re.compile(r"[1-9]\d{0,2}((?P<separator>[.,'’ \xa0\u202f])\d{3})+")
_SEPARATORS = {".": "a point", ",": "a comma", "'": "an apostrophe", "’": "an apostrophe"}
_OFF_WORDS = ("none", "false", "off", "no", "nil")


class Quoted(str):
    """A value that was typed in quotes. Where a key takes numbers or text, this one is text."""


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def enabled(entries: Mapping[str, T | None]) -> dict[str, T]:
    """The entries that `null` has not switched off."""
    return {name: entry for name, entry in entries.items() if entry is not None}


def suggestion(name: str, valid: list[str]) -> str:
    nearest = get_close_matches(name, valid, n=1, cutoff=0.3)
    return f'Did you mean "{nearest[0]}"?' if nearest else f"Choose from: {', '.join(valid) or 'nothing'}."


def separator_message(typed: str, separator: str) -> str:
    return (
        f'"{typed}" has {_SEPARATORS.get(separator, "a space")} that may be a thousands separator. If it is '
        f"one number, write {typed.replace(separator, '')} or {typed.replace(separator, '_')}."
    )


def _not_switched_off(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in _OFF_WORDS:
        raise ValueError(f'"{value}" would be taken as text. To switch this entry off, write null.')
    return value


def _whole(value: Any) -> Any:
    """Lets 1e6 and 1.2e6 stand for whole numbers."""
    if isinstance(value, str) and (grouped := _GROUPED.fullmatch(value)):
        raise ValueError(separator_message(value, grouped["separator"]))
    if isinstance(value, str) and "e" in value.lower():
        with suppress(ValueError):
            return float(value)
    return value


def _printable(text: str) -> str:
    if not text.strip() or any(unicodedata.category(character) == "Cc" for character in text):
        raise ValueError("a name must be one line of visible text.")
    return text


def check_time_pattern(text: str) -> str:
    try:
        groups = re.compile(text.encode()).groups
    except re.error as error:
        raise ValueError(f"is not a valid regular expression: {error}.") from error
    if groups != 1:
        raise ValueError(r"needs one pair of parentheses, around the seconds, as in 'time: (\S+) s'.")
    return text


def _existing(path: Path) -> Path:
    resolved = path.expanduser().absolute()
    if not resolved.exists():
        raise ValueError(f'"{path}" does not exist. Relative paths start at the working directory.')
    return resolved


def _existing_file(path: Path) -> Path:
    if _existing(path).is_dir():
        raise ValueError(f'"{path}" is a folder, not a file.')
    return _existing(path)


Count = Annotated[int, BeforeValidator(_whole), Field(ge=1, le=10**12)]
Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Name = Annotated[str, Field(max_length=200), AfterValidator(_printable)]
Flags = Annotated[tuple[str, ...], BeforeValidator(split_flags), BeforeValidator(_not_switched_off)]
Program = Annotated[Name, BeforeValidator(_not_switched_off)]
File = Annotated[Path, AfterValidator(_existing_file)]
Folder = Annotated[Path, AfterValidator(_existing)]
OneOrMany = Annotated[tuple[T, ...], BeforeValidator(as_list)]
ThreadCount = Count | Literal["all", "half"]
