"""A new release of torch may change any private name, so they are all in one module."""

import ast

import pytest
from support import ROOT

HOME = ROOT / "convlab/ops/torch_private.py"
NOT_TORCHS = {"_replace", "_asdict", "_fields", "_make", "_exit"}  # of named tuples, and os


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def imported_by(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def private_names(source):
    """In code that uses torch: private imports from it, and private attributes that are not its own."""
    nodes = list(ast.walk(ast.parse(source)))
    from_torch = [name for node in nodes for name in imported_by(node) if name.split(".")[0] == "torch"]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own |= {a.attr for a in attributes if isinstance(a.ctx, ast.Store) and ast.unparse(a.value) == "self"}
    used = {part for name in from_torch for part in name.split(".")} | {a.attr for a in attributes} - own
    return sorted(filter(is_private, used - NOT_TORCHS)) if from_torch else []


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("import torch._dynamo", ["_dynamo"]),
        ("from torch.utils import _pytree as tree", ["_pytree"]),
        ("import torch; torch._C._is_tracing()", ["_C", "_is_tracing"]),
        ("from torch import nn; nn.Identity()._apply(f)", ["_apply"]),
        ("import torch; self._mine = torch.__version__; self._mine", []),
    ],
)
def test_private_names_are_recognised(source, found):
    assert private_names(source) == found


def test_torchs_private_names_are_in_one_module():
    paths = [
        path
        for folder in ("convlab", "convlab_base", "convlab_lab", "tools", "examples")
        for path in (ROOT / folder).rglob("*.py")
    ]
    found = {path: private_names(path.read_text()) for path in paths}
    assert found.pop(HOME)
    assert {str(path.relative_to(ROOT)): names for path, names in found.items() if names} == {}
