"""A quicker check than Dynamo's that a model's layers are as they were.

That one takes a fifth of a small model's time. Its other guards stay: those on the arguments, on global
state, and on whatever else a model holds. So do all guards after a graph break, where the same code runs many
layers and only the guards tell them apart.
"""

import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from convlab.ops.torch_private import GLOBAL_HOOKS, dict_version, hooks_of, tensors_of

# A guard's name is the expression that reaches its value: a layer, perhaps an attribute, and its item.
_ON_A_LAYER = re.compile(r"(compiled_model(?:\.__self__)?(?:\._modules\['[^']*'\])*)(?:\.(\w+)(\[[^]]*\])?)?")
_OF_EVERY_LAYER = {None, *vars(nn.Module())}
_SCALARS = (type(None), bool, int, float, str)


class Settled:
    """The layers of a model, with their classes, modes, settings and hooks, and their weights' shapes."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._watched, self._description = self._look()

    def still_holds(self) -> bool:
        empty, filled, tensors, marks = self._watched
        if any(empty) or _marks(filled, tensors) != marks:
            watched, description = self._look()
            if description != self._description:
                return False
            self._watched = watched
        return True

    def _look(self) -> tuple[Any, list[Any]]:
        """What to watch from now on, and all that matters of it."""
        layers = list(self._root.modules())
        contents = [each for layer in layers for each in tensors_of(layer)]
        tensors = [tensor for each in contents for tensor in each.values() if tensor is not None]
        hooks = [*GLOBAL_HOOKS, *(each for layer in layers for each in hooks_of(layer))]
        dictionaries = [*map(vars, layers), *(vars(layer)["_modules"] for layer in layers), *contents, *hooks]
        # Most are empty, and it is far quicker to see that they still are.
        empty, filled = [each for each in dictionaries if not each], [each for each in dictionaries if each]
        watched = empty, filled, tensors, _marks(filled, tensors)
        return watched, [
            [(layer, type(layer), layer.training, list(vars(layer)), _settings(layer)) for layer in layers],
            [list(vars(layer)["_modules"].items()) for layer in layers],
            [list(each.items()) for each in hooks],
            [[(name, tensor is None) for name, tensor in each.items()] for each in contents],
            _ties(tensors),
            [(type(each), each.dtype, each.device, each.shape, each.stride()) for each in tensors],
        ]


def _marks(dictionaries: list[Any], tensors: list[Tensor]) -> tuple[list[int], list[int]]:
    """Any write to one of the dictionaries changes these, and so does new data under a tensor."""
    return list(map(dict_version, dictionaries)), list(map(Tensor.data_ptr, tensors))


def _ties(tensors: list[Tensor]) -> list[int]:
    """A graph reads a tensor that two layers share from only one of them."""
    first: dict[int, int] = {}
    return [first.setdefault(id(tensor), index) for index, tensor in enumerate(tensors)]


def _settings(layer: nn.Module) -> dict[str, Any]:
    """Those that cannot change without being assigned."""
    values = {name: vars(layer).get(name, layer) for name in getattr(layer, "__constants__", ())}
    return {
        name: value
        for name, value in values.items()
        if all(type(item) in _SCALARS for item in (value if type(value) is tuple else [value]))
    }


def guards_to_keep(guards: Sequence[Any]) -> list[bool]:
    """All but those that a `Settled` stands for."""
    layers = {guard.name: guard.value for guard in guards if isinstance(guard.value, nn.Module)}

    def is_settled(guard: Any) -> bool:
        found = _ON_A_LAYER.fullmatch(guard.name)
        if not found or found[1] not in layers or guard.guard_type in ("HASATTR", "DUPLICATE_INPUT"):
            return False
        if found[2] in _OF_EVERY_LAYER:
            return not (found[3] and found[2].endswith("_hooks"))  # a hook itself may change
        return found[2] in _settings(layers[found[1]])

    return [not is_settled(guard) for guard in guards]
