"""YAML to plain dictionaries, lists and strings. The schema, not YAML, decides what is a number."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from convlab_lab.config.types import separator_message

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


def _split_number(items: list[yaml.Node], key: Key) -> str | None:
    """A number like 1,024 that YAML has taken for two items of a list."""
    texts = [item.value if isinstance(item, yaml.ScalarNode) else "" for item in items]
    touching = [second.start_mark.index == first.end_mark.index + 1 for first, second in pairwise(items)]
    # Typing no spaces at all is common, and a shape's own checks catch a wrong length.
    is_telling = not all(touching) and key[-1] not in ("input", "weight")
    for (first, second), touches in zip(pairwise(texts), touching, strict=True):
        number = f"{first},{second}"
        if touches and re.fullmatch(r"\d{1,3},\d{3}", number) and (is_telling or second.startswith("0")):
            return number
    return None


def _rejoined(entries: list[tuple[yaml.Node, yaml.Node]]) -> list[tuple[yaml.Node, yaml.Node]]:
    """Between braces, YAML cuts (1, 2) and 50,000 at the commas, and takes the pieces for keys."""
    whole: list[tuple[yaml.Node, yaml.Node]] = []
    for name, child in entries:
        before = whole[-1][1] if whole else None
        if isinstance(before, yaml.ScalarNode) and _is_blank(child):
            joined = f"{before.value},{name.value}"
            if re.fullmatch(r"\([\d_,]+\)?|\d{1,3}(,\d{3})+", joined):
                whole[-1] = whole[-1][0], yaml.ScalarNode(before.tag, joined)
                continue
        whole.append((name, child))
    return whole


def _scalar(node: yaml.ScalarNode, key: Key) -> Any:
    if node.tag.endswith(":null"):
        return None if node.value or not key else BLANK
    if key and key[-1] not in ("run", "set") and re.fullmatch(r"\([\d_ ]+,[\d_, ]*\)", node.value):
        return re.findall(r"[\d_]+", node.value)  # a tuple, as Python prints a shape
    return node.value


def read_yaml(path: Path) -> tuple[dict[str, Any], list[tuple[Key, str]]]:
    """The file's content, and what is wrong in the way that it was typed."""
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
            if key and node.flow_style and (number := _split_number(node.value, key)):
                problems.append((key, f"{separator_message(number, ',')} If it is two, add a space."))
            return [convert(item, (*key, i)) for i, item in enumerate(node.value) if not _is_blank(item)]
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name, child in _rejoined(node.value):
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
        if path.stat().st_size > MAX_BYTES:
            raise Unreadable(f"larger than the limit of {MAX_BYTES:,} bytes")
        content = path.read_bytes()
        _check_depth(content)
        root = yaml.compose(content, Loader)
    except OSError as error:
        raise Unreadable(error.strerror) from error
    except yaml.reader.ReaderError as error:
        raise Unreadable(NOT_UTF_8) from error
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace(' in "<byte string>",', " at").split())
        raise Unreadable(f"not valid YAML: {problem}{_invisible_cause(content)}") from error
    document = convert(root, ()) if root else None
    if not isinstance(document, dict | None):
        raise Unreadable("must hold `key: value` lines")
    return document or {}, problems
