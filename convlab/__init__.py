"""Fast CPU convolution and gather for PyTorch. The names in `__all__` are public; submodules are internal."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convlab.ops.compiling.model import compile
    from convlab.ops.conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
    from convlab.ops.enable import disable, enable
    from convlab.ops.gather import gather_rows
    from convlab.ops.optimize import optimize

__all__ = [
    "compile",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "disable",
    "enable",
    "gather_rows",
    "optimize",
]

_MODULE_OF = dict.fromkeys(__all__, "conv") | {
    "compile": "compiling.model",
    "disable": "enable",
    "enable": "enable",
    "gather_rows": "gather",
    "optimize": "optimize",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that parsing the Snakefile and reporting never import torch.
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'convlab' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"convlab.ops.{_MODULE_OF[name]}"), name)
    return globals()[name]


def _register_operators() -> None:
    """Exported programs name our operators, so torch must know them as soon as both are imported."""
    import_module("convlab.ops.operators")
    import_module("convlab.ops.gather")


class _AfterTorch:
    """A finder that finds nothing itself, and has the operators registered once torch has been imported."""

    searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _register_operators()

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


if sys.modules.get("torch"):
    _register_operators()
else:
    sys.meta_path.insert(0, _AfterTorch())
