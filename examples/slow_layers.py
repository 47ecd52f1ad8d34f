"""Three layers that are slow on some CPUs, each for its own reason, for `convlab why`."""

import torch
from torch import nn

Example = tuple[nn.Module, tuple[torch.Tensor]]


def half_pointwise() -> Example:
    return nn.Sequential(nn.Conv2d(16, 16, 1)).half(), (torch.randn(1, 16, 176, 320).half(),)


def large_depthwise() -> Example:
    return nn.Sequential(nn.Conv2d(128, 128, 31, padding=15, groups=128)), (torch.randn(1, 128, 56, 56),)


def decayed_weights() -> Example:
    """Weight decay drives the weights of dead channels into the subnormal range."""
    layer = nn.Conv2d(16, 16, 3)
    with torch.no_grad():
        layer.weight[:, 2:] *= 1e-41
    return nn.Sequential(layer), (torch.randn(1, 16, 48, 48),)
