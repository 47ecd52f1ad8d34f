"""The report of a stored run, in each format."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from itertools import permutations

import pandas as pd
import pytest
from support import FIXTURE, ROOT, run_of, synthetic_run

from convlab_lab.analysis.numbers import numbers
from convlab_lab.analysis.summary import summarise, verdicts
from convlab_lab.cli import main
from convlab_lab.experiments import load_config, open_run
from convlab_lab.report import formats
from convlab_lab.report.commands import pasteable
from convlab_lab.report.compose import compose
from convlab_lab.report.document import Quantity, Section, Table
from convlab_lab.report.plots import plot
from convlab_lab.report.sheets import to_csv

ODD = r"=$(x) <script>alert(1)</script> _100% {a}\b^~# 快"
SKYLAKE = FIXTURE.with_name("skylake")
TIME = r"([\d,.]+) (s|ms|µs|ns)\b"
RATIO = r"([\d,.]+)×(?!\d)"
UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


def document_of(run, folder):
    """With the figures' data, but without the time that drawing them takes."""

    class OnlyData:
        def __contains__(self, name):
            return name.endswith(".csv")

    present = [e for name, e in run.experiments.items() if e.parts and run.has(name)]
    return compose(run, {e.name: plot(run, e, folder, OnlyData()) for e in present})


def tables_of(document):
    tables = (table for section in document.sections for table in section.tables)
    return {table.name: pd.DataFrame(table.rows, columns=table.columns, dtype=object) for table in tables}


@pytest.fixture(scope="module")
def skylake(tmp_path_factory):
    run, folder = open_run(SKYLAKE), tmp_path_factory.mktemp("figures")
    return run, document_of(run, folder), folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The fixture run, with a name that every format could mistake, and failed, wrong and Clang builds."""
    folder = shutil.copytree(FIXTURE, tmp_path_factory.mktemp("report") / "run")
    cases, samples = (
        pd.read_csv(folder / kind / "flags.csv", dtype=str, keep_default_na=False)
        for kind in ("cases", "samples")
    )
    plain = "gcc | O2 | rows-int-plain"
    case, timed = cases[cases.variant == plain], samples[samples.variant == plain]
    for compiler, name, status in (
        ("gcc", ODD, "ok"),
        ("clang", "O2", "ok"),
        ("gcc", "broken", "failed"),
        ("gcc", "sloppy", "wrong"),
    ):
        variant = f"{compiler} | {name} | rows-int-plain"
        parameters = json.dumps(json.loads(case.parameters.iloc[0]) | {"compiler": compiler, "set": name})
        reason = "" if status == "ok" else "error: ‘x’ was not declared"
        added = case.assign(variant=variant, parameters=parameters, status=status, reason=reason)
        cases = pd.concat([cases[cases.variant != variant], added])
        samples = pd.concat([samples, timed.assign(variant=variant)] if status == "ok" else [samples])
    cases.to_csv(folder / "cases/flags.csv", index=False)
    samples.to_csv(folder / "samples/flags.csv", index=False)
    assert main(["report", str(folder)]) == 0
    return folder


def rounded_from(text, scale=1):
    """The least and the greatest value that a printed figure may stand for."""
    digits = text.replace(",", "")
    decimals = len(digits.partition(".")[2])
    step = 10**-decimals if decimals else 10 ** max(0, len(digits) - max(2, len(digits.rstrip("0"))))
    return (float(digits) - step / 2) * scale, (float(digits) + step / 2) * scale


def divide_to(first, second, ratio):
    (a, b), (c, d) = (rounded_from(number, UNITS[unit]) for number, unit in (first, second))
    low, high = rounded_from(ratio)
    return a / d <= high and low <= b / c


def test_the_check_of_a_statement_can_fail():
    assert divide_to(("146", "ms"), ("44.5", "ms"), "3.28")
    assert not divide_to(("2.16", "s"), ("2.18", "s"), "1.06")


@pytest.mark.parametrize("stored", ["skylake", "run"])
def test_two_times_beside_a_ratio_divide_to_it(stored, request):
    made = request.getfixturevalue(stored)
    text = formats.markdown(made[1]) if stored == "skylake" else (made / "report.md").read_text()
    checked = 0
    for sentence in re.split(r"(?<!\d)\. |\.\s|\n| \| ", text):
        times, ratios = re.findall(TIME, sentence), re.findall(RATIO, sentence)
        if len(times) > 1 and ratios:
            assert any(divide_to(*pair, ratios[0]) for pair in permutations(times, 2)), sentence
            checked += 1
    assert checked > 10


def test_in_a_table_the_baselines_time_over_a_cases_is_its_speed_up(skylake, run):
    tables, checked = tables_of(skylake[1]), 0
    for name in ("algorithms", "threads", "overhead", "gather"):
        table = tables[f"{name}-cases"].assign(threads=lambda t: t.get("threads", 1))
        for _, rows in table.groupby(["group", "threads"]):
            baseline = re.match(TIME, rows[rows.variant == rows.baseline].time.item()).groups()
            for time, speedup in zip(rows.time, rows["speed-up"], strict=True):
                assert divide_to(baseline, re.match(TIME, time).groups(), re.match(RATIO, speedup)[1])
                checked += 1
    assert checked > 200
    peers = pd.read_csv(run / "tables/peers-same-tensors.csv")
    assert list(peers["peer's time (s)"] / peers["ours (s)"]) == pytest.approx(
        list(peers["speed-up (ratio)"]), 1e-4
    )
    assert len(peers)


def test_a_case_has_one_time_in_the_figure_the_table_and_the_summary(skylake):
    run, document, folder = skylake
    drawn = (
        pd.concat(map(pd.read_csv, folder.glob("flags-matrix*.csv")))
        .dropna(subset="time_s")
        .set_index("series")
    )
    listed = tables_of(document)["flags-builds"].set_index("build").time
    summary = summarise(run).query("group_id == 'matrix'").set_index("variant_id")
    for case in run.group("flags", "matrix").ranked():
        assert listed[case.name] == case.time
        assert drawn.time_s[case.name] == pytest.approx(summary.time_s[case.id], rel=1e-5)
    timed = summary.dropna(subset="time_s")
    assert (timed.time_s * timed.speedup).std() == pytest.approx(0, abs=1e-9)


def test_what_could_mislead_is_said(skylake):
    run, document, _ = skylake
    judged, tables = verdicts(run).set_index("claim"), tables_of(document)
    assert re.search(
        r"float32 against NumPy's float64.* equal dtypes it takes 1\.[89]\d?× ",
        judged.measured["overhead-size-free"],
    )
    assert re.search(r"up to 3\d% .*256×256 kernel", judged.noise["algorithms-large-kernel"])
    assert judged.noise["flags-gap"] == ""
    assert not any("too long for" in reason for reason in tables["untimed"].reason)
    cases = tables["algorithms-cases"]
    assert set(cases[cases.variant.str.contains("FFT|fft|winograd")]["FMA peak"]) == {"not a direct sum"}
    assert 0.05 < summarise(run).share_of_peak.max() <= 1
    flags = document.sections[0]
    assert all("input 1×16×114×114" in item.caption for item in (flags.pictures[0], *flags.tables[2:5]))


def test_each_claim_links_to_evidence_that_exists(skylake):
    document = skylake[1]
    claims = [c for section in document.sections for c in section.claims if c.verdict != "not measured"]
    assert all(document.anchor(claim.evidence) for claim in claims)
    assert all(s.title.endswith("?") and s.post and s.answer.fixes for s in document.sections[:5])


def test_the_report_leads_with_what_was_measured(tmp_path):
    config = load_config([], {"flags": {"bisect": None}}, local=False)
    run = run_of(synthetic_run(lambda *case: 1e-3, config=config, experiments=["flags"]))
    text = formats.terminal(document_of(run, tmp_path))
    assert "One convolution (input 1×16×114×114, weight 16×16×3×3) takes from" in text
    assert "Not measured in this run: threads, algorithms, overhead and gather." in text
    assert "gather-" not in text
    assert numbers(run)["flags/cause/slowdown"]["text"] == "not measured"


def test_a_run_without_a_puzzle_does_not_report_on_any(tmp_path):
    run = run_of(synthetic_run(lambda *case: 1e-3, experiments=["limits"]))
    document = document_of(run, tmp_path)
    assert not re.search("forum|puzzle|claim|gather", formats.markdown(document) + formats.terminal(document))
    assert verdicts(run).empty


def test_each_figure_has_three_formats_and_its_data(run):
    names = [name for experiment in open_run(run).experiments.values() for name in experiment.figures]
    assert {f"{name}.{kind}" for name in names for kind in ("pdf", "svg", "png", "csv")} <= {
        path.name for path in (run / "figures").iterdir()
    }
    assert all(len(pd.read_csv(path)) for path in run.glob("figures/*.csv"))
    assert b"/FontFile2" in (run / "figures/flags-matrix.pdf").read_bytes()


def test_odd_names_stay_text(run):
    assert "<script>alert" not in (run / "report.html").read_text()
    assert "<script>" not in (run / "report.md").read_text()
    assert f"'{ODD}" in (run / "figures/flags-matrix.csv").read_text()


def test_a_builds_command_can_be_pasted(run, tmp_path):
    commands = pd.read_csv(run / "tables/flags-commands.csv").set_index("build").command
    (tmp_path / "csrc").symlink_to(ROOT / "csrc")
    subprocess.run(
        commands["GCC, -O2; row loops, int indices, no pragmas"], shell=True, cwd=tmp_path, check=True
    )
    assert (tmp_path / "library.so").exists()
    assert not any(re.search(r"/tmp/|~/|results/|'\$", command) for command in commands)


@pytest.mark.parametrize("scratch", ["/tmp/.convlab-a1.7.part", "~/tmp/.convlab-a1.7.part", "$TMPDIR/build"])
def test_a_real_extensions_command_runs_without_an_active_environment(tmp_path, scratch):
    (tmp_path / ".venv/include").mkdir(parents=True)
    (tmp_path / ".venv/include/library.h").write_text("int f();")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/kernel.cpp").write_text("#include <library.h>\nint f() { return 1; }")
    lines = [
        f"ccache c++ -MMD -MF {scratch}/objects/kernel.o.d -I{scratch} -isystem $VIRTUAL_ENV/include "
        f"-c {scratch}/kernel.cpp -o {scratch}/objects/kernel.o",
        f"c++ -shared {scratch}/objects/kernel.o -o ./extension.so",
    ]
    command = pasteable({"commands": lines}, {"kernel.cpp": "src/kernel.cpp"})
    subprocess.run(command, shell=True, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, check=True)
    assert (tmp_path / "extension.so").exists()


def test_a_tables_csv_holds_numbers_with_their_units(run):
    cases = pd.read_csv(run / "tables/algorithms-cases.csv")
    numeric = {"time (s)", "time low (s)", "speed-up (ratio)", "speed-up high (ratio)", "FMA peak (%)"}
    assert numeric | {"peak memory (bytes)"} <= set(cases.select_dtypes("number"))
    assert "not a direct sum" in set(cases["FMA peak note"])
    summary = pd.read_csv(run / "summary.csv").query("experiment == 'algorithms'")
    assert set(cases["time (s)"]) <= set(summary.time_s)
    for path in run.glob("tables/*-cases.csv"):
        assert not re.search(f",{TIME}[,\n]", path.read_text()), path


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("-O3 -march=native", " -O3 -march=native"),
        ("-2+cmd|x!A0", "'-2+cmd|x!A0"),
        ("=A1", "'=A1"),
        ("'a'", "'a'"),
    ],
)
def test_text_stays_text_in_a_spreadsheet_by_the_least_change(text, cell):
    assert to_csv(pd.DataFrame({text: [text], "n": [-1.5]})) == f"{cell},n\n{cell},-1.5\n"


def typeset(folder, body, preamble=""):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    (folder / "paper.tex").write_text(
        f"\\documentclass[twocolumn]{{article}}\\usepackage{{booktabs}}\n{preamble}"
        f"\\begin{{document}}{body}\\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")


def test_every_table_fits_a_page_of_a_two_column_article(run, skylake, tmp_path):
    awkward = [
        Table("words", "", ["a", "b"], [["W" * 150, "快" * 40 + " m" * 200]] * 9),
        Table("columns", "", [f"heading-{n}" for n in range(30)], [[Quantity(123456.0)] * 30] * 99),
    ]
    document = replace(skylake[1], sections=[*skylake[1].sections, Section("odd", "", tables=awkward)])
    tables = [text for name, text in formats.table_files(document).items() if name.endswith(".tex")]
    tables += [path.read_text() for path in run.glob("tables/*.tex")]
    floats = [(re.match(r"% For a (\S+) ", text)[1], text) for text in tables]
    body = "".join(
        f"\\begin{{{kind}}}[p]\\caption{{A caption.}}\n{text}\\end{{{kind}}}\\clearpage\n"
        for kind, text in floats
    )
    assert {kind for kind, _ in floats} == {"table", "table*"}
    assert r"\_100\%" in body
    assert r"\textquoteleft{}x\textquoteright{}" in body
    done = typeset(tmp_path, body)
    assert done.returncode == 0, done.stdout[-2000:]
    assert re.findall("Overfull.*|Float too large.*", done.stdout) == []


def test_a_long_table_goes_on_in_further_files_and_loses_no_row(skylake):
    files = formats.table_files(skylake[1])
    parts = [text for name, text in files.items() if re.fullmatch(r"flags-builds(-part\d+)?\.tex", name)]
    assert f"Part 1 of {len(parts)}" in files["flags-builds.tex"]
    assert sum(part.count(r"\tabularnewline") - 1 for part in parts) == len(
        tables_of(skylake[1])["flags-builds"]
    )


@pytest.mark.parametrize(
    ("key", "compiles"), [("flags/cause/slowdown/interval", True), ("flags/slowdwn", False)]
)
def test_the_numbers_in_latex(run, tmp_path, key, compiles):
    done = typeset(tmp_path, f"\\convlab{{{key}}}", (run / "numbers.tex").read_text())
    assert (done.returncode == 0) == compiles, done.stdout[-2000:]
    assert compiles or "no number with the key `flags/slowdwn'" in done.stdout


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, run, width, height=740, scheme="light"):
    page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme)
    page.goto((run / "report.html").as_uri())
    return page


def sideways(page):
    """What is wider than the room that it has."""
    return page.eval_on_selector_all(
        "html, .scroll", "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.firstChild.id)"
    )


@pytest.mark.parametrize("width", [1280, 375])
def test_each_verdicts_link_lands_on_its_number(browser, run, width):
    page = opened(browser, run, width)
    judged = pd.read_csv(run / "verdicts.csv").query("verdict != 'not measured'")
    assert len(judged) > 10
    for claim, verdict in zip(judged.claim, judged.verdict, strict=True):
        link = page.locator(f"#claim-{claim} .evidence")
        number = link.inner_text().rpartition(": ")[2]
        assert re.match(r"-?[\d.,]+(×| \S?s)", number)
        link.click()
        cells = page.locator("tr:target td")
        assert cells.all_text_contents()[::2] == [claim, number, verdict]
        box = cells.nth(2).bounding_box()
        assert 0 <= box["y"] <= 740 - box["height"]
        assert 0 <= box["x"] <= width - box["width"]


def test_every_table_is_printed_whole(browser, run):
    page = opened(browser, run, 720)  # about the width of A4's text
    page.emulate_media(media="print")
    assert page.locator("details:not([open])").count() > 5
    assert all(page.eval_on_selector_all("table", "all => all.map(e => e.checkVisibility())"))
    assert sideways(page) == []


@pytest.mark.parametrize(("width", "height", "scheme"), [(1280, 800, "light"), (375, 740, "dark")])
def test_the_page_in_a_browser(browser, run, width, height, scheme):
    page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((run / "report.html").as_uri())

    def each(selector, expression):
        return page.eval_on_selector_all(selector, f"all => all.map(e => {expression})")

    red = int(re.search(r"\d+", each("body", "getComputedStyle(e).backgroundColor")[0])[0])
    assert (red < 128) == (scheme == "dark")
    summary = page.locator("#summary").inner_text()
    assert all(text in summary for text in ("PyTorch forum", "1 case failed and 1 case gave a wrong result"))
    assert "flags-gap" not in summary
    if width > 1000:
        assert page.locator("#summary .puzzle").nth(4).bounding_box()["y"] < height - 60
    assert page.locator(".claims li").count() == 17

    page.locator("details:has(#flags-builds) summary").click()
    page.locator("#flags-builds a").first.click()
    assert page.locator("tr:target .command").is_visible()

    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert [url for url in requests[1:] if not url.startswith("data:")] == errors == []
    assert sideways(page) == []
    assert all(each("img", "e.naturalWidth > 0 && e.alt.length > 40"))
    assert all(each("a[href^='#']", "!!document.getElementById(e.hash.slice(1))"))
    assert all(
        each("figure", "/^Figure \\d+\\./.test(e.innerText.trim()) && !!e.querySelector('[download]')")
    )
    heading = "e.closest('table').rows[0].cells[e.cellIndex]"
    assert all(each("td", f"getComputedStyle(e).textAlign == getComputedStyle({heading}).textAlign"))
    assert set(each("table", "e.id + '.csv'")) <= set(each("[download]", "e.download"))
    [link] = each("[download='untimed.csv']", "e.href")
    assert {"failed", "wrong"} <= set(
        pd.read_csv(io.BytesIO(base64.b64decode(link.partition(",")[2]))).status
    )

    builds = page.locator("#flags-builds").inner_text()
    assert ODD in builds
    assert "Clang, -O2" in builds
    assert page.locator("#figure-peers, #figure-calibration, #peers-means, #calibration").count() == 4
    for descending in (False, True):
        page.locator("#algorithms-cases th", has_text="time").click()
        times = each("#algorithms-cases td:nth-child(4)", "+e.dataset.value")
        assert len(times) > 5
        assert times == sorted(times, reverse=descending)
