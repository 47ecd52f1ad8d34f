"""Tells `convlab blame` what to time. The call's result is compared between the builds."""

from collections.abc import Callable
from types import ModuleType

import torch


def make_call(extension: ModuleType) -> Callable[[], torch.Tensor]:
    torch.set_num_threads(1)  # as the kernel has. Torch's pool, woken to zero the output, only adds noise
    torch.manual_seed(0)
    image, weight = torch.randn(16, 114, 114), torch.randn(16, 16, 3, 3)
    return lambda: extension.conv3x3(image, weight)
