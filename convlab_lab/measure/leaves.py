"""Takes arguments and results apart into leaves, which are arrays of numbers or else plain objects."""

import dataclasses
import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from convlab_lab.measure.subject import CaseFailed


@dataclasses.dataclass(frozen=True)
class Leaf:
    value: Any  # an array, or any other object
    dtype: str = ""  # as it came, if it is an array

    @property
    def is_inexact(self) -> bool:
        return bool(self.dtype) and self.value.dtype.kind in "fc"

    def __str__(self) -> str:
        return f"{self.dtype} of shape {self.value.shape}" if self.dtype else repr(self.value)[:40]


Leaves = dict[str, Leaf]  # by their place, such as result[0]


def is_a(value: Any, module: str, *types: str) -> bool:
    """Without importing the module, as nothing can be of its types before then."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], t) for t in types))


def is_numbers(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 16 and set(map(type, value)) <= {int, float}


def as_array(value: Any) -> np.ndarray:
    """It shares its memory with a dense tensor of 32 bits or more."""
    if not is_a(value, "torch", "Tensor"):
        return np.asarray(value)
    dense = value.detach().to_dense()
    is_narrow = dense.is_floating_point() and dense.element_size() < 4
    return np.asarray((dense.float() if is_narrow else dense).numpy(force=True))


def _column(values: Any) -> np.ndarray:
    """Of pandas, whose many kinds of missing value become NaN or None."""
    if values.dtype.kind in "biufc":
        return np.asarray(values.to_numpy(float, na_value=np.nan) if values.hasnans else values.to_numpy())
    objects = values.to_numpy(object, copy=True)
    objects[np.asarray(values.isna())] = None
    return np.asarray(objects)


def _parts(value: Any) -> Iterator[tuple[str, Any]] | None:
    """What a container holds, each with the text that leads to it."""
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return ((f"[{key!r}]", item) for key, item in items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return (
            (f".{part.name}", getattr(value, part.name)) for part in dataclasses.fields(value) if part.compare
        )
    if is_a(value, "pandas", "DataFrame"):
        columns = ((f".iloc[:, {n}]", _column(value.iloc[:, n])) for n in range(value.shape[1]))
        return iter([(".columns", value.columns), (".index", value.index), *columns])
    if is_a(value, "pandas", "Series"):
        return iter([(".index", value.index), (".values", _column(value))])
    if is_a(value, "pandas", "Index"):
        return ((f".get_level_values({n})", _column(value.get_level_values(n))) for n in range(value.nlevels))
    if is_a(value, "polars", "DataFrame"):
        return ((f"[{name!r}]", value[name].to_numpy()) for name in value.columns)
    if is_a(value, "scipy.sparse", "sparray", "spmatrix"):
        rows = value.tocsr(copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return ((f".{name}", getattr(rows, name)) for name in ("shape", "indptr", "indices", "data"))
    return None


def _leaves(value: Any, place: str) -> Iterator[tuple[str, Leaf]]:
    if is_a(value, "torch", "Tensor"):
        yield place, Leaf(as_array(value), str(value.dtype).removeprefix("torch."))
    elif not is_numbers(value) and (parts := _parts(value)) is not None:
        for step, part in parts:
            yield from _leaves(part, place + step)
    elif isinstance(value, numbers.Number) or hasattr(type(value), "__array__") or is_numbers(value):
        array = np.asarray(value)
        yield place, Leaf(array, array.dtype.name) if array.dtype.kind in "biufc" else Leaf(array.tolist())
    else:
        yield place, Leaf(value)


def flattened(value: Any, name: str = "result") -> Leaves:
    """The arrays share their memory with `value` where they can."""
    return dict(_leaves(value, name))


def is_equal(place: str, first: Any, second: Any) -> bool:
    """Raises CaseFailed for a type that cannot tell."""
    kind = type(first)
    try:
        has_equality = kind.__eq__ is not object.__eq__
        if first is second or kind is not type(second) or has_equality:
            return first is second or bool(first == second)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise CaseFailed(
        f"{place} is of the type {kind.__name__}, which cannot be compared. Return arrays, numbers or text, "
        "or a type that defines =="
    )
