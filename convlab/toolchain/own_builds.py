"""The builds that convlab needs for itself."""

import os
import shlex

from convlab.toolchain.flags import default_compiler
from convlab.toolchain.spec import STUDY, Build

COMPILER = default_compiler()
TUNED = Build("convlab", "tuned", COMPILER, tuple(shlex.split(os.environ.get("CONVLAB_ARCH_FLAGS", ""))))
PROBES = Build(
    "probes",
    "library",
    COMPILER,
    ("-O2", "-march=native", "-ffp-contract=fast", "-pthread"),
    (STUDY / "probes.cpp",),
)
