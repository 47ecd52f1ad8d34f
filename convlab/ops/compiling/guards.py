"""Spares each call the check that torch's own layers are unchanged, which is a tenth of a small model's time.

Dynamo's other guards stay: those on the arguments, on global state, and on whatever a user's classes hold,
which a model may change as it runs. So do all guards after a graph break, where the same code runs many
layers and only the guards tell them apart.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

# A guard's name is the expression that reaches its value: here a layer, and perhaps one of its attributes.
_ON_A_LAYER = re.compile(r"(frozen_model\b(?:\._modules\['[^']*'\])*)(?:\.(\w+))?")
_OF_EVERY_LAYER = {"", *vars(nn.Module())}


def entry_to(frozen_model: Callable[..., Any]) -> Callable[..., Any]:
    """The function to compile. Its guards, and no others, reach the model by the name `frozen_model`."""

    def run_model(*arguments: Any, **keywords: Any) -> Any:
        return frozen_model(*arguments, **keywords)

    return run_model


def guards_to_keep(guards: Sequence[Any]) -> list[bool]:
    classes = {guard.name: type(guard.value) for guard in guards if isinstance(guard.value, nn.Module)}

    def is_settled(guard: Any) -> bool:
        if not (found := _ON_A_LAYER.match(guard.name)) or guard.guard_type == "HASATTR":
            return False
        kind, attribute = classes.get(found[1], object), found[2] or ""
        if attribute.endswith(("_hooks", "_modules")) and found.end() < len(guard.name):
            return False  # it is on what a hook or a child holds
        is_setting = attribute in _OF_EVERY_LAYER or attribute in getattr(kind, "__constants__", ())
        return is_setting and kind.__module__.startswith("torch.nn.")

    return [not is_settled(guard) for guard in guards]
