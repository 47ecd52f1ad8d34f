"""The two ways that people build a torch extension, run for real: `python -m ... TOOL ARGUMENTS_JSON`."""

import gc
import json
import sys
from pathlib import Path

MODULE = "convlab_extension"


def main(tool: str, sources: list[str], include: list[str], flags: list[str]) -> None:
    from torch.utils import cpp_extension

    if tool == "jit":
        cpp_extension.load(
            MODULE,
            sources,
            extra_cflags=flags,
            extra_include_paths=include,
            build_directory=str(Path.cwd()),
            verbose=True,
            is_python_module=False,  # it is built here and loaded elsewhere
        )
        return
    from setuptools import setup  # type: ignore[attr-defined]

    setup(
        name=MODULE,
        packages=[],
        ext_modules=[
            cpp_extension.CppExtension(MODULE, sources, include_dirs=include, extra_compile_args=flags)
        ],
        cmdclass={"build_ext": cpp_extension.BuildExtension},
        script_args=["--verbose", "build_ext", "--build-lib", ".", "--build-temp", "objects"],
    )


if __name__ == "__main__":
    gc.disable()  # searching torch's modules for garbage, on import and at exit, takes a third of the time
    main(sys.argv[1], **json.loads(sys.argv[2]))
    gc.freeze()
