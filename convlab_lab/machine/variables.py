"""The environment variables that can change a time. A run is shared, so it holds no others."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from convlab_lab.files import fingerprint

_STEERING = re.compile(
    r"(G?OMP|KMP|MKL|MKLDNN|OPENBLAS|GOTO|BLIS|ONEDNN|DNNL|ATEN|MALLOC|MIMALLOC|TCMALLOC|TBB|NPY|NUMPY|NUMBA"
    r"|NUMEXPR|OPENCV|FBGEMM|LRU_CACHE|THP_MEM|TORCHINDUCTOR|XLA|RAYON|POLARS)_\w+"
    r"|GLIBC_TUNABLES|LD_PRELOAD|LD_BIND_NOW|CUDA_VISIBLE_DEVICES|CONVLAB_ARCH_FLAGS"
    r"|PYTHON(MALLOC|OPTIMIZE|HASHSEED|DEVMODE|TRACEMALLOC|_GIL|_JIT)"
)
# Snakemake sets these thread counts and each worker its own. The rest are places, or may be secrets.
_LEFT_OUT = re.compile(
    r"(OMP|GOTO|OPENBLAS|MKL|NUMEXPR)_NUM_THREADS|\w*(_DIR|_ROOT|_HOME|_PATH|TOKEN|KEY|SECRET|PASSWORD)"
)
FOR_LOADERS = ("PYTHONPATH", "LD_LIBRARY_PATH")
FOR_COMPILERS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH", "LDFLAGS")


def fingerprint_of(names: Iterable[str]) -> str:
    """Of lists of folders, which say too much about a machine to be stored."""
    lists = (os.environ.get(name, "").replace(str(Path.cwd()), ".").split(os.pathsep) for name in names)
    return fingerprint([list(dict.fromkeys(folders)) for folders in lists])


def steering() -> dict[str, str]:
    names = (
        name for name in sorted(os.environ) if _STEERING.fullmatch(name) and not _LEFT_OUT.fullmatch(name)
    )
    paths = {name: fingerprint_of([name]) for name in FOR_LOADERS if os.environ.get(name)}
    return {name: os.environ[name] for name in names} | paths
