"""Three ways to add rows into the rows of a table that an index names."""

import torch
from torch import Tensor

BINS = 1000


def inputs(rows: int, width: int) -> tuple[Tensor, Tensor]:
    return torch.randn(rows, width), torch.randint(BINS, (rows,))


def reference(source: Tensor, index: Tensor) -> Tensor:
    return torch.zeros(BINS, source.size(1), dtype=torch.float64).index_add_(0, index, source.double())


def by_index_add(source: Tensor, index: Tensor) -> Tensor:
    return source.new_zeros(BINS, source.size(1)).index_add_(0, index, source)


def by_scatter_add(source: Tensor, index: Tensor) -> Tensor:
    return source.new_zeros(BINS, source.size(1)).scatter_add_(0, index[:, None].expand_as(source), source)


def by_index_put(source: Tensor, index: Tensor) -> Tensor:
    return source.new_zeros(BINS, source.size(1)).index_put_((index,), source, accumulate=True)


variants = {"index_add_": by_index_add, "scatter_add_": by_scatter_add, "index_put_": by_index_put}
