"""What all the graphs of one model share, at every size: prepared weights and workspaces."""

import threading
from collections import deque
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from convlab.ops.compiling.workspace import Workspace
from convlab.ops.frozen import Weights
from convlab.ops.plan import fingerprint

# Another size may suit another kernel, which prepares the weights in its own way. All such further copies
# together may take this many bytes, and this share of the weights' size.
_SPARE_BYTES, _SPARE_SHARE = 8 << 20, 0.5


class Shared:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # for planning
        self.spare_bytes: float = _SPARE_BYTES
        self.idle_workspaces: deque[Workspace] = deque()  # no lock: its appends and pops are atomic
        self._weights: WeakValueDictionary[Any, Weights] = WeakValueDictionary()

    def weights(self, weight: Tensor) -> Weights:
        """One object for equal weights, which two graphs of a model have folded each on its own."""
        weight = weight.contiguous()
        key = (weight.shape, fingerprint(weight.data_ptr(), weight.nbytes))
        known = self._weights.get(key)
        if known is None or not torch.equal(known.tensor, weight):
            known = self._weights[key] = Weights(weight)
            self.spare_bytes += _SPARE_SHARE * weight.nbytes
        return known
