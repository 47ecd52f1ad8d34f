"""Fast CPU convolution and gather for PyTorch. The names in `__all__` are public; submodules are internal."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convlab.ops.conv import conv1d, conv2d
    from convlab.ops.gather import gather_rows
    from convlab.ops.optimize import optimize

__all__ = ["conv1d", "conv2d", "gather_rows", "optimize"]

_MODULE_OF = {"conv1d": "conv", "conv2d": "conv", "gather_rows": "gather", "optimize": "optimize"}


def __getattr__(name: str) -> Any:
    # Lazy, so that parsing the Snakefile and reporting never import torch.
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'convlab' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"convlab.ops.{_MODULE_OF[name]}"), name)
    return globals()[name]
