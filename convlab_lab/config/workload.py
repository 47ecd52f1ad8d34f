"""A convolution to time: its tensors and arguments, and the geometry that follows from them."""

import math
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from convlab_lab.config.tensor_files import saved_shape
from convlab_lab.config.types import Count, File, OneOrMany, Section, Whole

ITEM_BYTES = {"float64": 8, "float32": 4, "bfloat16": 2, "float16": 2}
Sizes = tuple[int, ...]
Tensor = Annotated[
    Annotated[Annotated[tuple[Count, ...], Field(min_length=2, max_length=5)], Tag("<shape>")]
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
    """The arguments of F.conv1d, 2d or 3d, or of their transposed kin.

    The properties see a 1-D convolution as one row of a 2-D one, so they have two axes or three.
    """

    input: Tensor
    weight: Tensor
    bias: Bias = False
    stride: OneOrMany[Count] = (1,)
    padding: Padding = (0,)
    dilation: OneOrMany[Count] = (1,)
    groups: Count = 1
    dtype: Literal["float32", "float64", "bfloat16", "float16"] = "float32"
    layout: Annotated[Literal["contiguous", "channels_last"], BeforeValidator(_layout)] = "contiguous"
    transposed: bool = False
    output_padding: OneOrMany[Whole] = (0,)
    training: bool = False  # a call is the forward pass and the gradients of input, weight and any bias

    @model_validator(mode="after")
    def _check(self) -> Self:
        given, weight = shape_of(self.input), shape_of(self.weight)
        if len(weight) not in (3, 4, 5) or len(weight) - len(given) not in (0, 1) or 0 in given + weight:
            raise ValueError(
                f"input {list(given)} and weight {list(weight)} are not the shapes of a convolution. Give "
                "[batch, channels, height, width] and [filters, channels / groups, height, width]."
            )
        for key in ("stride", "padding", "dilation", "output_padding"):
            value = getattr(self, key)
            if isinstance(value, tuple) and len(value) not in (1, self.dimensions):
                raise ValueError(f"{key} needs one number, or one for each of {self.dimensions} dimensions.")
        channels = weight[0] if self.transposed else weight[1] * self.groups
        if self.input_shape[1] != channels or weight[0] % self.groups:
            raise ValueError(
                f"weight {list(weight)} in {self.groups} group(s) does not fit "
                f"an input of {self.input_shape[1]} channels."
                + " A transposed weight is [channels, filters / groups, ...]."
                * self.transposed
            )
        if isinstance(self.bias, Path) and shape_of(self.bias) != (self.filters,):
            raise ValueError(f"bias must hold one number for each of the {self.filters} filters.")
        if self.padding == "same" and max(self.strides) > 1:
            raise ValueError('padding "same" needs stride 1.')
        if self.layout == "channels_last" and self.dimensions == 1:
            raise ValueError("channels_last needs a 2-D convolution or a 3-D one.")
        if self.transposed:
            self._check_transposed()
        elif any(self.output_padding):
            raise ValueError("output_padding needs `transposed: true`.")
        elif min(self.output_shape) < 1:
            raise ValueError(
                f"the kernel {list(weight[2:])} is larger than its input {list(given[-self.dimensions :])}. "
                "Shrink it or add padding."
            )
        return self

    def _check_transposed(self) -> None:
        if isinstance(self.padding, str):
            raise ValueError(f'a transposed convolution takes numbers for its padding, not "{self.padding}".')
        limits = map(max, self.strides, self.dilations)
        if any(extra >= limit for extra, limit in zip(self.extras, limits, strict=True)):
            raise ValueError("output_padding must be smaller than the stride or the dilation.")
        if min(self.output_shape) < 1:
            raise ValueError("the padding takes away the whole output. Use less padding.")

    @property
    def dimensions(self) -> int:
        return len(shape_of(self.weight)) - 2

    def _per_axis(self, values: Sizes, neutral: int) -> Sizes:
        given = values * self.dimensions if len(values) == 1 else values
        return (neutral, *given) if self.dimensions == 1 else given

    @property
    def input_shape(self) -> Sizes:
        *outer, channels = shape_of(self.input)[: -self.dimensions]
        return (math.prod(outer), channels, *self._per_axis(shape_of(self.input)[-self.dimensions :], 1))

    @property
    def kernel(self) -> Sizes:
        return self._per_axis(shape_of(self.weight)[2:], 1)

    @property
    def weight_shape(self) -> Sizes:
        return (*shape_of(self.weight)[:2], *self.kernel)

    @property
    def filters(self) -> int:
        """The output's channels."""
        return self.weight_shape[1] * self.groups if self.transposed else self.weight_shape[0]

    @property
    def strides(self) -> Sizes:
        return self._per_axis(self.stride, 1)

    @property
    def dilations(self) -> Sizes:
        return self._per_axis(self.dilation, 1)

    @property
    def extras(self) -> Sizes:
        """The output padding."""
        return self._per_axis(self.output_padding, 0)

    @property
    def reach(self) -> Sizes:
        """The kernel's extent, dilation included."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    @property
    def margins(self) -> tuple[tuple[int, int], ...]:
        """The padding before and after, along each axis."""
        if self.padding == "same":
            return tuple(((extent - 1) // 2, extent // 2) for extent in self.reach)
        return tuple((n, n) for n in self._per_axis((0,) if self.padding == "valid" else self.padding, 0))

    @property
    def padded(self) -> Sizes:
        """The extent that the kernel slides over. If the convolution is transposed, that is its output's."""
        sizes = self.input_shape[2:]
        if self.transposed:
            axes = zip(sizes, self.strides, self.reach, self.extras, strict=True)
            return tuple((size - 1) * stride + reach + extra for size, stride, reach, extra in axes)
        return tuple(size + sum(margins) for size, margins in zip(sizes, self.margins, strict=True))

    @property
    def positions(self) -> Sizes:
        """How many places the kernel stops at, along each axis."""
        if self.transposed:
            return self.input_shape[2:]
        axes = zip(self.padded, self.reach, self.strides, strict=True)
        return tuple((size - reach) // stride + 1 for size, reach, stride in axes)

    @property
    def output_shape(self) -> Sizes:
        cropped = (size - sum(margins) for size, margins in zip(self.padded, self.margins, strict=True))
        return (self.input_shape[0], self.filters, *(cropped if self.transposed else self.positions))

    @property
    def terms(self) -> int:
        """How many products one output sums, at most."""
        return self.input_shape[1] // self.groups * math.prod(self.kernel)

    def _flops(self, products_a_plane: int) -> int:
        passes = 3 if self.training else 1
        return 2 * passes * self.input_shape[0] * math.prod(self.weight_shape[:2]) * products_a_plane

    @property
    def flops(self) -> int:
        """Of the direct algorithm, taps in the padding included: the usual yardstick for every algorithm."""
        return self._flops(math.prod(self.positions + self.kernel))

    @property
    def unavoidable_flops(self) -> int:
        """Of the direct algorithm without the taps in the padding, which a kernel may skip."""

        def inside(axis: int) -> int:
            (before, after), stride = self.margins[axis], self.strides[axis]
            count, end = 0, self.padded[axis] - after
            for offset in range(0, self.reach[axis], self.dilations[axis]):
                first, stop = (math.ceil((edge - offset) / stride) for edge in (before, end))
                count += max(0, min(stop, self.positions[axis]) - max(first, 0))
            return count

        return self._flops(math.prod(map(inside, range(len(self.kernel)))))

    @property
    def bytes(self) -> int:
        """Of the tensors, and in training of their gradients too."""
        shapes = (self.input_shape, self.weight_shape, self.output_shape)
        return sum(map(math.prod, shapes)) * ITEM_BYTES[self.dtype] * (2 if self.training else 1)

    @property
    def unfold_bytes(self) -> int:
        """One group's im2col matrix."""
        columns = self.input_shape[0] * math.prod(self.positions)
        return columns * math.prod(self.weight_shape[1:]) * ITEM_BYTES[self.dtype]

    @property
    def is_one_plane(self) -> bool:
        """With one channel in and out, the two layouts are the same bytes."""
        return self.input_shape[1] == self.filters == 1

    @property
    def is_plain(self) -> bool:
        optional = (self.strides, self.dilations, self.margins, self.groups, self.bias)
        return optional == ((1, 1), (1, 1), ((0, 0), (0, 0)), 1, False)

    @property
    def files(self) -> list[Path]:
        return [tensor for tensor in (self.input, self.weight, self.bias) if isinstance(tensor, Path)]


def _planar(workload: Workload) -> Workload:
    kinds = {
        "3-D": workload.dimensions == 3,
        "transposed": workload.transposed,
        "training": workload.training,
    }
    if found := [kind for kind, applies in kinds.items() if applies]:
        raise ValueError(
            f"is a {', '.join(found)} workload, but this experiment's variants compute only the forward pass "
            "of conv1d and conv2d. Move it to peers.shapes, which takes every kind."
        )
    return workload


# What im2col, the C signature and users' drivers can compute.
PlanarWorkload = Annotated[Workload, AfterValidator(_planar)]
