"""Fast CPU convolution and gather for PyTorch. The names in `__all__` are public; submodules are internal.

Importing this registers the operators with torch, which exported programs need before they load.
"""

from convlab.ops.compiling.loading import load
from convlab.ops.compiling.model import compile
from convlab.ops.conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from convlab.ops.enable import disable, enable
from convlab.ops.gather import gather_rows
from convlab.ops.optimize import optimize
from convlab_base.errors import UserError

__all__ = [
    "UserError",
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
    "load",
    "optimize",
]
