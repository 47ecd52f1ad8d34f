"""Gives a model's convolutions our kernels, and weights that are prepared once and not on every call.

Pickled models name the classes of this module, so they must stay here.
"""

import sys
from collections import Counter
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.utils.parametrize import is_parametrized

from convlab.ops.arguments import FORMS, Arguments, Form
from convlab.ops.conv import check_algorithm, convolve
from convlab.ops.plan import PREFER, Plans
from convlab.ops.torch_private import output_padding_of, pad_as_layer

Model = TypeVar("Model", bound=nn.Module)

_MOST_PLANS = 4  # input shapes for each layer
_MOST_NAMES = 3  # in the summary, for each reason


def optimize(model: Model, *, algorithm: str = "auto", verbose: bool = True) -> Model:
    """Speeds up every convolution layer of `model` in place, transposed ones included, and returns it.

    Parameters, hooks and `state_dict` keys stay as they are. Subclasses of torch's layers are left alone,
    as they may compute something else. A layer runs by `algorithm` (see `conv2d`) where that can do the
    call, and otherwise by "auto". If `verbose`, one line on stderr says what was converted and what was left.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"optimize takes a torch.nn.Module, not {type(model).__name__}")
    check_algorithm(algorithm)
    converted: Counter[str] = Counter()
    left: dict[str, list[str]] = {}
    for name, module in model.named_modules():
        reason = "parametrised" if is_parametrized(module) else f"of the subclass {type(module).__name__}"
        module.__class__ = _REPLACEMENTS.get(type(module), type(module))
        if isinstance(module, _Optimized):
            module.convlab_algorithm = algorithm if algorithm in ("auto", "torch") else PREFER + algorithm
            converted[type(module).__name__] += 1
        elif isinstance(module, tuple(_REPLACEMENTS)):
            left.setdefault(reason, []).append(name or "the model itself")
    if verbose:
        print(_summary(converted, left), file=sys.stderr)
    return model


def _summary(converted: Counter[str], left: dict[str, list[str]]) -> str:
    if not converted and not left:
        return (
            "convlab: optimize found no convolution layers. It does not reach calls of torch.nn.functional."
        )
    kinds = ", ".join(f"{count} {kind}" for kind, count in converted.items())
    reasons = "; ".join(
        f"{len(names)} {reason} ({', '.join(names[:_MOST_NAMES])}{', …' * (len(names) > _MOST_NAMES)})"
        for reason, names in left.items()
    )
    return f"convlab: optimize converted {kinds or 'no layers'}, and left {reasons or 'none'}."


class _Optimized(nn.Module):
    _form: ClassVar[Form]
    convlab_algorithm = "auto"
    _plans: Plans | None = None

    def _convolve(self: Any, input: Tensor, arguments: Arguments) -> Tensor:
        plans = None if is_compiling() else self._plans
        if plans is None and not is_compiling():
            plans = self._plans = Plans(_MOST_PLANS, keeps_weights=True)
        return convolve(self._form, input, self.weight, self.bias, arguments, self.convlab_algorithm, plans)

    def __getstate__(self) -> dict[str, Any]:
        # Prepared weights suit only this CPU, and are soon made again.
        return {name: value for name, value in super().__getstate__().items() if name != "_plans"}


class _Conv(_Optimized):
    def forward(self: Any, input: Tensor) -> Tensor:
        if self.padding_mode != "zeros":
            return self._convolve(pad_as_layer(self, input), (self.stride, 0, self.dilation, self.groups))
        return self._convolve(input, (self.stride, self.padding, self.dilation, self.groups))


class _ConvTranspose(_Optimized):
    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            return super().forward(input, output_size)  # which refuses
        extra = tuple(output_padding_of(self, input, output_size, self._form.dims))
        return self._convolve(input, (self.stride, self.padding, extra, self.groups, self.dilation))


class Conv1d(_Conv, nn.Conv1d):
    """An `nn.Conv1d` after `optimize`."""

    _form = FORMS[1, False]


class Conv2d(_Conv, nn.Conv2d):
    """An `nn.Conv2d` after `optimize`."""

    _form = FORMS[2, False]


class Conv3d(_Conv, nn.Conv3d):
    """An `nn.Conv3d` after `optimize`."""

    _form = FORMS[3, False]


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    """An `nn.ConvTranspose1d` after `optimize`."""

    _form = FORMS[1, True]


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    """An `nn.ConvTranspose2d` after `optimize`."""

    _form = FORMS[2, True]


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    """An `nn.ConvTranspose3d` after `optimize`."""

    _form = FORMS[3, True]


_REPLACEMENTS: dict[type, type] = {
    getattr(nn, layer.__name__): layer
    for layer in (Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)
}
