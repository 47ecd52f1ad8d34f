"""`convlab.load`, and the module that it returns. Nothing here imports a tracer, so loading is quick."""

import math
import os
import pickle
import zipfile
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from convlab.ops import library
from convlab.ops.compiling import encoding
from convlab.ops.compiling.modes import TrainingMode
from convlab.ops.compiling.shared import Shared
from convlab.ops.compiling.structure import NotPlain, describe_call, leaves_by_place, rebuild
from convlab_base.errors import UserError

FORMAT = ("convlab model", 1)
_UNREADABLE = (
    *(zipfile.BadZipFile, pickle.UnpicklingError, EOFError, OSError),
    *(RuntimeError, LookupError, TypeError, ValueError),
)


def load(path: str | os.PathLike[str]) -> "LoadedModel":
    """The model that `compile(model).save(path)` wrote. The file holds code, so you must trust it."""
    with open(path, "rb") as file:  # noqa: PTH123 (so that only a missing file raises OSError)
        try:
            if zipfile.ZipFile(file).testzip():  # torch does not check them
                raise UserError(f"{path} is damaged: a checksum does not match. Copy or save it again.")
            file.seek(0)
            contents = torch.load(file, weights_only=True)
            name, version = contents["format"]
        except _UNREADABLE:
            name = None
    if name != FORMAT[0]:
        raise UserError(f"{path} is not a file that a compiled model's save() wrote, or it was cut short.")
    if version > FORMAT[1]:
        raise UserError(
            f"{path} has format {version}, and this convlab reads formats up to {FORMAT[1]}. Upgrade convlab."
        )
    kernels = contents.pop("kernels")
    try:
        library.load_or_adopt(kernels["code"].numpy().tobytes(), kernels["sources"])
    except library.CannotBuild as error:
        raise UserError(f"cannot run {path}: {error}") from error
    return LoadedModel(contents)


class _Call:
    """One kind of call: its arguments, the sizes that it takes, and its program."""

    def __init__(self, saved: dict[str, Any], parameters: Sequence[str], shared: Shared) -> None:
        self._saved, self._leaves = saved, _named_leaves(saved["arguments"], parameters)
        self._conditions = [compile(text, "<condition>", "eval") for text in saved["conditions"]]
        self.program = encoding.decode(saved["program"], shared)

    def in_order(self, leaves: dict[str, Any], tensors: list[Tensor]) -> list[Tensor] | str:
        """The tensors as the program takes them, or why it cannot."""
        if leaves.keys() != self._leaves.keys():
            return f"it was saved for the arguments {', '.join(self._leaves)}, and got {', '.join(leaves)}"
        ordered, places = [], []
        for place, (kind, content) in self._leaves.items():
            given = leaves[place]
            if kind == "constant":
                if given != (kind, content) or type(given[1]) is not type(content):
                    return f"it was saved for {place}={content!r}"
                continue
            expected = self._saved["tensors"][content]
            tensor = tensors[given[1]] if given[0] == "leaf" else None
            if tensor is None or (tensor.dtype, tensor.device, tensor.dim()) != expected:
                found = repr(given[1]) if tensor is None else _kind(tensor.dtype, tensor.device, tensor.dim())
                return f"{place} must be {_kind(*expected)}, but is {found}"
            ordered.append(tensor.resolve_neg())
            places.append(place)
        names = {"math": math, "torch": torch, "sizes": [tensor.shape for tensor in ordered]}
        for text, condition in zip(self._saved["conditions"], self._conditions, strict=True):
            if not eval(condition, names):
                for index, place in enumerate(places):
                    text = text.replace(f"sizes[{index}]", f"{place}.shape")
                return f"it needs {text}, and got the shapes {[tuple(each) for each in names['sizes']]}"  # type: ignore[attr-defined]
        return ordered

    def was_traced_like(self, tensors: list[Tensor]) -> bool:
        """Whether they have the saved memory formats, which the results follow."""
        return bool(list(map(Tensor.is_contiguous, tensors)) == self._saved["contiguous"])

    def __call__(self, tensors: list[Tensor]) -> Any:
        saved = self._saved
        inputs = [
            source and (tensors[source[1]] if source[0] == "tensor" else tensors[source[1]].shape[source[2]])
            for source in saved["inputs"]
        ]
        outputs = self.program(inputs)[: saved["outputs"]]
        return rebuild(saved["result"], [*outputs, *tensors, *map(Tensor.clone, saved["constants"])])


def _kind(dtype: torch.dtype, device: torch.device, rank: int) -> str:
    return f"a {dtype} tensor of {rank} dimensions on {device}"


def _named_leaves(description: Any, parameters: Sequence[str]) -> dict[str, Any]:
    """An argument is the same one by its position and by its name."""
    names = dict(enumerate(parameters))
    return leaves_by_place(("dict", {names.get(key, key): item for key, item in description[1].items()}))


class LoadedModel(nn.Module):
    """It has no parameters, as the file holds them folded into its layers."""

    def __init__(self, contents: dict[str, Any]) -> None:
        super().__init__()
        shared, self._contents = Shared(), contents
        self._calls = [_Call(saved, contents["parameters"], shared) for saved in contents["calls"]]
        self.eval()

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        if self.training:
            raise TrainingMode("the model")
        found, reasons = self._best_call(arguments, keywords)
        if not found:
            raise ValueError(
                f"the saved model cannot take this call: {'; or '.join(dict.fromkeys(reasons))}. Change the "
                "call. Or, if the original model takes it, make it on the compiled model and save that again."
            )
        call, tensors = found
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return call(tensors)

    def was_saved_for(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
        found, _ = self._best_call(arguments, keywords)
        return bool(found and found[0].was_traced_like(found[1]))

    @property
    def choices(self) -> list[str]:
        """What runs each layer, at the size that was planned last."""
        return [layer.choice for call in self._calls for layer in call.program.layers if layer.choice]

    def _best_call(
        self, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> tuple[tuple[_Call, list[Tensor]] | None, list[str]]:
        """A saved call that fits, in memory format too if one does, with its tensors. Or why none fits."""
        try:
            description, tensors = describe_call(arguments, keywords)
        except NotPlain as error:
            return None, [f"{error}, and it takes only tensors, numbers, strings and None"]
        leaves = _named_leaves(description, self._contents["parameters"])
        first, reasons = None, []
        for call in self._calls:
            ordered = call.in_order(leaves, tensors)
            if isinstance(ordered, str):
                reasons.append(ordered)
            elif call.was_traced_like(ordered):
                return (call, ordered), []
            else:
                first = first or (call, ordered)
        return first, reasons

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedModel, (self._contents,)
