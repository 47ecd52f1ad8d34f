"""Arguments and results as plain data, in which each tensor is a number. It names no class of a model's."""

import dataclasses
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

_SCALARS = (type(None), bool, int, float, str, torch.dtype, torch.device)


class NotPlain(TypeError):
    """Its message says where the object is, and its type."""


class Record(dict[str, Any]):
    """In place of a result of the model's own class. Its fields are keys, attributes and positions."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no field {name!r}, only {', '.join(self)}")
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        is_position = isinstance(key, slice) or (isinstance(key, int) and key not in self)
        return tuple(self.values())[key] if is_position else super().__getitem__(key)


def describe(value: Any, number: Callable[[Any], int | None], place: str) -> Any:
    """`number` says which leaves vary from call to call, by giving them one."""
    if (index := number(value)) is not None:
        return ("leaf", index)
    if type(value) in _SCALARS:
        return ("constant", value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        kind, items = "namedtuple", dict(zip(value._fields, value, strict=True))
    elif isinstance(value, Mapping) and all(type(key) in _SCALARS for key in value):
        kind, items = "dict" if type(value) is dict else "record", dict(value)
    elif dataclasses.is_dataclass(value):
        kind, items = (
            "record",
            {field.name: getattr(value, field.name) for field in dataclasses.fields(value)},
        )
    elif isinstance(value, tuple | list):
        kind, items = "tuple" if isinstance(value, tuple) else "list", dict(enumerate(value))
    else:
        raise NotPlain(f"{place} is a {type(value).__name__}")
    return (kind, {key: describe(item, number, f"{place}[{key!r}]") for key, item in items.items()})


def rebuild(description: Any, leaves: Sequence[Any]) -> Any:
    kind, content = description
    if kind in ("leaf", "constant"):
        return leaves[content] if kind == "leaf" else content
    items = {key: rebuild(item, leaves) for key, item in content.items()}
    if kind == "namedtuple":
        return namedtuple("Result", items)(**items)
    if kind in ("tuple", "list"):
        return tuple(items.values()) if kind == "tuple" else list(items.values())
    return items if kind == "dict" else Record(items)


def leaves_by_place(description: Any, place: str = "") -> dict[str, Any]:
    """The leaves and constants, whichever containers hold them and in whichever order."""
    kind, content = description
    if kind in ("leaf", "constant"):
        return {place: description}
    inner = (
        leaves_by_place(item, f"{place}[{key!r}]" if place else str(key)) for key, item in content.items()
    )
    return {name: leaf for leaves in inner for name, leaf in leaves.items()}


def describe_call(arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, list[torch.Tensor]]:
    """Of one mapping, in which positional arguments have their positions as keys."""
    tensors: list[torch.Tensor] = []

    def number(value: Any) -> int | None:
        if not isinstance(value, torch.Tensor):
            return None
        tensors.append(value)
        return len(tensors) - 1

    return describe({**dict(enumerate(arguments)), **keywords}, number, "the argument "), tensors
