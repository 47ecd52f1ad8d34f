"""Builds the tuned kernels for this CPU on first use, caches them, and loads them."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from convlab_base import linux
from convlab_base.errors import UserError
from convlab_base.paths import CSRC, cache_dir

_TORCH = Path(torch.__file__).parent
_COMPILERS = ("c++", "g++", "clang++")
_INSTALL = (
    "Install one (Debian, Ubuntu: `apt install g++`; Fedora: `dnf install gcc-c++`; "
    "macOS: `xcode-select --install`), or set CXX to its path."
)
# Nearly every source includes these. Compiling them once saves a third of the build.
COMMON_HEADERS = """
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <vector>
#ifdef __AVX__
#include <immintrin.h>
#endif
"""
_OUT_OF_MEMORY = 1  # Status in csrc/bindings/torch_threads.h


class Part(NamedTuple):
    """A shared library that is built when it is first needed."""

    real: str  # the C type of its numbers
    sources: tuple[str, ...]  # patterns under csrc/, the slowest to compile first


_ANY_TYPE = (
    "tuned/fft.cpp",
    "tuned/direct_*wise.cpp",
    "tuned/direct_streaming.cpp",
    "bindings/ops_any_type.cpp",
)
_PACKING = ("tuned/panels.cpp", "tuned/lanes.cpp", "tuned/blocks.cpp", "tuned/epilogue.cpp")
_FLOAT_ONLY = ("tuned/winograd*.cpp", "tuned/direct_dense.cpp", "tuned/gather.cpp", "tuned/fingerprint.cpp")
PARTS = {
    "main": Part("float", (*_ANY_TYPE, *_PACKING, *_FLOAT_ONLY, "bindings/ops.cpp", "bindings/ops_main.cpp")),
    "float64": Part("double", (*_ANY_TYPE, "bindings/ops.cpp")),
    "gradients": Part(
        "float", ("tuned/gradient_*.cpp", *_PACKING, "bindings/ops.cpp", "bindings/ops_gradients.cpp")
    ),
}


def build_library(part: str = "main") -> Path:
    """One of PARTS, compiled now unless the cache has it.

    "main" has gather_rows and all that float32 needs but the weights' gradients, which are in "gradients".
    """
    compiler, flags = _compiler(), [*_flags(), f"-DCONVLAB_REAL={PARTS[part].real}"]
    library = cache_dir() / "ops" / f"convlab-{part}-{_fingerprint(compiler, flags)}.so"
    if library.exists():
        return library

    from filelock import FileLock  # slow to import, and most processes never build

    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(library.with_suffix(".lock")):
            if not library.exists():
                _build(compiler, flags, _files(PARTS[part].sources), library)
    except OSError as error:
        raise UserError(
            f"cannot build convlab's kernels in {library.parent}: {error}. "
            "Set CONVLAB_CACHE to a writable folder."
        ) from error
    return library


def build_every_part() -> list[Path]:
    return [build_library(part) for part in PARTS]


@functools.cache
def _load(part: str) -> ctypes.CDLL:
    library = build_library(part)
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise UserError(f"convlab's kernels did not load: {linux.old_runtime(error) or error}") from error


@functools.cache
def address(name: str, part: str) -> int:
    """Of a variable that a part exports."""
    return ctypes.addressof(ctypes.c_char.in_dll(_load(part), name))


@functools.cache
def function(
    name: str, *argument_types: Any, result: Any = ctypes.c_int, part: str = "main"
) -> Callable[..., Any]:
    """An entry point of the library. Calling it releases the GIL."""
    entry = _load(part)[name]
    entry.argtypes, entry.restype = argument_types, result
    return entry


def check(status: int) -> None:
    """Raises what torch would for an entry point's failure: RuntimeError, for lack of memory too."""
    if status == _OUT_OF_MEMORY:
        raise RuntimeError("convlab: not enough memory for a kernel's scratch space")
    if status:
        raise RuntimeError("convlab: torch's thread pool failed to run a kernel")


def _compiler() -> list[str]:
    if command := shlex.split(os.environ.get("CXX", "")):
        if path := shutil.which(command[0]):
            return [path, *command[1:]]
        raise UserError(f"CXX names the C++ compiler {command[0]!r}, which was not found. {_INSTALL}")
    for name in _COMPILERS:
        if path := shutil.which(name):
            return [path]
    raise UserError(f"convlab compiles its kernels on first use, and found no C++ compiler. {_INSTALL}")


def _flags() -> list[str]:
    if chosen := os.environ.get("CONVLAB_ARCH_FLAGS"):
        target = shlex.split(chosen)
    elif platform.machine() == "x86_64":
        target = ["-march=native", "-mprefer-vector-width=512"]
    else:
        target = []  # NEON is part of every 64-bit Arm CPU
    # Never -ffast-math: it would drop the handling of NaN, and linking with it can switch on flush-to-zero.
    return ["-std=c++17", "-O2", "-ffp-contract=fast", "-fPIC", "-fvisibility=hidden", *target]


def _files(patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(CSRC.glob(pattern))]


def _cpu_features() -> str:
    """What -march=native depends on, so that machines sharing a home folder get a library each."""
    try:
        with Path("/proc/cpuinfo").open() as cpuinfo:
            return next((line for line in cpuinfo if line.startswith(("flags", "Features"))), "")
    except OSError:
        return torch.backends.cpu.get_cpu_capability()


def _fingerprint(compiler: list[str], flags: list[str]) -> str:
    # The compiler's file stands for its version, because running it would take longer than all the rest.
    binaries = [Path(path).resolve() for path in map(shutil.which, compiler) if path]  # a launcher may lead
    facts: list[object] = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in binaries]
    facts += [compiler[1:], flags]
    facts += [platform.machine(), _cpu_features(), str(torch.__version__)]
    digest = hashlib.sha256(repr(facts).encode())
    for source in _files(("tuned/*", "bindings/ops*", "bindings/*.h")):
        digest.update(source.name.encode() + source.read_bytes())
    return digest.hexdigest()[:16]


def _build(compiler: list[str], flags: list[str], sources: list[Path], library: Path) -> None:
    from concurrent.futures import ThreadPoolExecutor

    print(
        f"convlab: compiling kernels for this CPU with {compiler[0]} (once, under a minute) into {library}",
        file=sys.stderr,
        flush=True,
    )
    start = time.monotonic()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        objects = {source: f"{folder}/{source.parent.name}-{source.stem}.o" for source in sources}
        compile_ = [*compiler, *flags, f"-I{CSRC}", "-isystem", str(_TORCH / "include"), "-c"]
        header = Path(folder) / "common.h"
        header.write_text(COMMON_HEADERS)
        _run([*compile_, "-x", "c++-header", str(header), "-o", f"{header}.gch"])
        compile_ += ["-include", str(header)]
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(_run, ([*compile_, str(source), "-o", out] for source, out in objects.items())))
        linked = Path(folder) / library.name
        # No rpath: torch is always imported first, and a cached library may outlive this environment.
        _run(
            [*compiler, "-shared", *objects.values(), f"-L{_TORCH / 'lib'}", "-ltorch_cpu", "-o", str(linked)]
        )
        linked.replace(library)  # atomic, as readers take no lock
    print(f"convlab: compiled in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)


def _run(command: list[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise UserError(
            f"convlab's kernels did not compile:\n$ {shlex.join(command)}\n{result.stderr[-4000:]}\n"
            "They need g++ or clang++ with C++17. Set CXX to choose the compiler."
        )
