"""The changes that `why` tries on a whole model, and the lines of Python that make them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

FORMATS = {
    "channels-last": {4: "torch.channels_last", 5: "torch.channels_last_3d"},
    "contiguous": {4: "torch.contiguous_format", 5: "torch.contiguous_format"},
}
BFLOAT16_FEATURES = {"avx512_bf16", "amx_bf16", "bf16"}
NOT_FLOAT32 = {"float16", "bfloat16", "float64"}
# Remedies of one kind exclude each other.
KINDS = {
    "channels-last": "layout",
    "contiguous": "layout",
    "onednn-off": "kernels",
    "optimize": "kernels",
    "enable": "kernels",
    "compile": "compile",
    "threads": "threads",
    "float32": "dtype",
    "bfloat16": "dtype",
    "subnormals": "subnormals",
}


@dataclass(frozen=True)
class Traits:
    """What decides which remedies apply, and how they are written.

    An input is described as {"dims", "dtype"}, as {"list"}, {"tuple"} or {"dict"} of inputs, or else as {}.
    """

    is_module: bool
    convolves: bool
    args: list[dict[str, Any]]
    kwargs: dict[str, dict[str, Any]]
    dtypes: list[str]  # of the floating-point inputs and parameters
    weight_dims: list[int]  # of the parameters that have a layout
    all_contiguous: bool
    all_channels_last: bool


@dataclass(frozen=True)
class Remedy:
    id: str
    threads: int | None = None

    @property
    def kind(self) -> str:
        return KINDS[self.id]

    @property
    def name(self) -> str:
        names = {
            "onednn-off": "oneDNN off",
            "subnormals": "flush subnormals",
            "threads": f"threads={self.threads}",
        }
        return names.get(self.id, self.id)

    @property
    def changes_results(self) -> bool:
        """By more than another order of summation would."""
        return self.kind in ("dtype", "subnormals")

    @property
    def builds(self) -> bool:
        """Whether its first call may run a compiler."""
        return self.id in ("optimize", "enable", "compile")


Recipe = tuple[Remedy, ...]


def name_of(recipe: Recipe) -> str:
    return " + ".join(remedy.name for remedy in recipe)


def fewer_threads(threads: int) -> list[int]:
    return sorted({1, threads // 2} - {0, threads})


def remedies_for(
    traits: Traits, threads: int, train: bool, features: Collection[str], skipped: Collection[str]
) -> tuple[list[Remedy], dict[str, str]]:
    """Those to try, and why each other one that a user may expect is not."""
    applies = {
        "channels-last": not traits.all_channels_last,
        "contiguous": not traits.all_contiguous,
        "onednn-off": traits.convolves,
        "optimize": traits.convolves and traits.is_module,
        "enable": traits.convolves,
        "compile": True,
        "float32": not NOT_FLOAT32.isdisjoint(traits.dtypes),
        "bfloat16": NOT_FLOAT32.isdisjoint(traits.dtypes),
        "subnormals": True,
    }
    obstacles = {"compile": "only for inference"} if train else {}
    if BFLOAT16_FEATURES.isdisjoint(features):
        obstacles["bfloat16"] = "this CPU has no instructions for it"
    obstacles |= dict.fromkeys(skipped, "left out by --skip")
    remedies = [Remedy(id) for id in applies if applies[id]]
    remedies += [Remedy("threads", count) for count in fewer_threads(threads)]
    untried = {remedy.name: obstacles[remedy.id] for remedy in remedies if remedy.id in obstacles}
    return [remedy for remedy in remedies if remedy.id not in obstacles], untried


def _tensors(
    value: dict[str, Any], within: tuple[str, ...] = ()
) -> Iterator[tuple[dict[str, Any], tuple[str, ...]]]:
    """Each tensor of an input, with the kinds of container that it lies in."""
    if "dims" in value:
        yield value, within
        return
    for container, items in value.items():
        for item in items.values() if container == "dict" else items:
            yield from _tensors(item, (*within, container))


def _converter(ids: Collection[str], formats: dict[int, str], traits: Traits) -> list[str]:
    """A function that converts one argument. It goes by what it is given, since later calls may differ."""
    tensors = [found for value in (*traits.args, *traits.kwargs.values()) for found in _tensors(value)]
    steps: dict[str, str] = {}
    containers: set[str] = set()
    for tensor, within in tensors:
        needed = {}
        if "float32" in ids and tensor["dtype"] in NOT_FLOAT32:
            needed["value.is_floating_point()"] = "value.float()"
        if (dims := tensor["dims"]) in formats:
            needed[f"value.dim() == {dims}"] = f"value.to(memory_format={formats[dims]})"
        steps |= needed
        containers.update(within if needed else ())
    lines = ["def convert(value):"]
    if containers - {"dict"}:
        lines += ["    if type(value) in (list, tuple):", "        return type(value)(map(convert, value))"]
    if "dict" in containers:
        lines = ["import collections, copy", *lines]
        lines += [
            "    if isinstance(value, (dict, collections.UserDict)):",
            "        value = copy.copy(value)",
            "        for key in value:",
            "            value[key] = convert(value[key])",
        ]
    for condition, converted in steps.items():
        lines += [f"    if torch.is_tensor(value) and {condition}:", f"        value = {converted}"]
    return [*lines, "    return value"] if steps else []


def _run(ids: Collection[str], formats: dict[int, str], traits: Traits) -> list[str]:
    """A function to call in the model's place, if the remedies have work to do in each call."""
    converter = _converter(ids, formats, traits)
    head, call = "def run(*args, **kwargs):", "return model(*args, **kwargs)"
    if converter:
        call = "return model(*map(convert, args), **{key: convert(value) for key, value in kwargs.items()})"
    if "bfloat16" in ids:
        return [*converter, head, '    with torch.autocast("cpu", dtype=torch.bfloat16):', f"        {call}"]
    return [*converter, head, f"    {call}"] if converter else []


def _layout_lines(formats: dict[int, str], dims: Sequence[int]) -> list[str]:
    used = {formats[count] for count in dims if count in formats}
    if len(used) < 2:
        return [f"model = model.to(memory_format={format})" for format in used]
    return [  # Module.to takes one format, and fails on the other's tensors
        "for weight in model.parameters():",
        "    if weight.dim() in (4, 5):",
        f"        layout = {formats[4]} if weight.dim() == 4 else {formats[5]}",
        "        weight.data = weight.data.to(memory_format=layout)",
    ]


def lines_for(recipe: Recipe, traits: Traits) -> list[str]:
    """They find the model as `model`, and may replace it or define `run` to call in its place."""
    ids = {remedy.id for remedy in recipe}
    formats = next((FORMATS[id] for id in ids if id in FORMATS), {})
    lines = ["import torch", *["import convlab"] * any(remedy.builds for remedy in recipe)]
    if "subnormals" in ids:
        lines.append(
            "torch.set_flush_denormal(True)  # at the program's start, before torch starts its threads"
        )
    lines += [f"torch.set_num_threads({remedy.threads})" for remedy in recipe if remedy.threads]
    if "float32" in ids and traits.is_module:
        lines.append("model = model.float()")
    lines += _layout_lines(formats, traits.weight_dims)
    switches = {
        "onednn-off": "torch.backends.mkldnn.enabled = False",
        "optimize": "model = convlab.optimize(model)",
        "enable": "convlab.enable()",
        "compile": "model = convlab.compile(model)",
    }
    lines += [line for id, line in switches.items() if id in ids]
    return lines + _run(ids, formats, traits)
