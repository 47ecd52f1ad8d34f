"""The report of a stored run, in each format."""

import json
import shutil
import subprocess

import pandas as pd
import pytest
from support import FIXTURE, run_of, synthetic_run

from convlab.cli import main
from convlab.experiments import load_config
from convlab.experiments.flags import figures as flags
from convlab.report.drawing import figure_style
from convlab.report.formats import markdown_text

ODD = r"=$(x) <script>alert(1)</script> _100% {a}\b^~# 快"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The fixture run, with a flag set renamed to something that every format could mistake."""
    folder = shutil.copytree(FIXTURE, tmp_path_factory.mktemp("report") / "run")
    for kind in ("samples", "cases"):
        table = pd.read_csv(folder / kind / "flags.csv", dtype=str, keep_default_na=False)
        renamed = table.variant == "gcc | O2 | rows-int-plain"
        table.loc[renamed, "variant"] = ODD
        if kind == "cases":
            table.loc[renamed, "parameters"] = table.parameters[renamed].str.replace('"O2"', json.dumps(ODD))
        table.to_csv(folder / kind / "flags.csv", index=False)
    assert main(["report", str(folder)]) == 0
    return folder


def test_each_experiment_has_its_figures_in_three_formats(run):
    names = [
        "flags-matrix",
        "algorithms-crossover",
        "algorithms-roofline",
        "algorithms-map",
        "threads-scaling",
    ]
    names += ["overhead-size", "gather-distribution", "peers", "calibration"]
    assert {f"{name}.{kind}" for name in names for kind in ("pdf", "svg", "png")} <= {
        path.name for path in (run / "figures").iterdir()
    }
    assert b"/FontFile2" in (run / "figures/flags-matrix.pdf").read_bytes()


def test_odd_names_stay_text(run):
    assert "<script>alert" not in (run / "report.html").read_text()
    assert markdown_text(ODD) in (run / "report.md").read_text()
    assert "<script>" not in (run / "report.md").read_text()
    assert f"'{ODD}" in (run / "summary.csv").read_text()


def test_the_latex_tables_compile(run, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    tables = "\n\n".join(path.read_text() for path in (run / "tables").iterdir())
    assert r"\_100\%" in tables
    (tmp_path / "paper.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{tables}\\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"],
        cwd=tmp_path,
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout[-2000:]


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (375, 740)])
def test_the_page_in_a_browser(run, width, height):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": width, "height": height}
        )
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((run / "report.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert [url for url in requests[1:] if not url.startswith("data:")] == errors == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("#summary .verdict").count() == 17
        if width > 1000:
            assert page.locator("#summary").bounding_box()["height"] < height
        assert ODD in page.locator("#flags-builds").inner_text()
        for descending in (False, True):
            page.locator("#algorithms-cases th", has_text="time").click()
            times = page.eval_on_selector_all(
                "#algorithms-cases td:nth-child(4)", "cells => cells.map(c => +c.dataset.value)"
            )
            assert len(times) > 5
            assert times == sorted(times, reverse=descending)


def test_a_large_matrix_is_drawn_in_legible_pages():
    config = load_config([], {"flags": {"sets": {f"set {n}": "-O2" for n in range(60)}}}, local=False)
    run = run_of(synthetic_run(lambda *case: 1e-3, config=config, experiments=["flags"]))
    with figure_style():
        panels = [part.figure.axes[0] for part in flags.matrix(run) if hasattr(part, "figure")]
    assert all(len(axes.get_yticklabels()) <= 40 for axes in panels)
    assert sum(len(axes.texts) for axes in panels) == len(run.cases)
