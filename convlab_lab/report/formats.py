"""A Document as a page, as Markdown, as LaTeX tables and for a terminal. Users' text stays text in each."""

import base64
import re
import textwrap
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape
from tabulate import tabulate

from convlab_lab.report.document import Code, Document, Table
from convlab_lab.report.latex import latex_text, parts_of
from convlab_lab.report.sheets import table_csv

MARKDOWN_FIGURES = 4  # in a section; the rest are links
TERMINAL_WIDTH = 100
MEDIA = {"svg": "image/svg+xml", "pdf": "application/pdf", "csv": "text/csv", "tex": "text/plain"}


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text).replace("\n", " ")


def _with_code(text: str) -> Markup:
    """For the page: what a sentence has between backticks is to be typed."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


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
    environment.filters |= {"md": markdown_text, "tex": latex_text, "with_code": _with_code}
    environment.tests["code"] = lambda cell: isinstance(cell, Code)
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def page(document: Document, folder: Path) -> str:
    """One file, with the run's figures and tables inside it."""

    def embedded(path: str) -> str:
        content = base64.b64encode((folder / path).read_bytes()).decode()
        return f"data:{MEDIA[path.rpartition('.')[2]]};base64,{content}"

    def is_in_parts(name: str) -> bool:
        return (folder / f"tables/{name}-part2.tex").exists()

    return render("report.html", document=document, embedded=embedded, is_in_parts=is_in_parts)


def markdown(document: Document) -> str:
    return render("report.md", document=document, most_figures=MARKDOWN_FIGURES)


def table_files(document: Document) -> dict[str, str]:
    """Each table as CSV and in LaTeX, by the file's name. One that fills a page goes on in NAME-part2.tex."""
    files = {}
    for table in (table for section in document.sections for table in section.tables):
        files[f"{table.name}.csv"] = table_csv(table)
        parts = list(parts_of(table))
        for number, part in enumerate(parts, 1):
            name = f"{table.name}-part{number}" if number > 1 else table.name
            files[f"{name}.tex"] = render(
                "table.tex", table=table, part=part, number=number, count=len(parts)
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
    return render("numbers.tex", numbers=tied)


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
