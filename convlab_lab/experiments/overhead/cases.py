"""NumPy against torch on tiny arrays: the gap, where the microseconds go, and the remedies."""

from dataclasses import replace

from convlab_lab.experiments.overhead.config import OverheadSection
from convlab_lab.measure.environment import STEADY
from convlab_lab.measure.model import Case, Group, Need, calls_in
from convlab_lab.measure.setting import Setting

POSTS_CASE, REMEDIES = "post", "remedies"
NUMPY, TORCH = "numpy-float64", "torch-float32"  # the post's dtypes
NUMPY_32, TORCH_64 = "numpy-float32", "torch-float64"
LIBRARIES = (NUMPY, TORCH, NUMPY_32, TORCH_64)
LARGER_SIDE = 64
# Each differs from the one before in one thing: id -> statement, what it must equal, mode, side.
STEPS = {
    "method": ("x.add(1)", "x + 1", "", 3),
    "tensor-operand": ("x.add(one)", "x + 1", "", 3),
    "inference": ("x.add(one)", "x + 1", "inference", 3),
    "no-allocation": ("x.add_(zero)", "x", "inference", 3),
    "query": ("x.dim()", "x.ndim", "inference", 3),
    "larger": ("x.add_(zero)", "x", "inference", LARGER_SIDE),
    "recording": ("x.add(one)", "x + 1", "grad", 3),
}
PLAIN, COMPILED = "plain", "compiled"
WAYS = (PLAIN, "tensor-scalars", "in-place", "inference-mode", "numpy-view", "batched")
LABELS = {
    POSTS_CASE: "the post's case",
    REMEDIES: "remedies",
    "size": "{}",
    NUMPY: "NumPy float64",
    TORCH: "torch float32",
    NUMPY_32: "NumPy float32",
    TORCH_64: "torch float64",
    f"{NUMPY}-single": "NumPy float64, 1×1",
    f"{TORCH}-single": "torch float32, 1×1",
    f"{NUMPY}-quoted": "NumPy float64, quoted",
    f"{TORCH}-quoted": "torch float32, quoted",
    "method": "x.add(1)",
    "tensor-operand": "x.add(one)",
    "inference": "x.add(one), inference",
    "no-allocation": "x.add_(zero), inference",
    "query": "x.dim()",
    "larger": "x.add_(zero), larger",
    "recording": "x.add(one), requires_grad",
    PLAIN: "as written",
    "tensor-scalars": "tensor scalars",
    "in-place": "in place",
    "inference-mode": "inference_mode",
    "numpy-view": "NumPy view",
    "batched": "batched",
    COMPILED: "torch.compile",
}

subject = calls_in(__package__)


def _statement(id: str, library: str, text: str, side: int, meaning: str = "", mode: str = "") -> Case:
    name, dtype = library.split("-")
    setup = subject(
        "subjects:statement",
        text=text,
        meaning=meaning or text,
        library=name,
        dtype=dtype,
        side=side,
        mode=mode,
    )
    decides = id in STEPS or (library in (NUMPY, TORCH) and "x + 1" in text)
    return Case(id, setup, need=Need.REPORT, parameters={"statement": text}).deciding(decides)


def jobs(section: OverheadSection, setting: Setting) -> dict[str, list[Group]]:
    data = subject("subjects:make", seed=setting.config.seed)

    def group(name: str, baseline: str, cases: list[Case], **parameters: object) -> Group:
        environment = replace(STEADY, thread_cache=True)  # small allocations are the subject here
        placed = tuple(replace(case, environment=environment) for case in cases)
        return Group("overhead", name, baseline, data, placed, parameters=parameters)

    cases = []
    for library in (NUMPY, TORCH):
        cases += [
            _statement(library, library, "x + 1", 3),
            _statement(f"{library}-single", library, "x + 1", 1),
            _statement(f"{library}-quoted", library, '"x + 1"', 3),
        ]
    cases += [
        _statement(name, TORCH, text, side, meaning, mode)
        for name, (text, meaning, mode, side) in STEPS.items()
    ]
    remedies = [
        Case(way, subject("subjects:chain", remedy=way, items=section.items), need=Need.REPORT)
        for way in ((*WAYS, COMPILED) if section.compile else WAYS)
    ]
    sizes = [
        group(
            f"size:{text}, {side}×{side}",
            NUMPY,
            [_statement(name, name, text, side) for name in LIBRARIES],
            part="sizes",
            side=side,
        )
        for text in dict.fromkeys(section.operations)
        for side in sorted(set(section.sides))
    ]
    return {
        "overhead": [
            group(POSTS_CASE, NUMPY, cases),
            *sizes,
            group(REMEDIES, PLAIN, remedies, items=section.items),
        ]
    }
