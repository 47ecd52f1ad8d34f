"""Builds the tuned kernels for this CPU on first use, caches them, and loads them."""

import contextlib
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

from convlab.ops import builds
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
_FLOAT_ONLY = (
    "tuned/winograd*.cpp",
    "tuned/direct_dense.cpp",
    "tuned/dots.cpp",
    "tuned/bands.cpp",
    "tuned/gather.cpp",
    "tuned/max_pool.cpp",
    "tuned/fingerprint.cpp",
)
_EVERY_PART = ("bindings/ops.cpp", "bindings/ops_instructions.cpp")
PARTS = {
    "main": Part("float", (*_ANY_TYPE, *_PACKING, *_FLOAT_ONLY, *_EVERY_PART, "bindings/ops_main.cpp")),
    "float64": Part("double", (*_ANY_TYPE, *_EVERY_PART)),
    "gradients": Part(
        "float", ("tuned/gradient_*.cpp", *_PACKING, *_EVERY_PART, "bindings/ops_gradients.cpp")
    ),
}


class _Loaded(NamedTuple):
    library: ctypes.CDLL
    code: bytes


_loaded: dict[str, _Loaded] = {}


class CannotBuild(UserError):
    """There is no compiler, or no folder to build in."""


def build_library(part: str = "main") -> Path:
    """One of PARTS, compiled now unless the cache has it.

    "main" has gather_rows and all that float32 needs but the weights' gradients, which are in "gradients".
    Where nothing can be built, a library serves that another compiler or CPU made, if it runs here.
    """
    try:
        compiler = _compiler()
        folder, name = _place(part, compiler)
        return _cached(folder, name) or _build_once(compiler, part, folder, name)
    except CannotBuild:
        others = builds.whole(*_place(part, None))
        runnable = [path for path, code in others if _stands_in(path, code, _flags(part))]
        if not runnable:
            raise
        return builds.mark_as_used(runnable[0])


def build_every_part() -> list[Path]:
    return [build_library(part) for part in PARTS]


@functools.cache
def is_available(part: str) -> bool:
    """Whether the part is there or can be built. If not, this says so, once."""
    try:
        _load(part)
    except CannotBuild as error:
        print(f"convlab: torch does the work of the {part!r} kernels, because {error}", file=sys.stderr)
        return False
    return True


def _place(part: str, compiler: list[str] | None) -> tuple[Path, str]:
    """The folder, and how the names start of the part's libraries by this compiler, or by any."""
    toolchain = f"-{_toolchain_digest(compiler, _flags(part))}" if compiler else ""
    return cache_dir() / "ops", f"convlab-{part}-{sources_digest()}{toolchain}"


def _stands_in(library: Path, code: bytes, flags: list[str]) -> bool:
    """Someone who chooses the flags gets no others."""
    has_flags = f"-{_digest(flags)}." in library.name or not os.environ.get("CONVLAB_ARCH_FLAGS")
    return has_flags and not builds.missing_instructions(code)


def _cached(folder: Path, name: str) -> Path | None:
    return next((builds.mark_as_used(path) for path, _ in builds.whole(folder, name)), None)


def _build_once(compiler: list[str], part: str, folder: Path, name: str) -> Path:
    from filelock import FileLock  # slow to import, and most processes never build

    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f"{part}.lock"):
            library = _cached(folder, name) or _build(compiler, _flags(part), part, folder, name)
            builds.remove_unused(folder, part)
            return library
    except OSError as error:
        raise CannotBuild(
            f"convlab cannot build its kernels in {folder}: {error}. Set CONVLAB_CACHE to a writable folder, "
            "or fill the cache beforehand with `convlab build`."
        ) from error


def load_or_adopt(code: bytes, sources: str) -> None:
    """Loads the main part from the cache or else from this copy, and builds it only if neither will do."""
    if "main" in _loaded:
        return
    if sources != sources_digest():
        obstacle = "are of another release of convlab or another kind of CPU"
    elif missing := builds.missing_instructions(code):
        obstacle = f"need instructions that this CPU lacks ({', '.join(missing)})"
    elif not hasattr(os, "memfd_create"):
        obstacle = "can be run from memory only on Linux"
    else:
        with contextlib.suppress(CannotBuild):
            if _cached(*_place("main", _compiler())):
                _load("main")
                return
        memory = os.memfd_create("convlab")  # it stays open, as the loader knows a library by its path
        os.write(memory, code)
        with contextlib.suppress(UserError):
            _loaded.setdefault("main", _open(Path(f"/proc/self/fd/{memory}")))
            return
        obstacle = "do not load on this system"
    try:
        _load("main")
    except CannotBuild as error:
        raise CannotBuild(f"its kernels {obstacle}, so they must be built again. But {error}") from error


def loaded_code() -> bytes:
    """The main part, as `load_or_adopt` takes it."""
    _load("main")
    return _loaded["main"].code


def _load(part: str) -> ctypes.CDLL:
    return (_loaded.get(part) or _loaded.setdefault(part, _open(build_library(part)))).library


def _open(path: Path) -> _Loaded:
    try:
        return _Loaded(ctypes.CDLL(str(path)), path.read_bytes())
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
        raise CannotBuild(f"CXX names the C++ compiler {command[0]!r}, which was not found. {_INSTALL}")
    for name in _COMPILERS:
        if path := shutil.which(name):
            return [path]
    raise CannotBuild(f"convlab compiles its kernels on first use, and found no C++ compiler. {_INSTALL}")


def _flags(part: str) -> list[str]:
    if chosen := os.environ.get("CONVLAB_ARCH_FLAGS"):
        target = shlex.split(chosen)
    elif platform.machine() == "x86_64":
        target = ["-march=native", "-mprefer-vector-width=512"]
    else:
        target = []  # NEON is part of every 64-bit Arm CPU
    # Never -ffast-math: it would drop the handling of NaN, and linking with it can switch on flush-to-zero.
    common = ["-std=c++17", "-O2", "-ffp-contract=fast", "-fPIC", "-fvisibility=hidden"]
    return [*common, *target, f"-DCONVLAB_REAL={PARTS[part].real}"]


def _files(patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(CSRC.glob(pattern))]


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def sources_digest() -> str:
    """A library with the same one has the entry points and structures that this package expects."""
    sources = _files(("tuned/*", "bindings/ops*", "bindings/*.h"))
    return _digest(platform.machine(), [(path.name, builds.checksum(path.read_bytes())) for path in sources])


def _toolchain_digest(compiler: list[str], flags: list[str]) -> str:
    # The compiler's file stands for its version, because running it would take longer than all the rest.
    binaries = [Path(path).resolve() for path in map(shutil.which, compiler) if path]  # a launcher may lead
    files = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in binaries]
    # -march=native depends on the CPU, and several machines may share a home folder.
    cpu = builds.cpu_features() or torch.backends.cpu.get_cpu_capability()
    return f"{_digest(flags)}.{_digest(files, compiler[1:], cpu, str(torch.__version__))}"


def _build(compiler: list[str], flags: list[str], part: str, cache: Path, name: str) -> Path:
    from concurrent.futures import ThreadPoolExecutor

    print(
        f"convlab: compiling the {part!r} kernels with {compiler[0]} (once, under a minute) into {cache}",
        file=sys.stderr,
        flush=True,
    )
    sources = _files(PARTS[part].sources)
    start = time.monotonic()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with tempfile.TemporaryDirectory(prefix=f"building-{part}-", dir=cache) as folder:
        objects = {source: f"{folder}/{source.parent.name}-{source.stem}.o" for source in sources}
        compile_ = [*compiler, *flags, f"-I{CSRC}", "-isystem", str(_TORCH / "include"), "-c"]
        header = Path(folder) / "common.h"
        header.write_text(COMMON_HEADERS)
        _run([*compile_, "-x", "c++-header", str(header), "-o", f"{header}.gch"])
        compile_ += ["-include", str(header)]
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(_run, ([*compile_, str(source), "-o", out] for source, out in objects.items())))
        linked = Path(folder) / "library.so"
        # No rpath: torch is always imported first, and a cached library may outlive this environment.
        _run(
            [*compiler, "-shared", *objects.values(), f"-L{_TORCH / 'lib'}", "-ltorch_cpu", "-o", str(linked)]
        )
        library = cache / f"{name}-{builds.checksum(linked.read_bytes())}.so"
        linked.replace(library)  # atomic, as readers take no lock
    print(f"convlab: compiled in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    return library


def _run(command: list[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise UserError(
            f"convlab's kernels did not compile:\n$ {shlex.join(command)}\n{result.stderr[-4000:]}\n"
            "They need g++ or clang++ with C++17. Set CXX to choose the compiler."
        )
