"""Compiler flags as people type them. Every build imports this, so it does without pydantic."""

import shlex
import unicodedata
from typing import Any


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def check_typography(text: str) -> None:
    """Refuses the dashes, quotes and spaces that word processors and web pages put into flags."""
    for word in text.split(" "):
        for position, character in enumerate(word):
            kind = unicodedata.category(character)
            dash = (kind == "Pd" and character != "-") or character == "−"
            # Within a path or a macro's value, a dash may be meant.
            if (dash and not {"/", "="} & set(word[:position])) or kind in ("Pi", "Pf", "Zs", "Cf"):
                plain = "-" if dash else {"Zs": " ", "Cf": ""}.get(kind, '"')
                name = unicodedata.name(character).lower()
                article = "an" if name[0] in "aeiou" else "a"
                raise ValueError(
                    f'"{word}" {"holds" if position else "starts with"} {article} '
                    f'{name}, not "{plain}". Retype it as "{word.replace(character, plain)}".'
                )


def split_flags(value: Any) -> Any:
    """One string, split as a shell would, or a list of such strings."""
    flags = []
    for text in as_list(value):
        if not isinstance(text, str):
            raise ValueError("flags must be one string or a list of strings.")
        check_typography(text)
        try:
            flags += shlex.split(text.replace("\\\n", " "))
        except ValueError as error:
            raise ValueError(f'"{text}" has an unclosed quote or ends in a backslash.') from error
    return flags
