"""Writes a model to one file: a program for each kind of call, and the kernels that run them.

Each call is traced again, as one graph in which everything but the arguments' tensors is constant.
"""

import contextlib
import inspect
import os
import re
import tempfile
import traceback
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from convlab.ops import library, torch_private
from convlab.ops.compiling import encoding
from convlab.ops.compiling.loading import FORMAT, LoadedModel
from convlab.ops.compiling.lowering import lower
from convlab.ops.compiling.modes import Watcher
from convlab.ops.compiling.shared import Shared
from convlab.ops.compiling.structure import NotPlain, describe, describe_call, rebuild
from convlab.ops.compiling.tracing import Traced, compiled_by
from convlab_base.errors import UserError


class Example(NamedTuple):
    description: Any
    tensors: list[Tensor]
    obstacle: str = ""

    @staticmethod
    def of(arguments: Sequence[Any], keywords: dict[str, Any]) -> "Example":
        try:
            description, tensors = describe_call(arguments, keywords)
        except NotPlain as error:
            return Example(None, [], str(error))
        return Example(description, [tensor.detach().clone() for tensor in tensors])

    def with_batch(self, size: int) -> "Example":
        """Its first sample so many times, in each tensor that has the batch."""
        batch = next((len(tensor) for tensor in self.tensors if tensor.dim()), 0)
        tensors = [
            tensor[[0] * size] if batch and tensor.shape[:1] == (batch,) else tensor
            for tensor in self.tensors
        ]
        return self._replace(tensors=tensors)

    def call(self) -> tuple[list[Any], dict[str, Any], list[Tensor]]:
        """The arguments and keywords, with new copies of the tensors, and those."""
        tensors = [tensor.clone() for tensor in self.tensors]
        given = rebuild(self.description, tensors)
        arguments = [value for key, value in given.items() if isinstance(key, int)]
        return arguments, {key: value for key, value in given.items() if isinstance(key, str)}, tensors


def save(model: Callable[..., Any], examples: Sequence[Example], path: str | os.PathLike[str]) -> None:
    if not examples:
        raise UserError(
            f"cannot save {path} yet. Call the compiled model once first, so that its arguments are known."
        )
    contents: dict[str, Any] = {"format": FORMAT, "parameters": _parameters(model), "calls": []}
    shared = Shared()  # so that the programs' equal weights are written once

    def add(example: Example) -> None:
        if example.obstacle:
            raise NotPlain(example.obstacle)
        if not LoadedModel(contents).was_saved_for(*example.call()[:2]):
            contents["calls"].append(_Tracer(model, example).saved_call(shared))

    try:
        for example in examples:
            add(example)
            for size in (1, 2):  # with channels-last tensors, torch traces a batch of one apart from the rest
                with contextlib.suppress(NotPlain):  # the model itself takes no such batch
                    add(example.with_batch(size))
    except NotPlain as error:
        raise UserError(f"cannot save {path}, as the model would not be whole: {error}") from error.__cause__
    code = torch.frombuffer(bytearray(library.loaded_code()), dtype=torch.uint8)
    contents["kernels"] = {"sources": library.sources_digest(), "code": code}
    # A failed write must not cost the user the file that was there.
    try:
        with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
            torch.save(contents, draft := Path(folder) / "model")
            draft.replace(path)
    except OSError as error:  # which names the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _parameters(model: Callable[..., Any]) -> list[str]:
    """The names by which positional arguments may be passed too."""
    try:
        signature = inspect.signature(model.forward if isinstance(model, nn.Module) else model)
    except ValueError:  # a builtin
        return []
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [name for name, parameter in signature.parameters.items() if parameter.kind in positional]


class _Size(int):
    """A size that the graph returns, which its identity tells from an equal constant."""


class _Tracer:
    """Dynamo's backend for one example."""

    def __init__(self, model: Callable[..., Any], example: Example) -> None:
        self._model, self._example = model, example
        self._names: list[str] = []  # of the graph's inputs
        self._inputs: Sequence[Any] = ()  # and their values in the last run
        self._outputs: list[Any] = []
        self._assumed: list[dict[str, Any]] = []  # by each compilation, of numbers, flags and text

    def __call__(self, captured: GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        self._names = torch_private.input_names(captured)

        def make(traced: Traced, module: GraphModule) -> Callable[[list[Any]], Any]:
            self._traced, self._symbolic = traced, torch_private.symbolic_inputs(module)
            return lambda inputs: module(*inputs)

        compiled = compiled_by(captured, inputs, make)

        def run(*inputs: Any) -> Any:
            self._inputs = inputs
            self._outputs = [_Size(each) if type(each) is int else each for each in compiled(*inputs)]
            return self._outputs

        return run

    def saved_call(self, shared: Shared) -> dict[str, Any]:
        result, tensors = self._trace()
        given = [self._inputs[source] for source in self._traced.sources]  # type: ignore[index]
        positions = {id(tensor): index for index, tensor in enumerate(tensors)}
        taken = {index: positions[id(each)] for index, each in enumerate(given) if id(each) in positions}
        others = {index: each for index, each in enumerate(given) if index not in taken}
        weights = {index: each.detach().clone() for index, each in others.items() if isinstance(each, Tensor)}
        for index in self._traced.written & weights.keys():
            raise NotPlain(f"it writes to {self._name(index)}")
        symbolic = {position: self._symbolic[index] for index, position in taken.items()}
        inputs = [
            ("tensor", taken[index]) if index in taken else torch_private.place_of_size(value, symbolic)
            for index, value in enumerate(self._symbolic)
        ]
        program = lower(self._traced.graph, self._traced.attributes, weights, shared)
        return {
            "arguments": self._example.description,
            "tensors": [(tensor.dtype, tensor.device, tensor.dim()) for tensor in tensors],
            "contiguous": [tensor.is_contiguous() for tensor in tensors],
            "conditions": torch_private.conditions_on_sizes(symbolic),
            "inputs": inputs,
            "program": encoding.encode(program),
            **self._describe_result(result, tensors),
        }

    def _trace(self) -> tuple[Any, list[Tensor]]:
        """Runs it twice, which shows whether one call leaves something behind for the next."""
        model = self._model

        def run_whole_model(arguments: Any, keywords: Any, tensors: Any) -> Any:
            used = [tensor.new_empty(0) for tensor in tensors]  # so that each is an input of the graph
            return model(*arguments, **keywords), used

        # Dynamo keeps what it compiles with the code, so a copy of that takes it all away again.
        function = types.FunctionType(
            run_whole_model.__code__.replace(), globals(), closure=run_whole_model.__closure__
        )
        options: Any = {"guard_filter_fn": self._note_guards}
        run = torch.compile(function, backend=self, dynamic=False, fullgraph=True, options=options)
        settings, earlier = torch_private.tracing_settings(constant_floats=True), None
        for _ in range(2):
            arguments, keywords, tensors = self._example.call()
            for tensor in tensors:
                torch_private.let_sizes_vary(tensor)
            try:
                with torch.no_grad(), settings[0], settings[1], torch_private.without_nnpack():
                    result = run(arguments, keywords, tensors)[0]
            except torch_private.tracing_error() as error:
                raise NotPlain(_reason(error)) from error
            if len(self._assumed) > 1:
                first, second = self._assumed
                changed = [_readable(name) for name in second if first.get(name, first) != second[name]]
                raise NotPlain(f"{', '.join(changed) or 'an attribute'} changes from call to call")
            for name, old, new in zip(self._names, earlier or self._inputs, self._inputs, strict=True):
                if isinstance(new, Tensor) and new is not old and not any(new is each for each in tensors):
                    raise NotPlain(f"{_readable(name)} changes from call to call")
            earlier = self._inputs
        return result, tensors

    def _note_guards(self, guards: Sequence[Any]) -> list[bool]:
        self._assumed.append(
            {each.name: each.value for each in guards if isinstance(each.value, int | float | str)}
        )
        Watcher().inspect(guards)
        return [True] * len(guards)

    def _describe_result(self, result: Any, tensors: list[Tensor]) -> dict[str, Any]:
        """Its leaves are the graph's outputs, then the arguments' tensors, and then constant tensors."""
        leaves, constants, found = [*self._outputs, *tensors], [], set()

        def number(value: Any) -> int | None:
            if isinstance(value, Tensor) and not any(value is leaf for leaf in leaves):
                leaves.append(value)
                constants.append(value.detach().clone())
            index = next((index for index, leaf in enumerate(leaves) if leaf is value), None)
            found.add(index)
            return index

        description = describe(result, number, "the result")
        if any(not isinstance(each, Tensor) and i not in found for i, each in enumerate(self._outputs)):
            raise NotPlain("it keeps a number that it computes, or returns it in an object of its own")
        return {"result": description, "outputs": len(self._outputs), "constants": constants}

    def _name(self, index: int) -> str:
        return _readable(self._names[self._traced.sources[index]])  # type: ignore[index]


def _readable(source: str) -> str:
    """From L['model']._modules['head']._buffers['count'] to model.head.count."""
    return re.sub(r"(?:^[LG]|\._(?:modules|buffers|parameters))\['([^']*)'\]", r".\1", source).lstrip(".")


def _reason(error: BaseException) -> str:
    error = getattr(error, "inner_exception", error)
    frames = getattr(error, "real_stack", None) or []
    own = [frame for frame in frames if not frame.filename.startswith(str(Path(torch.__file__).parent))]
    place = "".join(traceback.format_list(own[-1:])).rstrip()
    return str(error).strip().partition("\n")[0] + (f", at\n{place}" if place else "")
