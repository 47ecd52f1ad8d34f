"""A convolution workload's tensors and right answer."""

import math
import mmap
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convlab_base.errors import UserError
from convlab_lab.config.workload import Workload
from convlab_lab.convolution import reference
from convlab_lab.measure import checking
from convlab_lab.measure.subject import Context, Subject
from convlab_lab.portable.apart import apart


def placed(array: np.ndarray, context: Context) -> np.ndarray:
    """A copy at an address that differs from round to round, since forked workers share one layout."""
    offset = 64 * random.Random(context.seed + array.size).randrange(64)
    memory = mmap.mmap(-1, offset + array.nbytes, flags=mmap.MAP_PRIVATE)
    copy = np.frombuffer(memory, array.dtype, array.size, offset).reshape(array.shape)
    copy[...] = array
    return copy


@dataclass
class ConvData:
    """The arrays have two or three axes of pixels. For 16-bit types they are float32, already rounded."""

    workload: Workload
    input: np.ndarray
    weight: np.ndarray
    bias: np.ndarray | None
    answer: np.ndarray
    upstream: np.ndarray | None = None  # in training, the output's gradient
    gradients: Sequence[np.ndarray] = ()  # and the right ones of the input, the weight and any bias

    def error(self, result: Any) -> float:
        """In training, a result is the output followed by the gradients, and the worst of them counts."""
        if not self.gradients:
            return checking.relative_error(result, self.answer)
        answers = (self.answer, *self.gradients)
        return max(map(checking.relative_error, result, answers)) if len(result) == len(answers) else math.inf

    def subject(self, call: Callable[[], Any], least_tolerance: float = 0.0, **extras: Any) -> Subject:
        """`least_tolerance` is what an algorithm states for float32, where that exceeds a direct sum's."""
        dtype, terms = self.workload.dtype, self.workload.terms
        if self.gradients:  # a weight's gradient sums over the batch and the pixels
            terms = max(terms, self.answer[:, 0].size)
        stated = least_tolerance * min(1.0, checking.EPSILON[dtype] / checking.EPSILON["float32"])
        tolerance = max(checking.tolerance(dtype, terms), stated)
        return Subject(call, self.error, tolerance, **extras)


def _values(source: Any, shape: tuple[int, ...], dtype: str, generator: np.random.Generator) -> np.ndarray:
    if not isinstance(source, Path):
        values = generator.standard_normal(shape)
    elif source.suffix.lower() == ".npy":
        values = np.load(source, allow_pickle=False)
    else:
        import torch

        values = torch.load(source, map_location="cpu", weights_only=True).detach().double().numpy()
    if dtype == "bfloat16":
        import torch

        values = torch.tensor(values).bfloat16().float().numpy()
    elif dtype == "float16":
        values = values.astype(np.float16)
    if not np.isfinite(values).all():
        raise UserError(f"{source}: holds NaN or infinity as {dtype}, so no result could be checked.")
    return np.ascontiguousarray(values.reshape(shape), np.float64 if dtype == "float64" else np.float32)


def make(workload: Workload, seed: int) -> ConvData:
    generator, dtype = np.random.default_rng(seed), workload.dtype
    input = _values(workload.input, workload.input_shape, dtype, generator)
    weight = _values(workload.weight, workload.weight_shape, dtype, generator)
    bias = _values(workload.bias, (workload.filters,), dtype, generator) if workload.bias else None
    data = ConvData(workload, input, weight, bias, reference.convolve(input, weight, bias, workload))
    if workload.training:
        data.upstream = _values(None, workload.output_shape, dtype, generator)
        data.gradients = reference.gradients(input, weight, data.upstream, workload)
    return data


def make_apart(workload: Workload, seed: int) -> ConvData:
    """For a user's kernel. The reference frees large blocks, which would hide the kernel's page faults."""
    # A failure is repeated in this process, where it can raise its error.
    [data] = apart(lambda restart: make(workload, seed)) or [make(workload, seed)]
    return data
