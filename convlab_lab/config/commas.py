"""Between braces or brackets, YAML ends a value at every comma. This mends or refuses what was cut."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise

import yaml

from convlab_lab.config.types import separator_message

Entry = tuple[yaml.Node, yaml.Node]


def _plain(node: yaml.Node | None) -> str:
    return str(node.value) if isinstance(node, yaml.ScalarNode) and not node.style else ""


def _is_open(node: yaml.Node | None) -> bool:
    return _plain(node).count("(") > _plain(node).count(")")


def _joined(first: yaml.Node, second: yaml.Node) -> yaml.Node:
    text = f"{first.value},{second.value}"
    return yaml.ScalarNode("tag:yaml.org,2002:str", text, first.start_mark, second.end_mark)


def whole_items(items: list[yaml.Node]) -> list[yaml.Node]:
    """What stands between parentheses, such as (2, 3), is one item."""
    whole: list[yaml.Node] = []
    for item in items:
        whole.append(_joined(whole.pop(), item) if whole and _is_open(whole[-1]) and _plain(item) else item)
    return whole


def cut_items(items: list[yaml.Node], is_shape: bool) -> Iterator[str]:
    """Each comma of a list that may have been meant as part of a number or a flag."""
    touching = [second.start_mark.index == first.end_mark.index + 1 for first, second in pairwise(items)]
    # Typing no spaces at all is common, and a shape's own checks catch a wrong length.
    is_telling = not all(touching) and not is_shape
    is_in_pairs = is_telling and not any(map(all, pairwise(touching)))
    for (first, second), touches in zip(pairwise(map(_plain, items)), touching, strict=True):
        text, flag = f"{first},{second}", first.rpartition(" ")[2]
        if not (touches and first and second):
            continue
        if re.fullmatch(r"\d{1,3},\d{3}", text) and (is_telling or second.startswith("0")):
            yield f"{separator_message(text, ',')} If it is two numbers, add a space after the comma."
        elif re.fullmatch(r"\d+,\d+", text) and is_in_pairs and (first == "0" or sum(touching) > 1):
            yield (
                f'"{text}" may have a decimal comma. Write {first}.{second}, or add a space after the comma '
                "if you meant two items."
            )
        elif re.fullmatch(r"-W[lpa]", flag) or (re.match(r"-[A-Za-z].*=", flag) and second[0] != "-"):
            yield (
                f'the comma in "{text}" starts a new item. Quote the flag, or add a space after the comma if '
                "you meant two items."
            )


def whole_entries(entries: list[Entry], colons: Collection[int]) -> tuple[list[Entry], list[tuple[str, str]]]:
    """A mapping's entries, and by key what is wrong with the pieces that have no colon of their own."""
    whole: list[Entry] = []
    problems = []
    for name, child in entries:
        is_piece = isinstance(name, yaml.ScalarNode) and child.start_mark.index == child.end_mark.index
        if not is_piece or any(
            place in colons for place in range(name.end_mark.index, child.start_mark.index + 1)
        ):
            whole.append((name, child))
            continue
        key, before = whole[-1] if whole else (name, None)
        if before and (
            _is_open(before) or re.fullmatch(r"\d{1,3}(,\d{3})+", f"{_plain(before)},{name.value}")
        ):
            whole[-1] = key, _joined(before, name)
        elif found := re.fullmatch(r"([\w -]+?):(\S.*)", name.value):
            problems.append((found[1], f'"{name.value}" needs a space after the colon.'))
        elif isinstance(before, yaml.ScalarNode):
            way_out = "Put the whole value in quotes"
            if f"{before.value}{name.value}".isdigit():
                way_out = f"Write {before.value}.{name.value} for a number, or a list between [ and ]"
            problems.append(
                (key.value, f'the comma ends the value, so "{name.value}" is read as another key. {way_out}.')
            )
        else:
            problems.append(
                (name.value, "has no colon and value. Write `key: value`, or a list between [ and ].")
            )
    return whole, problems
