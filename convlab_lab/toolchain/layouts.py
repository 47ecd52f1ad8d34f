"""Links the same instructions at several addresses, since where a loop lies can decide its speed.

Each function has a section of its own, and a linker script starts every one at the same offset into a
cache line. So code that merely moves, as when a function is added before it, keeps its set of layouts.
"""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from convlab_lab.toolchain.running import BuildFailed, TimedOut
from convlab_lab.toolchain.spec import LAYOUTS, in_layout

OWN_SECTIONS = "-ffunction-sections"
LINE_BYTES = 64
_SECTION = re.compile(r"\.text\.[\w.$]+(?![\w.$*])")
Link = Callable[[Path, list[str]], str]  # links the file with further options, and returns what was printed


def _script(sections: list[str], layout: int) -> str:
    offset = layout * LINE_BYTES // LAYOUTS
    places = "".join(f'  . = ALIGN({LINE_BYTES}); . += {offset}; *("{name}")\n' for name in sections)
    return f"SECTIONS {{ .text.layout : ALIGN({LINE_BYTES}) {{\n{places}}} }} INSERT BEFORE .text;\n"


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
