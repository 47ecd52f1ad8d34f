"""YAML to plain dictionaries, lists and strings. The schema, not YAML, decides what is a number."""

from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 256_000
MAX_VALUES = 100_000
MAX_DEPTH = 20
Key = tuple[str | int, ...]
Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Unreadable(Exception):
    pass


def _check_depth(content: bytes) -> None:
    depth = 0
    for event in yaml.parse(content, Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise Unreadable(f"nested deeper than the limit of {MAX_DEPTH} levels")


def _invisible_cause(content: bytes) -> str:
    for character, name in (("\t", "a tab"), ("\xa0", "a no-break space")):
        if (place := content.find(character.encode())) >= 0:
            return f". Line {len(content[: place + 1].splitlines())} holds {name}: use plain spaces"
    return ""


def read_yaml(path: Path) -> tuple[dict[str, Any], list[tuple[Key, str]]]:
    """The file's content, and its duplicate keys."""
    duplicates: list[tuple[Key, str]] = []
    count = 0

    def convert(node: yaml.Node, key: Key) -> Any:
        nonlocal count
        count += 1
        if count > MAX_VALUES or len(key) > MAX_DEPTH:
            raise Unreadable(
                f"its aliases expand past the limit of {MAX_VALUES:,} values in {MAX_DEPTH} levels"
            )
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, (*key, index)) for index, item in enumerate(node.value)]
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name, child in node.value:
            line = name.start_mark.line + 1
            if not isinstance(name, yaml.ScalarNode):
                raise Unreadable(f"line {line}: a key must be text. Put it in quotes")
            value = convert(child, (*key, name.value))
            if name.tag.endswith(":merge") and isinstance(value, dict):
                inherited |= value
                continue
            if name.value in own:
                duplicates.append(((*key, name.value), f"is given twice (again on line {line}). Keep one."))
            own[name.value] = value
        return inherited | own

    try:
        if path.stat().st_size > MAX_BYTES:
            raise Unreadable(f"larger than the limit of {MAX_BYTES:,} bytes")
        content = path.read_bytes()
        _check_depth(content)
        root = yaml.compose(content, Loader)
    except OSError as error:
        raise Unreadable(error.strerror) from error
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace(' in "<byte string>",', " at").split())
        raise Unreadable(f"not valid YAML: {problem}{_invisible_cause(content)}") from error
    document = convert(root, ()) if root else None
    if not isinstance(document, dict | None):
        raise Unreadable("must hold `key: value` lines")
    return document or {}, duplicates
