"""A Document as a page, as Markdown, as LaTeX tables and for a terminal. Users' text stays text in each."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
from tabulate import tabulate

from convlab.report.document import Document, Quantity, Table

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': r'\texttt{"}',
    "`": r"\`{}", "×": r"$\times$", "µ": r"$\mu$", "²": "$^2$", "≥": r"$\geq$", "≤": r"$\leq$",
    "±": r"$\pm$", "→": r"$\to$", "∞": r"$\infty$", "−": "$-$", "…": r"\ldots{}", "\n": " ",
}  # fmt: skip
_IN_EVERY_FONT = set("àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝ")
WRAPPED_FROM = 30  # characters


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
        f"p{{{room * wraps / sum(wide):.2f}\\linewidth}}"
        if wraps
        else "r"
        if isinstance(column[0], Quantity)
        else "l"
        for column, wraps in zip(columns, wide, strict=True)
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("convlab.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"md": markdown_text, "tex": latex_text}
    return environment


def page(document: Document, figures: Path) -> str:
    def embedded(name: str) -> str:
        return (
            "data:image/svg+xml;base64," + base64.b64encode((figures / f"{name}.svg").read_bytes()).decode()
        )

    return _environment().get_template("report.html").render(document=document, embedded=embedded)


def markdown(document: Document) -> str:
    return _environment().get_template("report.md").render(document=document)


def latex_tables(document: Document) -> dict[str, str]:
    template = _environment().get_template("table.tex")
    tables = (table for section in document.sections for table in section.tables)
    return {table.name: template.render(table=table, columns=_latex_columns(table)) for table in tables}


def plain_table(table: Table) -> str:
    return str(tabulate(table.rows, table.columns, disable_numparse=True))


def terminal(document: Document) -> str:
    lines = [document.title, document.subtitle]
    answers = {section.name: section.answer for section in document.sections}
    for puzzle, claims in document.verdicts:
        answer = answers[puzzle]
        lines += ["", f"{puzzle}: {answer.headline if answer else ''}"]
        lines += [f"  {claim:26}{verdict}" for claim, verdict in claims]
        lines += [f"  fix: {line}" for line, _ in (answer.fixes[:1] if answer else ())]
    tables = {table.name: table for section in document.sections for table in section.tables}
    lines += [
        f"\n{tables[name].caption}\n{plain_table(tables[name])}"
        for name in document.printed
        if name in tables
    ]
    return "\n".join([*lines, *(f"\nWarning: {warning}" for warning in document.warnings), ""])
