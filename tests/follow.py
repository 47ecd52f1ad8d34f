"""Follows a page of the docs as a reader would: `python follow.py PAGE [HEADING]`, in an empty folder.

A code block whose first line is a comment with a file's name is saved under that name, and an `sh` block is
run. Commands that a reader must adapt stand in `console` blocks, which are left alone.
"""

import re
import subprocess
import sys
from pathlib import Path


def follow(page: Path, heading: str = "") -> None:
    text = page.read_text(encoding="utf-8")
    if heading:
        text = text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```$", text, re.S | re.M):
        if language == "sh":
            subprocess.run(["bash", "-ec", code], check=True)
        elif name := re.match(r"(?:#|//|%) (\S+\.\w+)\n", code):
            Path(name[1]).write_text(code, encoding="utf-8")


if __name__ == "__main__":
    follow(Path(sys.argv[1]), *sys.argv[2:])
