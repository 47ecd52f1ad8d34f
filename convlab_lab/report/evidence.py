"""The optimiser's remarks on two builds, side by side."""

from collections.abc import Collection
from typing import Any

MOST_LINES = 8


def differing_remarks(
    fast: dict[str, Any], slow: dict[str, Any], hot: Collection[tuple[str, int]] | None = None
) -> list[tuple[str, str, str, str]]:
    """Place, source line and both builds' remarks, for the loops that only one of them vectorised."""

    def vectorised(build: dict[str, Any]) -> set[tuple[str, int, str]]:
        return {(r["file"], r["line"], r["text"]) for r in build.get("remarks", ()) if r["vectorised"]}

    def near(build: dict[str, Any], file: str, line: int) -> list[dict[str, Any]]:
        # The reason for a miss is reported at the statement, a line or two into the loop.
        found = [r for r in build.get("remarks", ()) if r["file"] == file and 0 <= r["line"] - line <= 2]
        return [r for r in found if r["vectorised"] and r["line"] == line] or [
            r for r in found if not r["vectorised"]
        ]

    rows = []
    loops = {(file, line) for file, line, _ in vectorised(fast) ^ vectorised(slow)}
    for file, line in sorted(loop for loop in loops if hot is None or loop in hot)[:MOST_LINES]:
        sides = near(fast, file, line), near(slow, file, line)
        quoted = dict(sorted((r["line"], r["source"]) for side in sides for r in side))
        source = " ".join(text if n == line or n - 1 in quoted else f"… {text}" for n, text in quoted.items())
        texts = ["; ".join(dict.fromkeys(r["text"] for r in side)) or "no remark" for side in sides]
        rows.append((f"{file}:{line}", source, texts[0], texts[1]))
    return rows


def vector_width(build: dict[str, Any]) -> str:
    bits = build.get("vector_bits")
    return "not measured (no objdump)" if bits is None else f"{bits} bits" if bits else "scalar"
