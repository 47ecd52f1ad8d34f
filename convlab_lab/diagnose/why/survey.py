"""In a worker: all that `why` learns of a model before it changes anything."""

from collections import UserDict
from dataclasses import asdict
from typing import Any

from torch import Tensor

from convlab_lab.diagnose.why.layers import LAST, convolutions
from convlab_lab.diagnose.why.model import Model, whole
from convlab_lab.diagnose.why.profiling import account_for
from convlab_lab.diagnose.why.remedies import Traits
from convlab_lab.measure.subject import Context, Subject


def _described(value: Any) -> dict[str, Any]:
    """As `Traits` has each input."""
    if isinstance(value, Tensor):
        return {"dims": value.dim(), "dtype": str(value.dtype).removeprefix("torch.")}
    if type(value) in (list, tuple):
        return {type(value).__name__: list(map(_described, value))}
    if isinstance(value, dict | UserDict):
        return {"dict": {str(key): _described(item) for key, item in value.items()}}
    return {}


def traits_of(model: Model, convolves: bool) -> Traits:
    tensors = [*model.inputs, *model.parameters]
    images = [tensor for tensor in tensors if tensor.dim() in LAST]
    return Traits(
        is_module=bool(model.modules),
        convolves=convolves,
        args=list(map(_described, model.args)),
        kwargs={key: _described(value) for key, value in model.kwargs.items()},
        dtypes=sorted({str(t.dtype).removeprefix("torch.") for t in tensors if t.is_floating_point()}),
        weight_dims=sorted({t.dim() for t in model.parameters if t.dim() in LAST}),
        all_contiguous=all(tensor.is_contiguous() for tensor in images),
        all_channels_last=all(t.is_contiguous(memory_format=LAST[t.dim()]) for t in images),
    )


def survey(model: Model, context: Context) -> Subject:
    if context.screening:
        account = account_for(model)
        convolves = any(row.convolves for row in account.rows)
        context.notes["account"] = asdict(account)
        context.notes["traits"] = asdict(traits_of(model, convolves))
        context.notes["convolutions"] = convolutions(model) if convolves else []
        context.notes["has_dropout"] = model.has_dropout
        context.notes["gradient_tolerance"] = model.tolerance.gradient
    return whole(model, context)
