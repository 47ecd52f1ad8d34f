"""A description of the machine that times."""

import platform
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata

import psutil

from convlab.files import fingerprint
from convlab.machine import linux

# The packages whose versions a run records, by the module that each provides.
PACKAGES = {
    **{name: name for name in ("torch", "numpy", "scipy", "setuptools", "onnxruntime", "openvino")},
    "cv2": "opencv-python-headless",
}


@dataclass(frozen=True)
class Host:
    cpu: str
    cpu_id: str  # equal on machines whose samples may be pooled and whose native builds are interchangeable
    architecture: str
    features: list[str]
    caches: dict[str, str]
    affinity: int
    quota: float | None
    memory_bytes: int
    system: str
    huge_pages: str | None
    versions: dict[str, str | None]
    compilers: dict[str, str | None]

    @property
    def usable_cores(self) -> int:
        return max(1, int(min(self.affinity, self.quota or self.affinity)))

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"


def _package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def compiler_version(program: str) -> str | None:
    if not shutil.which(program):
        return None
    result = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=60)
    return result.stdout.partition("\n")[0] or program


def describe(compilers: Iterable[str] = ()) -> Host:
    info = linux.cpu_info()
    arm_name = f"Arm {info['CPU implementer']} part {info['CPU part']}" if "CPU part" in info else ""
    cpu = info.get("model name") or arm_name or platform.processor() or platform.machine()
    features = sorted((info.get("flags") or info.get("Features") or "").split())
    # Only instruction sets count: other flags come and go with the kernel and the microcode.
    prefixes = ("sse", "avx", "fma", "amx", "bmi", "asimd", "sve", "sme")
    vector = [name for name in features if name.startswith(prefixes) and name != "smep"]
    return Host(
        cpu=cpu,
        cpu_id=fingerprint(cpu, info.get("cpu family"), info.get("model"), vector),
        architecture=platform.machine(),
        features=vector,
        caches=linux.caches(),
        affinity=len(linux.affinity()),
        quota=linux.cpu_quota(),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.release()}",
        huge_pages=linux.huge_pages(),
        versions={"python": platform.python_version()}
        | {name: _package_version(name) for name in ("convlab", *PACKAGES.values())},
        compilers={program: compiler_version(program) for program in sorted(set(compilers))},
    )
