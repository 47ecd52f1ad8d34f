"""Links the same instructions at several addresses, since where a loop lies can decide its speed.

Each function has a section of its own, and a linker script starts every one at the same offset into a
block of cache lines. So code that merely moves, as when a function is added before it, keeps its layouts.
"""

import re
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

from convlab_lab.toolchain.running import BuildFailed, TimedOut
from convlab_lab.toolchain.spec import LAYOUTS, in_layout

OWN_SECTIONS = "-ffunction-sections"
LINE_BYTES = 64
BLOCK_BYTES = 4 * LINE_BYTES  # on AMD Zen 5, which of these lines holds a loop can move it by another 10%
FEW_FUNCTIONS = 64  # more would crowd the cache's sets if all started in the same line of their blocks
_SECTION = re.compile(r"\.text\.[\w.$]+(?![\w.$*])")
Link = Callable[[Path, list[str]], str]  # links the file with further options, and returns what was printed


def _script(sections: list[str], layout: int) -> str:
    places = ""
    for name in sections:
        line = layout + (zlib.crc32(name.encode()) if len(sections) > FEW_FUNCTIONS else 0)
        offset = line * LINE_BYTES % BLOCK_BYTES + layout * LINE_BYTES // LAYOUTS
        places += f'  . = ALIGN({BLOCK_BYTES}); . += {offset}; *("{name}")\n'
    return f"SECTIONS {{ .text.layout : ALIGN({BLOCK_BYTES}) {{\n{places}}} }} INSERT BEFORE .text;\n"


def link_in_layouts(link: Link, artifact: Path, wanted: int) -> tuple[int, str]:
    """Returns the number of layouts, and the output of a plain link, which lists the files that it read."""
    folder = artifact.parents[1]
    plain, listing, script = folder / "plain" / artifact.name, folder / "link.map", folder / "layout.ld"
    plain.parent.mkdir()
    output = link(plain, ["-Xlinker", "-t", "-Xlinker", f"-Map={listing}"])
    if wanted > 1:
        sections = [*dict.fromkeys(_SECTION.findall(listing.read_text(errors="replace"))), ".text"]
        try:
            for layout in range(LAYOUTS):
                script.write_text(_script(sections, layout))
                in_layout(artifact, layout).parent.mkdir()
                link(in_layout(artifact, layout), ["-T", str(script)])
        except TimedOut:
            raise
        except BuildFailed:  # gold and mold cannot add to their own script
            shutil.rmtree(artifact.parent)
        else:
            shutil.rmtree(plain.parent)
            return LAYOUTS, output
    plain.parent.rename(artifact.parent)
    return 1, output
