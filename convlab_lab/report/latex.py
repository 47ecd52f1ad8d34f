"""Text and tables in LaTeX. A table is laid out to fit a page of a two-column article."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from convlab_lab.report.document import Table

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': r'\texttt{"}',
    "`": r"\`{}", "×": r"$\times$", "µ": r"$\mu$", "²": "$^2$", "≥": r"$\geq$", "≤": r"$\leq$",
    "±": r"$\pm$", "→": r"$\to$", "∞": r"$\infty$", "−": "$-$", "…": r"\ldots{}", "\n": " ",
    "‘": r"\textquoteleft{}", "’": r"\textquoteright{}", "“": r"\textquotedblleft{}",
    "”": r"\textquotedblright{}", "–": r"\textendash{}", "—": r"\textemdash{}", "†": r"\dag{}",
}  # fmt: skip
_IN_EVERY_FONT = set("àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝ")
# Lengths are in em of Computer Modern at \footnotesize, on the pages of \documentclass[twocolumn]{article}.
_WIDTHS = {
    character: width
    for characters, width in {
        "il.,:;'![]|": 0.3, " -fj": 0.34, "Irst()_": 0.4, "0123456789acegoz/$*?{}": 0.51,
        "bdhknpquvxyµ": 0.56, "ABCDEFGHJKLNOPQRSTUVXYZw×+=<>": 0.79, "m%#": 0.84,
    }.items()
    for character in characters
}  # fmt: skip
WIDEST, UNKNOWN = 1.2, 5.0  # any other character, and one that is written as its code point
COLUMN, PAGE, GAP = 26.5, 54.0, 0.9
UNBROKEN = 7.0  # a longer word may be broken anywhere
MOST_LINES = 46


def _has_glyph(character: str) -> bool:
    return (character.isascii() and character.isprintable()) or character in _IN_EVERY_FONT


@lru_cache(4096)
def latex_text(text: str) -> str:
    """pdflatex has no glyph for most of Unicode, so the rest is written as its code point."""
    escaped = (_ESCAPES.get(c) or (c if _has_glyph(c) else f"{{[}}U+{ord(c):04X}{{]}}") for c in text)
    return re.sub("-(?=-)", "-{}", "".join(escaped))


@lru_cache(4096)
def _width(text: str) -> float:
    return sum(_WIDTHS.get(c) or (WIDEST if c in _ESCAPES or _has_glyph(c) else UNKNOWN) for c in text)


@dataclass
class Column:
    heading: str
    cells: Sequence[str]
    is_numeric: bool

    def __post_init__(self) -> None:
        texts = {self.heading, *self.cells}
        self.natural = max(map(_width, texts))
        self.least = min(UNBROKEN, max((_width(word) for text in texts for word in text.split()), default=0))
        self.of_cells = max(self.least, *map(_width, self.cells))  # with only its heading wrapped
        self.width = self.natural

    @property
    def wraps(self) -> bool:
        return self.width < self.natural

    @property
    def specifier(self) -> str:
        return f"p{{{self.width:.2f}em}}" if self.wraps else "r" if self.is_numeric else "l"

    def lines(self, text: str) -> int:
        if not self.wraps:
            return 1
        count, used = 1, 0.0
        for width in map(_width, text.split()):
            if used and used + width > self.width:
                count, used = count + 1, 0
            more, used = divmod(used + width, self.width)
            count, used = count + int(more), used + _WIDTHS[" "]
        return count

    def cell(self, text: str) -> str:
        if not self.wraps:
            return latex_text(text)
        words = (
            latex_text(word) if _width(word) <= self.width else r"\allowbreak{}".join(map(latex_text, word))
            for word in text.split()
        )
        return rf"\ragged{'left' if self.is_numeric else 'right'} {' '.join(words)}"


def _total(widths: Sequence[float]) -> float:
    return sum(widths) + GAP * (len(widths) - 1)


def _fit(columns: Sequence[Column]) -> None:
    """Narrows the columns to a column of the article if only headings then wrap, or else to its page."""
    room = COLUMN if _total([column.of_cells for column in columns]) <= COLUMN else PAGE
    for column in columns:
        column.width = column.natural
    if _total([column.width for column in columns]) <= room:
        return
    # Headings wrap first. After them the widest columns give way, and those of text before those of numbers.
    limit = PAGE
    while True:
        for column in columns:
            column.width = max(column.least, min(column.of_cells, limit * (1.5 if column.is_numeric else 1)))
        if _total([column.width for column in columns]) <= room or limit < 1:
            return
        limit -= 0.25


def _side_by_side(columns: Sequence[Column]) -> Iterator[list[Column]]:
    """As many columns as fit the page. The first, which names the rows, is repeated."""
    first, *others = columns
    together = [first]
    for column in others:
        if _total([each.least for each in (*together, column)]) > PAGE:
            yield together
            together = [first]
        together.append(column)
    yield together


@dataclass
class Part:
    """As much of a table as fits one page."""

    specifiers: str
    heading: list[str]
    rows: list[list[str]]
    environment: str


def parts_of(table: Table) -> Iterator[Part]:
    every = list(map(Column, table.columns, zip(*table.rows, strict=True), table.numeric))
    for columns in _side_by_side(every):
        _fit(columns)
        specifiers = "".join(column.specifier for column in columns)
        environment = "table" if _total([column.width for column in columns]) <= COLUMN else "table*"
        heading = [column.cell(column.heading) for column in columns]
        room = free = MOST_LINES - max(column.lines(column.heading) for column in columns)
        rows: list[list[str]] = []
        for row in zip(*(column.cells for column in columns), strict=True):
            height = max(map(Column.lines, columns, row))
            if rows and height > free:
                yield Part(specifiers, heading, rows, environment)
                rows, free = [], room
            rows.append(list(map(Column.cell, columns, row)))
            free -= height
        yield Part(specifiers, heading, rows, environment)
