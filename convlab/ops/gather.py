"""`table[ids]` as a torch operator, with prefetching, threads and recycled huge pages."""

import ctypes
import math
from ctypes import c_int64, c_void_p
from typing import Any

import torch
from torch import Tensor

from convlab.ops import library, pages
from convlab.ops.tensors import PLAIN_TENSORS
from convlab.ops.torch_private import hidden_from_dynamo, is_transformed, is_watched

_ARGUMENTS = (c_void_p, c_int64, c_int64, c_int64, c_void_p, c_int64, c_int64, c_void_p, c_void_p)
# Below this many elements, torch finishes before a call through Python reaches our kernel.
_SMALL_RESULT = 1 << 13


def gather_rows(table: Tensor, ids: Tensor, out: Tensor | None = None) -> Tensor:
    """Returns `table[ids]`, of shape `ids.shape + table.shape[1:]`, in `out` if that is given.

    `ids` is int32 or int64, and a negative id counts from the end. An id out of range raises IndexError
    before anything is written.
    """
    _check_arguments(table, ids, out)
    if not _is_ours(table, ids):
        result = table[ids]
    elif torch.compiler.is_compiling():
        result = torch.ops.convlab.gather_rows(table, ids)
    elif out is not None and _can_write_directly(table, ids, out):
        _gather_into(out, table, ids)
        torch.autograd.graph.increment_version(out)
        return out
    elif ids.dim() > 0 and 0 < ids.numel() * table.numel() < _SMALL_RESULT * table.shape[0]:
        result = table[ids]
    else:
        result = torch.ops.convlab.gather_rows(table, ids)
    return result if out is None else out.copy_(result)


def _check_arguments(table: Tensor, ids: Tensor, out: Tensor | None) -> None:
    if not (isinstance(table, Tensor) and isinstance(ids, Tensor) and isinstance(out, Tensor | None)):
        raise TypeError("gather_rows: table, ids and out must be tensors. Convert with torch.as_tensor.")
    if ids.dtype not in (torch.int32, torch.int64):
        raise IndexError(f"gather_rows: ids must be int32 or int64, not {ids.dtype}")
    if table.dim() == 0:
        raise IndexError("gather_rows: the table has no dimensions, so it has no rows to look up")
    if out is None:
        return
    shape = _result_shape(table, ids)
    if (out.shape, out.dtype, out.device) != (shape, table.dtype, table.device):
        raise RuntimeError(
            f"gather_rows: out must be {table.dtype} of shape {list(shape)} on {table.device}, "
            f"not {out.dtype} of shape {list(out.shape)} on {out.device}"
        )
    if torch.is_grad_enabled() and (table.requires_grad or out.requires_grad):
        raise RuntimeError("gather_rows: out= does not support gradients. Omit it, or use torch.no_grad().")


def _result_shape(table: Tensor, ids: Tensor) -> tuple[int, ...]:
    return (*ids.shape, *table.shape[1:])


def _is_ours(table: Tensor, ids: Tensor) -> bool:
    """Other devices, tensor subclasses, forward-mode gradients and torch.func transforms go to torch."""
    if not (table.is_cpu and ids.is_cpu and table.layout == ids.layout == torch.strided):
        return False
    if table.is_quantized or is_transformed():
        return False
    return torch.compiler.is_compiling() or (_is_plain(table) and _is_plain(ids))


def _is_plain(tensor: Tensor) -> bool:
    """Whether the tensor's memory holds its values, which lazy conjugation and subclasses may not."""
    return type(tensor) in PLAIN_TENSORS and not (tensor.is_conj() or tensor.is_neg())


def _can_write_directly(table: Tensor, ids: Tensor, out: Tensor) -> bool:
    if is_watched():
        return False  # a tracer would not see the write
    if out.is_inference() and not torch.is_inference_mode_enabled():
        return False  # torch refuses this write, in its own words
    return _is_plain(out) and out.is_contiguous() and not (_may_overlap(out, table) or _may_overlap(out, ids))


def _may_overlap(a: Tensor, b: Tensor) -> bool:
    first, second = a.untyped_storage(), b.untyped_storage()
    return -first.nbytes() < first.data_ptr() - second.data_ptr() < second.nbytes()


def _gather_into(out: Tensor, table: Tensor, ids: Tensor) -> None:
    ids = ids.contiguous()
    rows, item = table.shape[0], table.element_size()
    dense_rows = table.is_contiguous() or table[:1].is_contiguous()
    # Scattered rows are copied by torch; a row length of zero has the kernel check the ids and no more.
    row_bytes = math.prod(table.shape[1:]) * item if dense_rows else 0
    bad = c_int64()
    status = library.function("convlab_gather", *_ARGUMENTS)(
        *(table.data_ptr(), rows, row_bytes, table.stride(0) * item),
        *(ids.data_ptr(), ids.element_size(), ids.numel()),
        *(out.data_ptr(), ctypes.byref(bad)),
    )
    library.check(status)
    if bad.value >= 0:
        raise IndexError(f"gather_rows: id {int(ids.view(-1)[bad.value])} is out of range for {rows} rows")
    if not dense_rows:
        torch.ops.aten.index.Tensor_out(table, [ids], out=out)


def _empty_result(table: Tensor, ids: Tensor) -> Tensor:
    return table.new_empty(_result_shape(table, ids))


@hidden_from_dynamo
def _gather(table: Tensor, ids: Tensor) -> Tensor:
    result = pages.empty(_result_shape(table, ids), table.dtype)
    _gather_into(result, table, ids)
    return result


def _save_for_backward(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    table, ids = inputs
    ctx.table_shape = table.shape
    ctx.save_for_backward(ids)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
    (ids,) = ctx.saved_tensors
    rows, *row_shape = ctx.table_shape
    ids = ids.reshape(-1).long()
    contributions = gradient.reshape(ids.shape[0], *row_shape)
    positive_ids = torch.where(ids < 0, ids + rows, ids)
    return gradient.new_zeros(ctx.table_shape).index_add_(0, positive_ids, contributions), None


# Not torch.library.custom_op, whose first call imports torch._dynamo and so takes seconds.
_OPERATORS = torch.library.Library("convlab", "FRAGMENT")
_OPERATORS.define("gather_rows(Tensor table, Tensor ids) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
_OPERATORS.impl("gather_rows", _gather, "CPU")
torch.library.register_fake("convlab::gather_rows", _empty_result, lib=_OPERATORS)
torch.library.register_autograd(
    "convlab::gather_rows", _backward, setup_context=_save_for_backward, lib=_OPERATORS
)
