"""Counts what torch's own convolution has to do, by the backend that it will pick."""

import math

import torch

from convlab.ops.arguments import Task
from convlab.ops.costs import Bill, traffic
from convlab.ops.machine import Machine
from convlab.ops.problem import Problem

_WIDEST_DEPTHWISE = 13  # beyond this, oneDNN has no fast kernel for a contiguous depthwise layer


def torch_bill(task: Task, machine: Machine) -> Bill:
    p = task.problem
    lanes = machine.torch_vector_bytes // p.dtype.itemsize
    scale = p.dtype.itemsize / 4
    counts = {
        "arithmetic": p.multiply_adds / lanes,
        "inputs": p.inputs * scale,
        "outputs": p.outputs * scale,
        "weights": p.weights * scale,
        "unfolded": 0 if _is_matrix_product(p) else p.multiply_adds / p.group_outputs * scale,
        "rows": p.outputs / p.group_outputs / p.axes[2].outputs,
        **traffic(p.tensor_bytes, machine, machine.threads),
    }
    backend = _backend(p, task.transposed, lanes, machine.threads)
    serial: dict[str, float] = {"call": 1, "wake": machine.threads > 1}
    if backend == "unfold":
        # Group by group, torch copies each window into a column and multiplies matrices.
        serial |= {"groups": p.groups, "products": p.groups * p.batch, "serial unfolded": counts["unfolded"]}
        counts["grouped"] = (p.groups > 1) * (counts["inputs"] + counts["outputs"])
        counts["dilated"] = _is_dilated(p) * counts["unfolded"]
        counts["unfolded rows"] = counts["unfolded"] / p.axes[2].outputs
    else:
        counts |= _padding_counts(p, backend, lanes)
        serial["serial weights"] = counts["weights"]
    layout = "channels-last" if task.channels_last else "contiguous"
    shared = {name: count / machine.threads for name, count in counts.items()}
    return Bill(f"torch {backend}, {layout}, {p.direction}", machine.torch_vector_bytes, shared | serial)


def _padding_counts(p: Problem, backend: str, lanes: int) -> dict[str, float]:
    """oneDNN vectorises across channels: it pads them to whole vectors, and reorders a contiguous tensor."""
    inputs, outputs = (p.groups, p.groups) if backend == "depthwise" else (p.group_inputs, p.group_outputs)
    more_inputs, more_outputs = (math.ceil(count / lanes) * lanes / count for count in (inputs, outputs))
    arithmetic = p.multiply_adds / lanes
    padded = arithmetic * (more_inputs if p.direction == "input gradient" else more_outputs)
    return {
        "padded arithmetic": padded,
        "twice padded arithmetic": 0 if backend == "depthwise" else arithmetic * more_inputs * more_outputs,
        "arithmetic inside": padded * math.prod(min(1, a.inputs / (a.reach + 1)) for a in p.axes),
        "padded inputs": p.inputs * more_inputs,
        "padded outputs": p.outputs * more_outputs,
        "padded weights": p.weights * more_outputs * (1 if backend == "depthwise" else more_inputs),
        "wide": padded * (p.axes[2].taps > (3 if p.direction == "weight gradient" else _WIDEST_DEPTHWISE)),
        "dilated": padded * _is_dilated(p),
        "dilated tensors": (p.inputs + p.outputs) * _is_dilated(p),
        "strided": padded * any(axis.stride > 1 for axis in p.axes),
        "deep": padded * (p.axes[0].taps > 1),
    }


def _is_dilated(p: Problem) -> bool:
    return any(axis.dilation > 1 for axis in p.axes)


def _is_matrix_product(p: Problem) -> bool:
    return all(axis.taps == axis.stride == axis.dilation == 1 for axis in p.axes)


def _backend(p: Problem, transposed: bool, lanes: int, threads: int) -> str:
    """Torch's rule for using oneDNN, and then the kind of kernel that oneDNN has for the channels."""
    depth, height, width = p.axes
    # Torch looks at the input's first four dimensions only.
    size = p.outputs if transposed else p.inputs
    if depth.inputs > 1:
        size //= width.outputs if transposed else width.inputs
    large = p.groups > 1 or p.batch > 1 or min(height.taps, width.taps) > 3 or size > 20480
    if p.dtype != torch.float32 or not large or (_is_matrix_product(p) and p.batch < 16 and threads == 1):
        return "unfold"
    if p.groups == 1:
        return "dense" if p.in_channels >= lanes // 2 else "first layer"
    if p.group_inputs == p.group_outputs == 1:
        return "depthwise"
    return "grouped" if p.group_inputs % 4 == p.group_outputs % 4 == 0 else "oddly grouped"
