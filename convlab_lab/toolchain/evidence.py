"""What the optimiser said about a build, and what it made of it."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

MAX_REMARKS, MAX_WARNINGS = 400, 5
_REMARK = re.compile(
    r"^(?P<file>.+?):(?P<line>\d+):\d+: (?P<kind>optimized|missed|remark): +(?P<text>.*)$", re.M
)
_X86_PACKED = re.compile(
    r"\s(v?(fn?m(add|sub)\d*|add|sub|mul|div|sqrt|min|max)p[sd]|v?p(add|sub|mul)\w+)\s.*%(?P<register>[xyz])mm"
)
_ARM_PACKED = re.compile(
    r"\s(fmla|fmls|fmad|fadd|fsub|fmul|fdiv|add|sub|mul|mla)\s+(v\d+\.(4s|2d|8h|16b)|z\d+\.[bhsd])"
)
# A warning about the command line names no place in a source, unless it is about a profile.
_INEFFECTIVE = re.compile(
    r"^(?:[\w+.-]*(?:cc1|\+\+|cc|clang|lto)[\w+.-]*: )?(?:warning|note): "
    r"(?P<general>.*(?:option|flag|argument|switch|['‘]-).*)"
    r"|warning: (?P<profile>.*\[-W(?:missing-profile|coverage-mismatch|profile-instr|backend-plugin).*)",
    re.M,
)


def ineffective_flags(output: str) -> list[str]:
    """The warnings which show that a flag did nothing."""
    texts = (match["general"] or match["profile"] for match in _INEFFECTIVE.finditer(output))
    return list(dict.fromkeys(re.sub(r"(?<=[‘'])/[^’']*/", "", text) for text in texts))[:MAX_WARNINGS]


def remark_flags(compiler_version: str) -> list[str]:
    if "clang" in compiler_version.lower():
        return [f"-Rpass{kind}=loop-vectorize" for kind in ("", "-missed", "-analysis")]
    return ["-fopt-info-vec-optimized-missed"]


def read_remarks(output: str, sources: tuple[Path, ...]) -> list[dict[str, Any]]:
    """The distinct remarks about the sources' own lines, each with the line's text."""
    texts = {str(source): source.read_text(errors="replace").split("\n") for source in sources}
    remarks = {}
    for match in _REMARK.finditer(output):
        # Clang leaves out the folders that a source shares with the working directory.
        ending, number = "/" + match["file"].lstrip("/"), int(match["line"])
        lines = next((text for source, text in texts.items() if source.endswith(ending)), [])
        # What follows the third colon of a GCC remark is its intermediate code, which differs in every build.
        text = re.sub(r" \[-Rpass.*|:? (_\d+|\w+_\d+) = .*|(?<=clobbers memory):.*", "", match["text"])
        if 0 < number <= len(lines) and "clobbers memory" not in text:
            remarks[match["file"], number, text] = {
                "file": Path(match["file"]).name,
                "line": number,
                "source": lines[number - 1].strip(),
                "text": text,
                "vectorised": text.startswith(("loop vectorized", "vectorized loop")),
            }
    return sorted(remarks.values(), key=lambda remark: not remark["vectorised"])[:MAX_REMARKS]


def without_remarks(output: str) -> str:
    return "\n".join(
        line for line in output.splitlines() if not re.search(r": (optimized|missed|remark): ", line)
    )


def vector_bits(binary: Path) -> int | None:
    """The widest packed arithmetic in the machine code: 0 for none, None without objdump."""
    if not shutil.which("objdump"):
        return None
    command = ["objdump", "-d", "--no-show-raw-insn", str(binary)]
    listing = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120).stdout
    return widest_in(listing)


def widest_in(listing: str) -> int:
    """SVE's width is the CPU's choice, so it counts as the 128 bits that it has at least."""
    widths = [{"x": 128, "y": 256, "z": 512}[match["register"]] for match in _X86_PACKED.finditer(listing)]
    return max(widths, default=128 if _ARM_PACKED.search(listing) else 0)
