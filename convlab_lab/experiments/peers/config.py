"""The config section `peers`. config/config.yaml explains each key."""

from copy import deepcopy
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from convlab_lab.config.loading import Findings
from convlab_lab.config.schema import ThreadCounts, or_empty
from convlab_lab.config.types import Name, OneOrMany, Section, suggestion
from convlab_lab.config.workload import Workload
from convlab_lab.experiments.gather.config import Table

FAMILIES = (
    "image", "signal", "dense", "depthwise", "pointwise", "strided", "sequence", "transposed", "volume",
    "training",
)  # fmt: skip
OTHER = "other"  # shapes that have nothing in common, so their mean is not among the run's numbers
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


def unknown_families(section: PeersSection) -> Findings:
    known = [*section.shapes, *FAMILIES, OTHER]
    return [
        (("peers", "avx2"), f'"{name}" is not a family of peers.shapes. {suggestion(name, known)}')
        for name in section.avx2
        if name not in known
    ]
