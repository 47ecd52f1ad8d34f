"""YAML to plain dictionaries, lists and strings. The schema, not YAML, decides what is a number."""

import re
from pathlib import Path
from typing import Any

import yaml

from convlab_lab.config import commas
from convlab_lab.config.types import Quoted

MAX_BYTES = 256_000
MAX_VALUES = 100_000
MAX_DEPTH = 20
BLANK = object()  # the value of a key with nothing after it, which is not the same as a written null
NOT_UTF_8 = "is not UTF-8 text. Save it again with the encoding UTF-8"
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


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag.endswith(":null") and not node.value


def _scalar(node: yaml.ScalarNode, key: Key) -> Any:
    if node.tag.endswith(":null"):
        return None if node.value or not key else BLANK
    # A tuple, as Python prints it. An axis may have any values in one, and elsewhere it is a shape.
    inside = r"[\d_ ]+,[\d_, ]*" if "axes" not in key else None if node.style else r"[^()]+,[^()]*"
    if key and key[-1] not in ("run", "set") and inside and re.fullmatch(rf"\({inside}\)", node.value):
        return [item.strip() for item in node.value[1:-1].split(",") if item.strip()]
    return Quoted(node.value) if node.style else node.value


def parse_yaml(content: bytes, start: Key = ()) -> tuple[Any, list[tuple[Key, str]]]:
    """The value at the key `start`, and what is wrong in the way that it was typed."""
    problems: list[tuple[Key, str]] = []
    count = 0

    def convert(node: yaml.Node, key: Key) -> Any:
        nonlocal count
        count += 1
        if count > MAX_VALUES or len(key) > MAX_DEPTH:
            raise Unreadable(
                f"its aliases expand past the limit of {MAX_VALUES:,} values in {MAX_DEPTH} levels"
            )
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node, key)
        if isinstance(node, yaml.SequenceNode):
            items = commas.whole_items(node.value) if node.flow_style else node.value
            if key and node.flow_style:
                problems.extend(
                    (key, cause) for cause in commas.cut_items(items, key[-1] in ("input", "weight"))
                )
            return [convert(item, (*key, i)) for i, item in enumerate(items) if not _is_blank(item)]
        entries, cut = commas.whole_entries(node.value, colons)
        problems.extend(((*key, name), cause) for name, cause in cut)
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name, child in entries:
            line = name.start_mark.line + 1
            if not isinstance(name, yaml.ScalarNode):
                raise Unreadable(f"line {line}: a key must be text. Put it in quotes")
            value = convert(child, (*key, name.value))
            if name.tag.endswith(":merge") and isinstance(value, dict):
                inherited |= value
                continue
            if name.value in own:
                problems.append(((*key, name.value), f"is given twice (again on line {line}). Keep one."))
            own[name.value] = value
        return inherited | own

    try:
        _check_depth(content)
        root = yaml.compose(content, Loader)
        colons = {
            token.end_mark.index for token in yaml.scan(content, Loader) if isinstance(token, yaml.ValueToken)
        }
    except yaml.reader.ReaderError as error:
        raise Unreadable(NOT_UTF_8) from error
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace(' in "<byte string>",', " at").split())
        raise Unreadable(f"not valid YAML: {problem}{_invisible_cause(content)}") from error
    return convert(root, start) if root else None, problems


def read_yaml(path: Path) -> tuple[dict[str, Any], list[tuple[Key, str]]]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Unreadable(f"larger than the limit of {MAX_BYTES:,} bytes")
        document, problems = parse_yaml(path.read_bytes())
    except OSError as error:
        raise Unreadable(error.strerror) from error
    if not isinstance(document, dict | None):
        raise Unreadable("must hold `key: value` lines")
    return document or {}, problems
