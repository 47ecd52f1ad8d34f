"""A convolution to time: its tensors and arguments, and the geometry that follows from them."""

import math
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from convlab.config.tensor_files import saved_shape
from convlab.config.types import Count, File, OneOrMany, Section, Whole

ITEM_BYTES = {"float64": 8, "float32": 4, "bfloat16": 2, "float16": 2}
Pair = tuple[int, int]
Tensor = Annotated[
    Annotated[Annotated[tuple[Count, ...], Field(min_length=2, max_length=4)], Tag("<shape>")]
    | Annotated[File, Tag("<file>")],
    Discriminator(lambda value: "<file>" if isinstance(value, str | Path) else "<shape>"),
]
Padding = Annotated[
    Annotated[Literal["same", "valid"], Tag("<word>")] | Annotated[OneOrMany[Whole], Tag("<sizes>")],
    Discriminator(lambda value: "<word>" if isinstance(value, str) and value.isalpha() else "<sizes>"),
]
Bias = Annotated[
    Annotated[bool, Tag("<switch>")] | Annotated[File, Tag("<file>")],
    Discriminator(lambda value: "<file>" if "." in str(value) else "<switch>"),
]


@cache
def _saved_shape(path: Path, modified: int) -> tuple[int, ...]:
    return saved_shape(path)


def shape_of(tensor: tuple[int, ...] | Path) -> tuple[int, ...]:
    return _saved_shape(tensor, tensor.stat().st_mtime_ns) if isinstance(tensor, Path) else tensor


def _layout(value: Any) -> Any:
    return value.replace("-", "_") if isinstance(value, str) else value


class Workload(Section):
    """The arguments of F.conv2d or F.conv1d. The properties see a 1-D convolution as one row of a 2-D one."""

    input: Tensor
    weight: Tensor
    bias: Bias = False
    stride: OneOrMany[Count] = (1,)
    padding: Padding = (0,)
    dilation: OneOrMany[Count] = (1,)
    groups: Count = 1
    dtype: Literal["float32", "float64", "bfloat16", "float16"] = "float32"
    layout: Annotated[Literal["contiguous", "channels_last"], BeforeValidator(_layout)] = "contiguous"

    @model_validator(mode="after")
    def _check(self) -> Self:
        given, weight = shape_of(self.input), shape_of(self.weight)
        if len(weight) not in (3, 4) or len(weight) - len(given) not in (0, 1) or 0 in given + weight:
            raise ValueError(
                f"input {list(given)} and weight {list(weight)} make no convolution. "
                "Give [batch, channels, height, width] and [filters, channels / groups, height, width]."
            )
        for key in ("stride", "padding", "dilation"):
            value = getattr(self, key)
            if isinstance(value, tuple) and len(value) not in (1, self.dimensions):
                raise ValueError(f"{key} needs one number, or one for each of {self.dimensions} dimensions.")
        if self.input_shape[1] != weight[1] * self.groups or weight[0] % self.groups:
            raise ValueError(
                f"weight {list(weight)} in {self.groups} group(s) does not fit "
                f"an input of {self.input_shape[1]} channels."
            )
        if isinstance(self.bias, Path) and shape_of(self.bias) != weight[:1]:
            raise ValueError(f"bias must hold one number for each of the {weight[0]} filters.")
        if self.padding == "same" and self.strides != (1, 1):
            raise ValueError('padding "same" needs stride 1.')
        if self.layout == "channels_last" and self.dimensions == 1:
            raise ValueError("channels_last needs a 2-D convolution.")
        if min(self.output_shape) < 1:
            raise ValueError(
                f"the kernel {list(weight[2:])} is larger than its input {list(given[-self.dimensions :])}. "
                "Shrink it or add padding."
            )
        return self

    @property
    def dimensions(self) -> int:
        return len(shape_of(self.weight)) - 2

    def _pair(self, values: tuple[int, ...], neutral: int) -> Pair:
        return (neutral if self.dimensions == 1 else values[0], values[-1])

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        *outer, channels = shape_of(self.input)[: -self.dimensions]
        return (math.prod(outer), channels, *self._pair(shape_of(self.input)[-self.dimensions :], 1))

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        filters, channels, *kernel = shape_of(self.weight)
        return (filters, channels, *self._pair(tuple(kernel), 1))

    @property
    def strides(self) -> Pair:
        return self._pair(self.stride, 1)

    @property
    def dilations(self) -> Pair:
        return self._pair(self.dilation, 1)

    @property
    def reach(self) -> Pair:
        """The kernel's extent, dilation included."""
        rows, columns = ((k - 1) * d + 1 for k, d in zip(self.weight_shape[2:], self.dilations, strict=True))
        return rows, columns

    @property
    def margins(self) -> tuple[Pair, Pair]:
        """The padding above and below, and left and right."""
        if self.padding == "same":
            rows, columns = (((extent - 1) // 2, extent // 2) for extent in self.reach)
            return rows, columns
        above, left = self._pair((0,) if self.padding == "valid" else self.padding, 0)
        return (above, above), (left, left)

    @property
    def padded(self) -> Pair:
        return self.input_shape[2] + sum(self.margins[0]), self.input_shape[3] + sum(self.margins[1])

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        rows, columns = ((self.padded[axis] - self.reach[axis]) // self.strides[axis] + 1 for axis in (0, 1))
        return self.input_shape[0], self.weight_shape[0], rows, columns

    @property
    def terms(self) -> int:
        """How many products one output sums."""
        return math.prod(self.weight_shape[1:])

    @property
    def flops(self) -> int:
        """Of the direct algorithm, taps in the padding included: the usual yardstick for every algorithm."""
        return 2 * math.prod(self.output_shape) * self.terms

    @property
    def bytes(self) -> int:
        shapes = (self.input_shape, self.weight_shape, self.output_shape)
        return sum(map(math.prod, shapes)) * ITEM_BYTES[self.dtype]

    @property
    def unfold_bytes(self) -> int:
        """One group's im2col matrix."""
        batch, _, rows, columns = self.output_shape
        return batch * rows * columns * self.terms * ITEM_BYTES[self.dtype]

    @property
    def is_plain(self) -> bool:
        optional = (self.strides, self.dilations, self.margins, self.groups, self.bias)
        return optional == ((1, 1), (1, 1), ((0, 0), (0, 0)), 1, False)

    @property
    def files(self) -> list[Path]:
        return [tensor for tensor in (self.input, self.weight, self.bias) if isinstance(tensor, Path)]
