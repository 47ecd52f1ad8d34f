"""The builds that convlab needs for itself."""

import os
import shlex
from dataclasses import replace

from convlab_lab.toolchain.flags import compiler_command
from convlab_lab.toolchain.spec import STUDY, Build

COMPILER = compiler_command()
TUNED = Build(
    "convlab",
    "tuned",
    COMPILER,
    tuple(shlex.split(os.environ.get("CONVLAB_ARCH_FLAGS", ""))),
    parts=("main",),
)
PROBES = Build(
    "probes",
    "library",
    COMPILER,
    ("-O2", "-march=native", "-ffp-contract=fast", "-pthread"),
    (STUDY / "probes.cpp",),
    layouts=1,
)


def tuned_for(dtype: str, gradients: bool = False) -> Build:
    """The operators with the parts that such calls load, and no others, since each takes a while to build."""
    if dtype != "float64" and not gradients:
        return TUNED
    part = "float64" if dtype == "float64" else "gradients"  # float64's gradients need no part of their own
    return replace(TUNED, name=f"{TUNED.name} with {part}", parts=(*TUNED.parts, part))
