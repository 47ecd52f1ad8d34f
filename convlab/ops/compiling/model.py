"""`convlab.compile`, and the module that it returns."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from torch import nn

from convlab.ops.compiling.function import CompiledFunction
from convlab.ops.compiling.modes import refuse_training
from convlab.ops.torch_private import CONTENTS_OF_A_MODULE

_OWN = {*vars(nn.Module()), "forward"} - {"training"}


def compile(model: Callable[..., Any]) -> Any:
    """A faster stand-in for inference, from a module in eval mode or from a function that calls modules.

    It compiles on the first call, and then takes any batch and spatial size. It follows changes of the
    model's weights and layers. The model itself is unchanged, and results carry no gradient.
    """
    if not callable(model):
        raise TypeError(f"compile takes a torch.nn.Module or a function, not {type(model).__name__}")
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("compile cannot see inside a TorchScript module. Pass the module that it came from.")
    if isinstance(owner := getattr(model, "__self__", model), nn.Module):
        refuse_training(owner)
    if isinstance(model, CompiledModel | CompiledFunction):
        return model
    return CompiledModel(model) if isinstance(model, nn.Module) else CompiledFunction(model)


class CompiledModel(nn.Module):
    """Its layers, weights and other attributes are the model's own, and not copies."""

    def __init__(self, model: nn.Module) -> None:
        # The model is no child, which would put a prefix on every name.
        vars(self).update(vars(nn.Module()), forward=CompiledFunction(model), convlab_model=model)
        vars(self).update({name: vars(model)[name] for name in CONTENTS_OF_A_MODULE})
        del vars(self)["training"]

    @property
    def choices(self) -> list[str]:
        """What runs each layer that has been compiled so far, at the size that was planned last."""
        return vars(self)["forward"].choices

    def save(self, path: Any) -> None:
        """Writes one file for `convlab.load`. It takes the kinds of arguments that calls have had so far."""
        vars(self)["forward"].save(path)

    def train(self, mode: bool = True) -> Self:
        self.convlab_model.train(mode)
        return self

    def state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self.convlab_model.state_dict(*arguments, **keywords)

    def load_state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self.convlab_model.load_state_dict(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if "convlab_model" not in vars(self) or name.startswith("__"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(vars(self)["convlab_model"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWN:
            vars(self)[name] = value
        else:
            setattr(self.convlab_model, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.convlab_model, name)

    def __getitem__(self, key: Any) -> Any:
        return self.convlab_model[key]

    def __setitem__(self, key: Any, layer: nn.Module) -> None:
        self.convlab_model[key] = layer

    def __iter__(self) -> Iterator[Any]:
        return iter(self.convlab_model)

    def __len__(self) -> int:
        return len(self.convlab_model)

    def __bool__(self) -> bool:
        return True
