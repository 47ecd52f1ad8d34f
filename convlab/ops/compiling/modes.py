"""Refuses layers in training mode, and notices when a BatchNorm has been trained between two calls."""

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakSet

from torch import Tensor, nn

from convlab.ops.compiling.snapshots import states


class TrainingMode(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"convlab.compile is for inference, but {what} is in training mode. "
            "Call model.eval() first, then call or compile again. For training, use convlab.enable()."
        )


def refuse_training(model: nn.Module) -> None:
    for name, module in model.named_modules():
        if module.training:
            raise TrainingMode(f"its layer {name!r}" if name else "the model")


class Watcher:
    """Sees the modules that a function reaches, among the guards of each of Dynamo's compilations."""

    def __init__(self) -> None:
        self.refuses_any = True  # later it refuses only a module whose mode has an effect
        self.refusal: TrainingMode | None = None
        self._modules: WeakSet[nn.Module] = WeakSet()
        self._counters: tuple[list[Tensor], list[int]] = [], []  # and their states

    def inspect(self, guards: Sequence[Any]) -> None:
        modules = {guard.name: guard.value for guard in guards if isinstance(guard.value, nn.Module)}
        flags = {guard.name for guard in guards if guard.value is True}
        asked = [module for name, module in modules.items() if f"{name}.training" in flags]
        for module in asked + (_innermost(modules.values()) if self.refuses_any else []):
            if module.training:
                self.refusal = TrainingMode(f"a {type(module).__name__} that it calls")
                raise self.refusal
        self._modules.update(modules.values())

    def watch_counters(self) -> None:
        """Torch counts no write to a BatchNorm's running statistics, but it does to their counter."""
        layers = {layer for module in list(self._modules) for layer in module.modules()}
        found = [getattr(layer, "num_batches_tracked", None) for layer in layers]
        counters = [counter for counter in found if isinstance(counter, Tensor)]
        self._counters = counters, states(counters)

    def has_seen_training(self) -> bool:
        """Since `watch_counters`."""
        counters, before = self._counters
        return states(counters) != before


def _innermost(modules: Iterable[nn.Module]) -> list[nn.Module]:
    """A function may call one part of a model that is otherwise being trained."""
    reached = set(modules)
    return [each for module in reached if reached.isdisjoint(module.children()) for each in module.modules()]
