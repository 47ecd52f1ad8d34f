"""NumPy against torch on tiny arrays: the gap, where the microseconds go, and the remedies."""

from convlab.convolution.cases import Setting, subject
from convlab.measure.model import Case, Group

POSTS_CASE, REMEDIES = "the thread's case", "remedies"
NUMPY, TORCH = "NumPy float64", "torch float32"  # the post's dtypes
LIBRARIES = (NUMPY, TORCH, "NumPy float32", "torch float64")
LARGER_SIDE = 64
# Each differs from the one before in one thing: variant -> statement, what it must equal, mode, side.
STEPS = {
    "x.add(1)": ("x.add(1)", "x + 1", "", 3),
    "x.add(one)": ("x.add(one)", "x + 1", "", 3),
    "x.add(one), inference": ("x.add(one)", "x + 1", "inference", 3),
    "x.add_(zero), inference": ("x.add_(zero)", "x", "inference", 3),
    "x.dim()": ("x.dim()", "x.ndim", "inference", 3),
    "x.add_(zero), larger": ("x.add_(zero)", "x", "inference", LARGER_SIDE),
    "x.add(one), requires_grad": ("x.add(one)", "x + 1", "grad", 3),
}
PLAIN, COMPILED = "as written", "torch.compile"
WAYS = (PLAIN, "tensor scalars", "in place", "inference_mode", "NumPy view", "batched")


def _statement(variant: str, library: str, text: str, side: int, meaning: str = "", mode: str = "") -> Case:
    name, dtype = library.lower().split()
    setup = subject(
        "tiny:statement", text=text, meaning=meaning or text, library=name, dtype=dtype, side=side, mode=mode
    )
    return Case(variant, setup, essential=True, parameters={"statement": text})


def jobs(setting: Setting) -> dict[str, list[Group]]:
    section = setting.config.overhead
    assert section
    data = subject("tiny:make", seed=setting.config.seed)

    def group(name: str, baseline: str, cases: list[Case], **parameters: object) -> Group:
        return Group("overhead", name, baseline, data, tuple(cases), thread_cache=True, parameters=parameters)

    cases = []
    for library in (NUMPY, TORCH):
        cases += [
            _statement(library, library, "x + 1", 3),
            _statement(f"{library}, 1×1", library, "x + 1", 1),
            _statement(f"{library}, quoted", library, '"x + 1"', 3),
        ]
    cases += [
        _statement(name, TORCH, text, side, meaning, mode)
        for name, (text, meaning, mode, side) in STEPS.items()
    ]
    remedies = [
        Case(way, subject("tiny:chain", remedy=way, items=section.items), essential=True)
        for way in WAYS + (COMPILED,) * section.compile
    ]
    sizes = [
        group(
            f"{text}, {side}×{side}",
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
