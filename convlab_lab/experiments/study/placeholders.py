"""`{name}` in flags, arguments and commands stands for the value of an axis or a knob."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from convlab_lab.config.typed_flags import split_flags

_PLACE = re.compile(r"\$\{[^}]*\}|(\{\{|\}\})|\{([^\W\d][\w-]*)\}")
Values = Mapping[str, Any] | None  # None in a study without axes or knobs, where braces are only text


def names_in(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(found[2] for text in texts for found in _PLACE.finditer(text) if found[2]))


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_shown, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def filled(text: str, values: Values) -> str:
    def replacement(found: re.Match[str]) -> str:
        return (
            found[1][0]
            if found[1]
            else _shown(values[found[2]])
            if values and found[2] in values
            else found[0]
        )

    return text if values is None else _PLACE.sub(replacement, text)


def filled_flags(flags: Iterable[str], values: Values) -> tuple[str, ...]:
    """A placeholder that is a whole word may stand for several flags, or for none."""
    words: list[str] = []
    for flag in flags:
        is_whole = values and flag[:1] + flag[-1:] == "{}" and flag[1:-1] in values
        words += split_flags(filled(flag, values)) if is_whole else [filled(flag, values)]
    return tuple(words)


def described(values: Mapping[str, Any]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items()]
