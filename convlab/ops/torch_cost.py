"""How long torch's own convolution takes, estimated on the low side so that a close call goes to torch."""

import torch

from convlab.ops import library
from convlab.ops.problem import Problem

_NANOSECOND = 1e-9
_DISPATCH_SECONDS = 9e-6
_ONEDNN_SECONDS = 70e-6  # finding the primitive and wrapping the tensors
_WIDEST_DEPTHWISE = 13  # beyond this, oneDNN has no fast kernel for a contiguous depthwise layer


def torch_cost(p: Problem, prepared: bool) -> float:
    """Seconds on one thread. `prepared` weights are already in oneDNN's layout."""
    lanes = library.vector_bytes() // p.dtype.itemsize
    arithmetic = p.multiply_adds / (4e9 * lanes)
    if not _uses_onednn(p):
        return _unfolding_cost(p, arithmetic)

    # oneDNN vectorises across channels: it pads them to whole vectors, and reorders a contiguous tensor.
    depthwise = p.groups > 1 and p.group_inputs == p.group_outputs == 1
    channels = p.groups if depthwise else p.group_outputs
    padding = -(-channels // lanes) * lanes / channels
    arithmetic *= 1.1 * padding if depthwise else 1.1 + 0.8 * (padding - 1)
    if depthwise:
        arithmetic *= 1.5 if p.channels_last or p.kernel_w <= _WIDEST_DEPTHWISE else 3
    traffic = (0.25 if p.channels_last else 0.5) * (p.inputs + p.outputs)
    if not p.channels_last and (p.groups == 1 or depthwise):
        traffic += 0.4 * (padding - 1) * p.outputs
    traffic += (0.3 if prepared else 1.0) * p.weights
    if p.groups > 1 and not depthwise:
        traffic += 4 * p.batch * p.groups * p.out_h  # a kernel call for each row of each group
    return _ONEDNN_SECONDS + arithmetic + traffic * _NANOSECOND


def _is_matrix_product(p: Problem) -> bool:
    return p.kernel_h == p.kernel_w == p.stride_h == p.stride_w == p.dilation_h == p.dilation_w == 1


def _uses_onednn(p: Problem) -> bool:
    """Torch's rule."""
    if p.dtype != torch.float32 or (_is_matrix_product(p) and p.batch < 16 and torch.get_num_threads() == 1):
        return False
    return p.groups > 1 or p.batch > 1 or min(p.kernel_h, p.kernel_w) > 3 or p.inputs > 20480


def _unfolding_cost(p: Problem, arithmetic: float) -> float:
    """Group by group, torch copies each window into a column and multiplies matrices."""
    unfolded = 0 if _is_matrix_product(p) else p.multiply_adds / p.group_outputs
    # Groups are copied apart and joined again, which is slow when each has a few interleaved channels.
    copies = 0.1 if p.groups == 1 else 2.0 if p.channels_last and p.group_inputs < 4 else 0.4
    traffic = (0.4 * unfolded + copies * (p.inputs + p.outputs)) * p.dtype.itemsize / 4 + 0.3 * p.weights
    return _DISPATCH_SECONDS * p.groups + 1.2 * arithmetic + traffic * _NANOSECOND
