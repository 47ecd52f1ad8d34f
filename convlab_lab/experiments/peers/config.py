"""The config section `peers`. config/config.yaml explains each key."""

from copy import deepcopy
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from convlab_lab.config.loading import Findings
from convlab_lab.config.schema import ThreadCounts, or_empty
from convlab_lab.config.types import Name, OneOrMany, Section, suggestion
from convlab_lab.config.workload import Workload
from convlab_lab.experiments.gather.config import Table

FIRST_FAMILIES = ("image", "depthwise", "dense", "other", "signal")  # those of the first release
LATER_FAMILIES = ("pointwise", "strided", "sequence", "transposed", "volume", "training")
# The family and name that a shape was first released under, and those that it has now.
MOVED = {("other", "stem-k7s2"): ("strided", "stem-k7s2"), ("other", "pointwise"): ("pointwise", "reduce-56")}
FAMILY_DEFAULTS = {"transposed": {"transposed": True}, "training": {"training": True, "bias": True}}
ModelName = Literal["resnet18", "resnet50", "mobilenet-v2", "convnext-tiny", "unet", "unet-3d", "vocoder"]
Family = Annotated[dict[Name, Workload | None], BeforeValidator(or_empty), Field(max_length=1000)]


def _entries(value: Any, *keys: str) -> dict[str, Any]:
    """The mapping under these keys of a section that has not been validated, or else an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _with_family_defaults(families: Any) -> Any:
    families = deepcopy(families)
    for family, defaults in FAMILY_DEFAULTS.items():
        shapes = _entries(families, family)
        shapes |= {name: defaults | shape for name, shape in shapes.items() if isinstance(shape, dict)}
    return families


class PeersSection(Section):
    threads: ThreadCounts
    shapes: Annotated[dict[Name, Family], BeforeValidator(_with_family_defaults)]
    avx2: OneOrMany[Name] = ()
    gather: Table | None
    models: OneOrMany[ModelName] | None = ()


def _move(families: dict[str, Any], source: tuple[str, str], target: tuple[str, str]) -> None:
    if source[1] in _entries(families, source[0]) and isinstance(families.setdefault(target[0], {}), dict):
        families[target[0]][target[1]] = families[source[0]].pop(source[1])


def with_former_places(layers: list[Any]) -> list[Any]:
    """Lets a config that was written for the first release mean what it meant.

    A shape that any layer puts in its former place has that place in all of them, and so in the results.
    A layer that switches off all the first families and names no later one has switched off every family,
    and the models too unless it names them.
    """
    every = [_entries(layer, "shapes") for layer in layers]
    for former, present in MOVED.items():
        if any(former[1] in _entries(families, former[0]) for families in every):
            for families in every:
                _move(families, present, former)
    for layer, families in zip(layers, every, strict=True):
        is_all_off = all(families.get(name, True) is None for name in FIRST_FAMILIES)
        if is_all_off and families.keys().isdisjoint(LATER_FAMILIES):
            families |= dict.fromkeys(LATER_FAMILIES)
            layer.setdefault("models", [])
    return layers


def unknown_families(section: PeersSection) -> Findings:
    known = [*section.shapes, *FIRST_FAMILIES, *LATER_FAMILIES]
    return [
        (("peers", "avx2"), f'"{name}" is not a family of peers.shapes. {suggestion(name, known)}')
        for name in section.avx2
        if name not in known
    ]
