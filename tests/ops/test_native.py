"""Builds kernel_properties.cpp with the tuned kernels for each instruction set, and runs it."""

import os
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from convlab.ops.library import COMMON_HEADERS
from convlab_base.paths import CSRC

SOURCES = [Path(__file__).with_name("kernel_properties.cpp"), *sorted((CSRC / "tuned").glob("*.cpp"))]
pytestmark = pytest.mark.slow
SEED = os.environ.get("CONVLAB_TEST_SEED", "1")
# Unoptimised code builds several times faster. The Python tests run the optimised build.
SANITIZED = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
X86 = {
    "avx512": (64, ["avx512f", "avx512vl", "avx512bw", "avx512dq", "fma"]),
    "avx2": (32, ["avx2", "fma"]),
    "sse2": (16, ["sse2"]),
}


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def x86_flags(name):
    cpuinfo = Path("/proc/cpuinfo")
    present = cpuinfo.read_text().split() if platform.machine() == "x86_64" and cpuinfo.exists() else []
    features = X86[name][1]
    if not set(features) <= set(present):
        pytest.skip(f"this CPU has no {name}")
    return [f"-m{feature}" for feature in features]


def run(*command):
    # The leak checker needs ptrace, which containers often forbid.
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    assert result.returncode == 0, f"{' '.join(map(str, command))}\n{result.stderr[-4000:]}"
    return result.stdout


def check(folder, compiler, flags, vector_bytes, cases, emulator=()):
    command = [compiler, "-std=c++17", "-ffp-contract=fast", f"-I{CSRC}", *flags]
    header = folder / "common.h"
    header.write_text(COMMON_HEADERS)
    run(*command, "-x", "c++-header", header, "-o", f"{header}.gch")
    compile_ = [*command, "-include", header, "-c"]
    objects = [folder / f"{source.stem}.o" for source in SOURCES]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda source, target: run(*compile_, source, "-o", target), SOURCES, objects))
    run(*command, *objects, "-o", folder / "properties")
    output = run(*emulator, folder / "properties", SEED, str(cases))
    assert output == f"{cases} cases passed with {vector_bytes}-byte vectors\n"


@pytest.mark.parametrize("name", X86)
def test_x86_under_sanitizers(name, tmp_path):
    check(tmp_path, need("g++"), [*SANITIZED, *x86_flags(name)], X86[name][0], cases=12)


def test_clang(tmp_path):
    check(tmp_path, need("clang++"), ["-O0", *x86_flags("avx2")], 32, cases=12)


def test_neon(tmp_path):
    if platform.machine() in ("aarch64", "arm64"):
        check(tmp_path, need("c++"), SANITIZED, 16, cases=12)
    else:
        emulator = [need("qemu-aarch64")]
        check(tmp_path, need("aarch64-linux-gnu-g++"), ["-O0", "-static"], 16, cases=6, emulator=emulator)
