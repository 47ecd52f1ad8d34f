"""A Document as a page, as Markdown, as LaTeX tables and for a terminal. Users' text stays text in each."""

import base64
import re
import textwrap
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from tabulate import tabulate

from convlab_lab import store
from convlab_lab.report.document import Code, Document, Table

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': r'\texttt{"}',
    "`": r"\`{}", "×": r"$\times$", "µ": r"$\mu$", "²": "$^2$", "≥": r"$\geq$", "≤": r"$\leq$",
    "±": r"$\pm$", "→": r"$\to$", "∞": r"$\infty$", "−": "$-$", "…": r"\ldots{}", "\n": " ",
    "‘": r"\textquoteleft{}", "’": r"\textquoteright{}", "“": r"\textquotedblleft{}",
    "”": r"\textquotedblright{}", "–": r"\textendash{}", "—": r"\textemdash{}",
}  # fmt: skip
_IN_EVERY_FONT = set("àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝ")
WRAPPED_FROM = 30  # characters
MARKDOWN_FIGURES = 4  # in a section; the rest are links
TERMINAL_WIDTH = 100
MEDIA = {"svg": "image/svg+xml", "pdf": "application/pdf", "csv": "text/csv", "tex": "text/plain"}


def latex_text(text: str) -> str:
    """pdflatex has no glyph for most of Unicode, so the rest is written as its code point."""
    safe = ((c.isascii() and c.isprintable()) or c in _IN_EVERY_FONT for c in text)
    escaped = (
        _LATEX.get(c) or (c if ok else f"{{[}}U+{ord(c):04X}{{]}}") for c, ok in zip(text, safe, strict=True)
    )
    return re.sub("-(?=-)", "-{}", "".join(escaped))


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text).replace("\n", " ")


def _latex_columns(table: Table) -> str:
    columns: list[Sequence[str]] = list(zip(*table.rows, strict=True))
    widths = [max(map(len, column)) for column in columns]
    wide = [min(width, 80) if width > WRAPPED_FROM else 0 for width in widths]
    room = max(0.4, 0.92 - sum(w + 2 for w, wraps in zip(widths, wide, strict=True) if not wraps) / 85)
    return "".join(
        f"p{{{room * wraps / sum(wide):.2f}\\linewidth}}" if wraps else "r" if is_numeric else "l"
        for is_numeric, wraps in zip(table.numeric, wide, strict=True)
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("convlab_lab.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"md": markdown_text, "tex": latex_text}
    environment.tests["code"] = lambda cell: isinstance(cell, Code)
    return environment


def page(document: Document, folder: Path) -> str:
    """One file, with the run's figures and tables inside it."""

    def embedded(path: str) -> str:
        content = base64.b64encode((folder / path).read_bytes()).decode()
        return f"data:{MEDIA[path.rpartition('.')[2]]};base64,{content}"

    return _environment().get_template("report.html").render(document=document, embedded=embedded)


def markdown(document: Document) -> str:
    return _environment().get_template("report.md").render(document=document, most_figures=MARKDOWN_FIGURES)


def table_files(document: Document) -> dict[str, str]:
    """Each table in LaTeX and as CSV, by the file's name."""
    template, files = _environment().get_template("table.tex"), {}
    for table in (table for section in document.sections for table in section.tables):
        files[f"{table.name}.tex"] = template.render(table=table, columns=_latex_columns(table))
        files[f"{table.name}.csv"] = store.to_csv(
            pd.DataFrame(table.rows, columns=table.columns, dtype=object)
        )
    return files


def latex_numbers(numbers: Mapping[str, Mapping[str, Any]]) -> str:
    texts = {}
    for key, entry in numbers.items():
        texts[key] = entry["text"]
        if "with_interval" in entry or "reason" in entry:
            texts[f"{key}/interval"] = entry.get("with_interval", entry["text"])
    # A line must not break between a figure and its unit.
    tied = {key: re.sub(r"(?<=[\d,]) ", "~", latex_text(text)) for key, text in texts.items()}
    return _environment().get_template("numbers.tex").render(numbers=tied)


def plain_table(table: Table) -> str:
    return str(tabulate(table.rows, table.columns, disable_numparse=True))


def terminal(document: Document) -> str:
    def wrapped(text: str, indent: str = "") -> str:
        return textwrap.fill(
            text, TERMINAL_WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
        )

    lines = [document.title, wrapped(document.about)]
    for section in document.sections:
        if answer := section.answer:
            lines += ["", f"{section.name}: {section.title}", wrapped(answer.headline, "  ")]
            for line, gain in answer.fixes[:1]:
                lines += [f"  Fix: {line}", wrapped(gain, "       ")]
            lines += [f"    {c.claim:26}{c.verdict}{' (noisy)' if c.noise else ''}" for c in section.claims]
    tables = {table.name: table for section in document.sections for table in section.tables}
    lines += [
        f"\n{wrapped(tables[name].caption)}\n{plain_table(tables[name])}"
        for name in document.printed
        if name in tables
    ]
    lines += [f"\n{wrapped(text)}" for text in (document.left_out, document.trust) if text]
    return "\n".join([*lines, *(f"\nWarning: {warning}" for warning in document.warnings), ""])
