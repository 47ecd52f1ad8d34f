"""All that runs from earlier releases need in order to open. These tables are frozen.

Format 1 knew groups and variants by their labels alone. In formats 1 and 2, a set post-X may be thread-X.
"""

import re
from functools import cache
from typing import TYPE_CHECKING, Any

from convlab_lab.measure.model import TWIN
from convlab_lab.store import Record

if TYPE_CHECKING:
    import pandas as pd

_FORMER_SET = re.compile(r"\bthread-(?=direct|extension|more-flags)")
_CONVOLUTION = {
    "F.conv2d": "torch",
    "F.conv2d, oneDNN off": "no-onednn",
    "im2col + GEMM": "gemm",
    "FFT, Python": "fft-python",
    "FFT, C++": "fft-cpp",
    "kernel: *": "kernel:*",
    "workload *": "workload:*",
}
_LOOK_UP = {
    "feats[ids]": "indexing",
    "index_select": "select",
    "index_select(out=)": "select-out",
    "np.take": "take",
    "gather_rows": "gather-rows",
    "gather_rows(out=)": "gather-rows-out",
    "contiguous copy": "copy",
}
# For each experiment, label -> id. The first match counts, and * is any text. Other labels are their ids.
IDS = {
    "flags": {
        "route | *": "route:*",
        "* | thread-direct | *": "build:* | post-direct | *",
        "* | thread-direct-O1 | *": "build:* | post-direct-O1 | *",
        "* | thread-extension | *": "build:* | post-extension | *",
        "* | thread-extension-O1 | *": "build:* | post-extension-O1 | *",
        "* | thread-extension-no-O | *": "build:* | post-extension-no-O | *",
        "* | thread-more-flags | *": "build:* | post-more-flags | *",
        "* | *": "build:* | *",
        "slow + fix": "appended",
        "slow − culprits": "reverted",
        "fast + cause *": "with-cause:*",
    },
    "threads": _CONVOLUTION | {
        "vectors *": "vectors:*",
        "c* k*": "scaling:c* k*",
        "data loader": "loader",
        "oneDNN at AVX2": "avx2",
        "oneDNN at SSE4.1": "sse41",
        "oneDNN off, ATen unvectorised": "no-aten-vectors",
        "loops, vectorised": "vectorised",
        "loops, unvectorised": "unvectorised",
        "* workers": "workers:*",
    },
    "algorithms": _CONVOLUTION | {
        "sweep *": "sweep:*",
        "map *": "map:*",
        "unfold *": "unfold-*",
        "textbook loops": "textbook",
        "reordered loops": "reordered",
        "convlab *": "convlab-*",
        "F.conv2d, 16 times the filters": "many-filters",
    },
    "overhead": {
        "the thread's case": "post",
        "NumPy float64": "numpy-float64",
        "NumPy float32": "numpy-float32",
        "torch float64": "torch-float64",
        "torch float32": "torch-float32",
        "NumPy float64, 1×1": "numpy-float64-single",
        "torch float32, 1×1": "torch-float32-single",
        "NumPy float64, quoted": "numpy-float64-quoted",
        "torch float32, quoted": "torch-float32-quoted",
        "*×*": "size:*×*",
        "x.add(1)": "method",
        "x.add(one)": "tensor-operand",
        "x.add(one), inference": "inference",
        "x.add_(zero), inference": "no-allocation",
        "x.dim()": "query",
        "x.add_(zero), larger": "larger",
        "x.add(one), requires_grad": "recording",
        "as written": "plain",
        "tensor scalars": "tensor-scalars",
        "in place": "in-place",
        "inference_mode": "inference-mode",
        "NumPy view": "numpy-view",
        "torch.compile": "compiled",
    },
    "gather": _LOOK_UP | {
        "width *": "width:*",
        "index_select, malloc keeps memory": "kept-heap",
        "index_select, huge pages": "huge-output",
        "out=, huge pages": "huge-table",
        "out=, sorted ids": "sorted-ids",
        "out=, small table": "small-table",
        "out=, busy neighbour": "busy-neighbour",
        "copy ids": "copy-ids",
        "stage rows": "stage-rows",
        "whole function": "whole",
        "device to host, *": "*",
    },
    "peers": _LOOK_UP | {
        "*: *": "shape:*: *",
        "gather, width *": "gather:*",
        "F.conv2d": "torch",
        "F.conv2d, channels-last": "torch-last",
        "convlab, channels-last": "convlab-last",
        "convlab prepared": "convlab-prepared",
        "convlab prepared, channels-last": "convlab-prepared-last",
        "torch.fft": "torch-fft",
        "SciPy *": "*",
        "OpenCV": "opencv",
        "ONNX Runtime": "onnx",
        "ONNX Runtime prepared": "onnx-prepared",
        "oneDNN prepacked": "onednn-prepared",
    },
    "calibrate": {"comparison *": "comparison:*", "10% more work": "more-work"},
    "limits": {"FMA peak": "fma"},
}  # fmt: skip


@cache
def _id_of(experiment: str, label: str) -> str:
    for pattern, id in IDS.get(experiment, {}).items():
        if match := re.fullmatch("(.*?)".join(map(re.escape, pattern.split("*"))), label):
            return id.replace("*", "{}").format(*match.groups())
    return label


def _add_ids(cases: "pd.DataFrame") -> None:
    """Fills in the ids of the cases that were stored without any, and completes one reason."""
    old = cases.variant_id == ""
    # Its reason for this skip left out that the budget is for several calls.
    cases["reason"] = cases.reason.str.replace(
        ", too long for the time budget of",
        ", so the several that an interval needs would pass the time budget of",
    )
    groups, variants = [], []
    for experiment, group, variant in cases.loc[old, ["experiment", "group", "variant"]].values:
        groups.append(_id_of(experiment, group))
        first = variant.removesuffix(" (again)")
        variants.append(("" if first == variant else TWIN) + _id_of(experiment, first))
    if groups:
        cases.loc[old, "group_id"], cases.loc[old, "variant_id"] = groups, variants


def _renamed(value: Any) -> Any:
    if isinstance(value, dict):
        return {_renamed(key): _renamed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_renamed, value))
    return _FORMER_SET.sub("post-", value) if isinstance(value, str) else value


def bring_up_to_date(record: Record) -> None:
    """In memory only. Labels stay as they were stored."""
    cases = record.cases
    _add_ids(cases)
    is_former = cases.variant.str.contains("| thread-", regex=False) & cases.variant_id.str.contains(
        "| post-", regex=False
    )
    if is_former.any():
        cases.loc[is_former, "parameters"] = cases.parameters[is_former].map(_renamed)
        record.config["flags"] = _renamed(record.config.get("flags"))
