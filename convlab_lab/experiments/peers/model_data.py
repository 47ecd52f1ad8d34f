"""A model, its input and the right answer, with all that takes too long for each worker to make."""

import io
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import convlab
from convlab.ops.torch_private import freezing
from convlab_lab.experiments.peers import converting
from convlab_lab.experiments.peers.model_cases import COMPILED, INDUCTOR
from convlab_lab.experiments.peers.models import MODELS
from convlab_lab.experiments.peers.variants import MNN, NCNN
from convlab_lab.measure.checking import norm_error, relative_error
from convlab_lab.measure.subject import CaseFailed, Subject

TOLERANCE = 1e-3
# Of all gradients together. Rounding switches a few ReLUs, which moves torch's own by up to a third of this.
GRADIENT_TOLERANCE = 0.1
ONNX_FILE = "onnx"
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass
class ModelData:
    model: nn.Module
    input: Tensor
    answer: np.ndarray  # by eager torch in float64
    upstream: Tensor | None = None  # in training, the output's gradient
    gradients: Sequence[Tensor] = ()  # and the right ones of the parameters
    made: dict[str, Any] = field(default_factory=dict)  # each is a result, or the CaseFailed in its place
    seconds: dict[str, float] = field(default_factory=dict)

    def laid_out(self, layout: str) -> tuple[nn.Module, Tensor]:
        """A copy of the model, and the input. Torch has no channels-last format for a signal's weights."""
        model = deepcopy(self.model)
        if layout == "contiguous":
            return model, self.input
        if memory_format := _CHANNELS_LAST.get(self.input.dim()):
            model.to(memory_format=memory_format)  # type: ignore[call-overload]
        return model, self.input.movedim(1, -1).contiguous().movedim(-1, 1)

    def ready(self, what: str) -> Any:
        if isinstance(self.made[what], CaseFailed):
            raise self.made[what]
        return self.made[what]

    def subject(self, call: Callable[[], Any], foreign: bool) -> Subject:
        call()  # engines size their memory by the first call, and the harness makes only one before it times
        return Subject(call, self._error, TOLERANCE, foreign=foreign)

    def _error(self, result: Any) -> float:
        if not self.gradients:
            return relative_error(result, self.answer)
        output, *gradients = result
        share = norm_error(gradients, self.gradients)
        return float(np.max([relative_error(output, self.answer), share * TOLERANCE / GRADIENT_TOLERANCE]))


def training_step(model: nn.Module, input: Tensor, upstream: Tensor) -> tuple[Tensor, ...]:
    output = model(input)
    return output, *torch.autograd.grad(output, list(model.parameters()), upstream)


def for_training(name: str, seed: int) -> ModelData:
    model, input = MODELS[name](seed)
    with torch.no_grad():
        upstream = torch.randn(model(input).shape, generator=torch.Generator().manual_seed(seed))
    answer, *gradients = training_step(deepcopy(model.train()).double(), input.double(), upstream.double())
    return ModelData(model, input, answer.detach().numpy(), upstream, [each.float() for each in gradients])


def _by_inductor(data: ModelData) -> Callable[[], Tensor]:
    model, input = data.laid_out("channels_last")
    call = partial(torch.compile(model, dynamic=False, options={"size_asserts": False}), input)
    with freezing():
        call()
    return call


def _by_convlab(data: ModelData) -> Callable[[], Tensor]:
    model, input = data.laid_out("channels_last")
    compiled = convlab.compile(model)
    compiled(input)
    if not compiled.choices:
        raise RuntimeError("convlab.compile found no layer, so its time would be that of torch")
    return partial(compiled, input)


def _as_onnx(data: ModelData) -> bytes:
    program = torch.onnx.export(data.model, (data.input,), dynamo=True, verbose=False)
    assert program is not None
    return bytes(program.model_proto.SerializeToString())


def _for_mnn(data: ModelData) -> bytes:
    return converting.for_mnn(data.ready(ONNX_FILE), data.input.shape)


def _for_ncnn(data: ModelData) -> tuple[str, bytes]:
    traced = io.BytesIO()
    torch.jit.save(torch.jit.trace(data.model, data.input, check_trace=False), traced)
    return converting.for_ncnn(traced.getvalue(), data.input.shape)


_MAKERS = {ONNX_FILE: _as_onnx, MNN: _for_mnn, NCNN: _for_ncnn, INDUCTOR: _by_inductor, COMPILED: _by_convlab}


def _make_all(data: ModelData, threads: int) -> None:
    torch.set_num_threads(threads)
    for what, make in _MAKERS.items():
        start = time.perf_counter()
        try:
            with torch.no_grad():
                data.made[what] = make(data)
        except Exception as error:
            if what == COMPILED:
                raise  # a fault of ours fails the job
            data.made[what] = CaseFailed(f"{type(error).__name__}: {error}")
        data.seconds[what] = time.perf_counter() - start


def for_inference(name: str, seed: int, threads: int, kernels: str | None = None) -> ModelData:
    """`kernels` is the folder in which the operators have been built."""
    if kernels:
        os.environ["CONVLAB_CACHE"] = kernels
    model, input = MODELS[name](seed)
    with torch.no_grad():
        data = ModelData(model, input, deepcopy(model).double()(input.double()).numpy())
    # An OpenMP pool would not survive the workers' fork, and it ends with the thread that started it.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(_make_all, data, threads).result()
    torch.set_num_threads(1)
    return data
