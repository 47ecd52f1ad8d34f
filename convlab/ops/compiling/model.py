"""The callable that `convlab.compile` returns."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from convlab.ops import torch_private
from convlab.ops.compiling.guards import entry_to, guards_to_keep

# Compilations of one function. Each input shape takes one, and after a graph break so does each instance
# of the layer that has the break. Beyond this, torch warns and runs the function as it is.
_MOST_COMPILATIONS = 64


def compile(model: Callable[..., Any]) -> "CompiledModel":
    """A faster callable for inference, from a module in eval mode or from a function that calls modules.

    It compiles on the first call with each input shape and thread count, and takes the weights as constants,
    so compile again after you change them. The model itself is unchanged, and results carry no gradient.
    """
    if not callable(model):
        raise TypeError(f"compile takes a torch.nn.Module or a function, not {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("compile cannot see inside a TorchScript module. Pass the module that it came from.")
    return CompiledModel(model)


class CompiledModel:
    def __init__(self, model: Callable[..., Any]) -> None:
        from convlab.ops.compiling.backend import Backend  # it imports Inductor, which takes seconds

        owner = getattr(model, "__self__", model)
        self._modules = dict(owner.named_modules()) if isinstance(owner, nn.Module) else {}
        self._root = self._modules.get("")
        self._refuse_training()
        self._backend = Backend()
        weakref.finalize(self, self._backend.release)
        self._freezing, self._no_shared_limit = torch_private.freezing_settings()
        self._run = torch.compile(  # type: ignore[call-overload]  # its overloads omit the limits
            entry_to(model),
            backend=self._backend,
            dynamic=False,
            recompile_limit=_MOST_COMPILATIONS,
            isolate_recompiles=True,
            options={"guard_filter_fn": guards_to_keep},
        )

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._root is not None and self._root.training:
            self._refuse_training()
        with torch.no_grad(), self._freezing, self._no_shared_limit:
            return self._run(*arguments, **keywords)

    @property
    def choices(self) -> list[str]:
        """What runs each layer that has been compiled so far, in order."""
        return self._backend.choices

    def _refuse_training(self) -> None:
        for name, module in self._modules.items():
            if module.training:
                what = f"its layer {name!r}" if name else "the model"
                raise ValueError(
                    f"convlab.compile is for inference, but {what} is in training mode. "
                    "Call model.eval() first, or use convlab.enable() for training."
                )
