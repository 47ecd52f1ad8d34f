"""Small models that are slow on some CPUs, each for its own reason, for `convlab why`."""

from collections import OrderedDict
from collections.abc import Callable

import torch
import torch.nn.functional as F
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


def wide_pooling() -> Example:
    """Its time is in no convolution."""
    layers = {"conv": nn.Conv2d(3, 32, 1), "pool": nn.MaxPool2d(9, stride=1)}
    return nn.Sequential(OrderedDict(layers)), (torch.randn(1, 3, 96, 96),)


def blurred_edges() -> tuple[Callable[[torch.Tensor], torch.Tensor], tuple[torch.Tensor]]:
    """A plain function."""
    box = torch.full((1, 1, 9, 9), 1 / 81)

    def edges(image: torch.Tensor) -> torch.Tensor:
        return (image - F.conv2d(image, box, padding=4)).abs()

    return edges, (torch.rand(1, 1, 540, 960),)
