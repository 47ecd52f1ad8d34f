"""What a source needs on its command lines if it includes torch's or Python's headers."""

import re
import sysconfig
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from convlab_lab.toolchain import flags, routes

HEADER = re.compile(r"\b((torch|ATen|c10|pybind11)/[\w/]+|Python)\.h")
_INCLUDE = re.compile(rf'^\s*#\s*include\s*["<]{HEADER.pattern}', re.M)


def package_file(name: str = "torch") -> Path:
    spec = find_spec(name)  # found, not imported
    assert spec and spec.origin
    return Path(spec.origin)


def is_included_by(sources: Iterable[Path]) -> bool:
    return any(_INCLUDE.search(source.read_text(errors="replace")) for source in sources)


def for_compiling(line: Sequence[str], is_c: bool) -> list[str]:
    torch = package_file().parent
    folders = (torch / "include", torch / "include/torch/csrc/api/include", sysconfig.get_path("include"))
    is_named = any(word.startswith("-DTORCH_EXTENSION_NAME") for word in line)
    return [
        *([] if is_c else [flags.TORCH_STANDARD]),
        *(f"-I{folder}" for folder in folders),
        *([] if is_named else [f"-DTORCH_EXTENSION_NAME={routes.MODULE}"]),
    ]


def for_linking(is_extension: bool) -> list[str]:
    folder = package_file().with_name("lib")
    only_python_loads = ["-ltorch_python"] * is_extension
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lc10", "-ltorch_cpu", "-ltorch", *only_python_loads]
