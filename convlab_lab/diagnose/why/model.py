"""In a worker: the user's model, one step of it, and the check of a step against the unchanged model's."""

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from convlab_base.errors import UserError
from convlab_lab.measure.checking import norm, norm_error, relative_error
from convlab_lab.measure.leaves import as_array
from convlab_lab.measure.subject import CaseFailed, CaseSkipped, CaseWrong, Context, Subject
from convlab_lab.measure.user_code import blamed_on, import_file

NEGLIGIBLE = 1e-30  # results this small are zero for a model's purposes
SMALL_GRADIENT = 1e-3  # of the largest. A bias before a normalisation has one that is all rounding
NUDGE = 1e-6  # what another order of summation does to a float32 value


class Step(NamedTuple):
    outputs: list[Any]
    gradients: list[Any]


class Difference(NamedTuple):
    output: float  # the largest error over the largest magnitude, in the worst output
    gradient: float  # the norm of the error over the gradient's norm, in the worst gradient


# One value that rounds to the other side of a ReLU's zero moves a gradient far more than an output.
ROUNDING = Difference(1e-3, 0.02)
CHANGED = Difference(0.1, 0.25)  # the most that is ever let pass: with 16 bits, or a remedy that says so


@dataclass
class Model:
    target: str
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    train: bool
    trained: list[Tensor] = field(default_factory=list)  # the tensors that get gradients
    upstream: list[Tensor] = field(default_factory=list)  # the gradients of the outputs
    has_dropout: bool = False
    answer: Step = Step([], [])  # noqa: RUF009
    tolerance: Difference = ROUNDING

    @property
    def modules(self) -> list[nn.Module]:
        return list(self.function.modules()) if isinstance(self.function, nn.Module) else []

    @property
    def inputs(self) -> list[Tensor]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Tensor)]

    @property
    def parameters(self) -> list[Tensor]:
        return list(self.function.parameters()) if self.modules else []

    def forward(self, run: Callable[..., Any] | None = None) -> list[Any]:
        torch.default_generator.manual_seed(0)
        with torch.set_grad_enabled(self.train):
            return list(leaves((self.function if run is None else run)(*self.args, **self.kwargs)))

    def step(self, run: Callable[..., Any] | None = None) -> Step:
        """One call of `run`, or of the model as it is, and in training the backward pass."""
        with blamed_on(self.target):
            outputs = self.forward(run)
            if not self.train:
                return Step(outputs, [])
            torch.autograd.backward(_differentiable(outputs), self.upstream)
        gradients = [tensor.grad for tensor in self.trained]
        for tensor in self.trained:
            tensor.grad = None
        return Step(outputs, gradients)

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        """Which values are dropped depends on the layout, so a step that drops any cannot be compared."""
        paused = [m for m in self.modules if self.has_dropout and not hasattr(m, "running_mean")]
        modes = [module.training for module in paused]
        for module in paused:
            module.training = False
        yield
        for module, mode in zip(paused, modes, strict=True):
            module.training = mode

    def difference(self, step: Step) -> Difference:
        outputs, gradients = (list(map(_array, tensors)) for tensors in step)
        if _shapes([*outputs, *gradients]) != _shapes([*self.answer.outputs, *self.answer.gradients]):
            return Difference(math.inf, math.inf)
        floor = max([NEGLIGIBLE, *(SMALL_GRADIENT * norm([answer]) for answer in self.answer.gradients)])
        pairs = zip(outputs, self.answer.outputs, strict=True)
        output = max((relative_error(found, answer, NEGLIGIBLE) for found, answer in pairs), default=0)
        pairs = zip(gradients, self.answer.gradients, strict=True)
        return Difference(output, max((norm_error([a], [b], floor) for a, b in pairs), default=0))


def leaves(value: Any) -> Iterator[Any]:
    """The tensors, arrays and numbers within a value."""
    if isinstance(value, Tensor | np.ndarray | np.number | int | float):
        yield value
    elif isinstance(value, Mapping):
        yield from leaves(list(value.values()))
    elif dataclasses.is_dataclass(value):
        yield from leaves([getattr(value, part.name) for part in dataclasses.fields(value)])
    elif isinstance(value, Sequence) and not isinstance(value, str | bytes):
        for item in value:
            yield from leaves(item)


def _array(value: Any) -> np.ndarray:
    """A gradient that is missing becomes NaN."""
    return as_array(math.nan if value is None else value)


def _copied(step: Step) -> Step:
    return Step(*([_array(tensor).copy() for tensor in tensors] for tensors in step))


def _shapes(arrays: list[np.ndarray]) -> list[tuple[int, ...]]:
    return [array.shape for array in arrays]


def _differentiable(outputs: list[Any]) -> list[Tensor]:
    return [output for output in outputs if isinstance(output, Tensor) and output.requires_grad]


def _reached_from(outputs: list[Tensor]) -> list[Tensor]:
    """The tensors that get gradients. A plain function has no `parameters()` to ask."""
    nodes: list[Any] = [output.grad_fn for output in outputs]
    seen: dict[Any, None] = {}
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen[node] = None
            nodes += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


def _prepare_backward(model: Model) -> None:
    if not (outputs := _differentiable(model.forward())):
        for tensor in model.inputs:
            tensor.requires_grad_(tensor.is_floating_point())
        outputs = _differentiable(model.forward())
    if not outputs:
        raise ValueError("--train needs an output that has a gradient, by a parameter or by an input")
    state = torch.get_rng_state()
    model.has_dropout = bool(model.modules) and not torch.equal(state, torch.manual_seed(0).get_state())
    model.upstream = [torch.randn(output.shape, dtype=output.dtype) for output in outputs]
    with model.without_dropout():
        model.trained = _reached_from(_differentiable(model.forward()))
    for tensor in model.trained:
        tensor.grad = None


def _tolerance(model: Model) -> Difference:
    """A deep model can magnify rounding, most of all in its gradients, so this measures by how much."""
    tensors = [t for t in (*model.inputs, *model.parameters, *model.trained) if t.is_floating_point()]
    if any(tensor.element_size() < 4 for tensor in tensors):
        return Difference(0.05, CHANGED.gradient)
    if not model.train:
        return ROUNDING
    saved = [tensor.detach().clone() for tensor in model.trained]
    for tensor in model.trained:
        tensor.detach().mul_(1 + NUDGE * torch.randn(tensor.shape))
    moved = model.difference(model.step()).gradient
    for tensor, values in zip(model.trained, saved, strict=True):
        tensor.detach().copy_(values)
    return ROUNDING._replace(gradient=min(CHANGED.gradient, max(ROUNDING.gradient, 3 * moved)))


@contextmanager
def refused_as(target: str) -> Iterator[None]:
    """For a nursery, where a failure of the user's code ends the command."""
    try:
        with blamed_on(target):
            yield
    except (CaseFailed, CaseSkipped) as failure:
        raise UserError(str(failure)) from failure


def made_by(target: str, train: bool) -> Model:
    name, _, function = target.rpartition(":")
    sys.path.insert(0, str(Path(name).absolute().parent if name.endswith(".py") else Path.cwd()))
    torch.manual_seed(0)  # each nursery makes the model again, and must get the same one
    module = import_file(Path(name).stem, name) if name.endswith(".py") else import_module(name)
    made = getattr(module, function)()
    torch.set_num_threads(1)  # whatever the function chose: a pool of threads would not survive a fork
    if not (isinstance(made, tuple | list) and len(made) == 2 and callable(made[0])):
        raise TypeError("the function must return (model, example inputs)")
    network, inputs = made
    if isinstance(network, nn.Module):
        network.train(train)
    if isinstance(inputs, Mapping) and all(isinstance(key, str) for key in inputs):
        return Model(target, network, (), dict(inputs), train)
    return Model(target, network, tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}, train)


def load(target: str, train: bool) -> Model:
    with refused_as(target):
        model = made_by(target, train)
        if train:
            _prepare_backward(model)
        with model.without_dropout():
            model.answer = _copied(model.step())
            arrays = [*model.answer.outputs, *model.answer.gradients]
            if not arrays or not all(np.isfinite(array).all() for array in arrays):
                raise ValueError(
                    "the model must return tensors of finite numbers"
                    f"{', with finite gradients' * train}, so that changes can be checked"
                )
            model.tolerance = _tolerance(model)
    return model


def whole(
    model: Model,
    context: Context,
    lines: Sequence[str] = (),
    changes_results: bool = False,
    builds: bool = False,
) -> Subject:
    """The model after `lines`. They are those that the user is given, so what is pasted is what was timed."""
    names = {"model": model.function}
    with blamed_on("this remedy"):
        exec("\n".join(lines), names)
    run = names.get("run", names["model"])
    tolerance = CHANGED if changes_results else model.tolerance
    if builds:
        model.step(run)  # here, where the time limit is that for compiling

    def error(step: Step) -> float:
        with model.without_dropout():
            difference = model.difference(model.step(run) if model.has_dropout else step)
        context.notes["difference"] = list(difference)
        for what, found, most in zip(("outputs", "gradients"), difference, tolerance, strict=True):
            if found > most:
                raise CaseWrong(f"the {what} differ by {found:.2g}, where {most:.2g} is allowed")
        return difference.output

    return Subject(lambda: model.step(run), error, tolerance.output)
