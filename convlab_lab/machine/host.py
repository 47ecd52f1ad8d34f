"""A description of the machine that times."""

import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import metadata

import psutil

from convlab_base import linux
from convlab_lab.files import fingerprint
from convlab_lab.machine import variables

# The packages whose versions a run records, by the module that each provides.
PACKAGES = {
    **{name: name for name in ("torch", "numpy", "scipy", "setuptools", "onnxruntime", "openvino")},
    **{name: name.lower() for name in ("MNN", "ncnn", "pnnx")},
    "cv2": "opencv-python-headless",
}
CONDA_ENVIRONMENT = "conda-environment"  # among the versions under `--sdm conda`: a fingerprint of its file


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
    # The CPUs of each physical core. Where all cores are alike, they are performance cores.
    performance_cores: list[list[int]] = field(default_factory=list)
    efficiency_cores: list[list[int]] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # those that steer performance
    search_paths: str = ""  # a fingerprint of where compilers look for headers and libraries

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


def split_compiler(command: str) -> tuple[str, tuple[str, ...]]:
    """The program and its options, from a path or a command such as CXX holds. A launcher is left out."""
    if shutil.which(command) or not re.search(r"\s", command):
        return command, ()
    try:
        words = shlex.split(command)
    except ValueError:
        return command, ()
    end = next((index for index, word in enumerate(words) if index and word.startswith("-")), len(words))
    return words[end - 1], tuple(words[end:])


def compiler_version(command: str) -> str | None:
    program = split_compiler(command)[0]
    if not shutil.which(program):
        return None
    result = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=60)
    return result.stdout.partition("\n")[0] or program


def available_memory() -> int:
    return min([psutil.virtual_memory().available, *(left for _, left in linux.memory_limits())])


def describe(compilers: Iterable[str] = (), cpus: Sequence[int] = ()) -> Host:
    """`cpus` are those that timing will have, if not this process's own."""
    info, cpus = linux.cpu_info(), cpus or linux.affinity()
    performance, efficiency = linux.cores_of(cpus)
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
        affinity=len(cpus),
        quota=linux.cpu_quota(),
        memory_bytes=min([psutil.virtual_memory().total, *(limit for limit, _ in linux.memory_limits())]),
        system=f"{platform.system()} {platform.release()}",
        huge_pages=linux.huge_pages(),
        versions={"python": platform.python_version()}
        | {name: _package_version(name) for name in ("convlab", *PACKAGES.values())},
        compilers={program: compiler_version(program) for program in sorted(set(compilers))},
        performance_cores=performance,
        efficiency_cores=efficiency,
        variables=variables.steering(),
        search_paths=variables.fingerprint_of(variables.FOR_COMPILERS),
    )
