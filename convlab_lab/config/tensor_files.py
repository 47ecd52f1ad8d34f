"""The shape of a saved tensor, found without importing torch or running pickled code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, NamedTuple


class _Tensor(NamedTuple):
    shape: tuple[int, ...]


class _ShapeReader(pickle.Unpickler):
    """Answers each name that a lone tensor needs with an inert stand-in, and refuses every other."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name == "_rebuild_tensor_v2":
            return lambda storage, offset, shape, *rest: _Tensor(tuple(shape))
        if module == "torch._utils" and name == "_rebuild_parameter":
            return lambda tensor, *rest: tensor
        if (module, name) == ("collections", "OrderedDict") or (
            module == "torch" and name.endswith("Storage")
        ):
            return type("Inert", (dict,), {})
        raise pickle.UnpicklingError(f"it holds pickled code ({module}.{name}), which is never run")

    def persistent_load(self, identifier: Any) -> None:
        return None


def saved_shape(path: Path) -> tuple[int, ...]:
    try:
        if path.suffix.lower() == ".npy":
            import numpy as np

            array = np.load(path, mmap_mode="r", allow_pickle=False)
            if array.dtype.kind not in "fiub":
                raise ValueError(f"it holds {array.dtype}, not real numbers")
            return tuple(array.shape)
        with zipfile.ZipFile(path) as archive:
            [member] = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            tensor = _ShapeReader(archive.open(member)).load()
        if not isinstance(tensor, _Tensor):
            raise ValueError("it holds something other than one tensor")
        return tensor.shape
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise ValueError(f'"{path}": {error}. Save one tensor with torch.save or numpy.save.') from error
