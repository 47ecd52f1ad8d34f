"""A compiled call of a module or a function."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from convlab.ops import torch_private
from convlab.ops.compiling.backend import Backend
from convlab.ops.compiling.modes import Watcher, refuse_training
from convlab.ops.compiling.saving import Example, save
from convlab.ops.compiling.settled import Settled, guards_to_keep

# Compilations of one function, as for other dtypes, layouts, options and branches. Beyond this, torch warns
# and runs the function as it is.
_MOST_COMPILATIONS = 64
# Floats are constants at first, so that layers can absorb them. If calls keep compiling, one may be why.
_CALLS_WITH_CONSTANT_FLOATS = 3


class CompiledFunction:
    """It is no module, so that it can take the place of a module's `forward`."""

    def __init__(self, model: Callable[..., Any]) -> None:
        owner = getattr(model, "__self__", model)
        self._model, self._root = model, owner if isinstance(owner, nn.Module) else None
        self.__wrapped__ = model.forward if isinstance(model, nn.Module) else model  # for its signature
        self._backend, self._watcher, self._first_call = Backend(), Watcher(), threading.RLock()
        self._examples: list[Example] = []  # the calls that compiled something
        weakref.finalize(self, self._backend.forget_weights).atexit = False
        self._settings = torch_private.tracing_settings(constant_floats=True)
        self._settled: Settled | None = None
        self._run: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or torch_private.is_traced():
            return self._model(*arguments, **keywords)  # whoever traces it needs to see the model itself
        if self._root is not None and self._root.training:
            refuse_training(self._root)
        if self._watcher.refuses_any:
            with self._first_call:  # threads that start together share one compilation
                if self._watcher.refuses_any:
                    with torch_private.without_nnpack():
                        result = self._call(arguments, keywords)
                    self._watcher.refuses_any = False
                    return result
        return self._call(arguments, keywords)

    def _entry(self) -> Callable[..., Any]:
        """Once a model's layers have changed they may change again, so Dynamo then guards them itself."""
        if self._run is None or (self._settled and not self._settled.still_holds()):
            is_first = self._run is None
            self._backend.forget_weights()
            self._run = _compiled(
                self._model, self._backend, self._watcher, is_first and self._root is not None
            )
            self._settled = Settled(self._root) if is_first and self._root is not None else None
        return self._run

    def _call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        run = self._entry()
        if self._watcher.has_seen_training():
            self._backend.forget_weights()
        graphs, lowerings = len(self._backend.graphs), self._backend.lowerings
        try:
            with torch.no_grad(), self._settings[0], self._settings[1]:
                result = run(*arguments, **keywords)
        except Exception:
            refusal, self._watcher.refusal = self._watcher.refusal, None
            if refusal is None:
                raise
            if self._root is not None:
                refuse_training(self._root)  # which knows the layer's name
            raise refusal from None  # Dynamo has wrapped it in an error of its own
        if self._backend.lowerings > lowerings:
            self._watcher.watch_counters()
        if len(self._backend.graphs) > graphs or not self._examples:
            self._examples.append(Example.of(arguments, keywords))
            if len(self._examples) == _CALLS_WITH_CONSTANT_FLOATS:
                self._settings = torch_private.tracing_settings(constant_floats=False)
        return result

    @property
    def choices(self) -> list[str]:
        """What runs each layer that has been compiled so far, at the size that was planned last."""
        return self._backend.choices()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file for `convlab.load`. It takes the kinds of arguments that calls have had so far."""
        if self._root is not None:
            refuse_training(self._root)
        save(self._model, self._examples, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles anew."""
        return CompiledFunction, (self._model,)


def _compiled(
    compiled_model: Callable[..., Any], backend: Backend, watcher: Watcher, is_settled: bool
) -> Any:
    def run_model(*arguments: Any, **keywords: Any) -> Any:
        return compiled_model(*arguments, **keywords)  # `guards_to_keep` knows it by this name

    def filter_guards(guards: Sequence[Any]) -> list[bool]:
        watcher.inspect(guards)
        return guards_to_keep(guards) if is_settled else [True] * len(guards)

    return torch.compile(  # type: ignore[call-overload]  # its overloads omit the limits
        run_model,
        backend=backend,
        dynamic=True,
        recompile_limit=_MOST_COMPILATIONS,
        isolate_recompiles=True,
        options={"guard_filter_fn": filter_guards},
    )
