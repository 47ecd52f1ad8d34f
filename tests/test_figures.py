"""What figures draw, and the config that says how."""

import shutil

import pandas as pd
import pytest
from matplotlib.image import imread
from support import (
    FIXTURE,
    ROOT,
    docs_block,
    jobs_in,
    plan_for,
    record_of,
    run_of,
    snakemake,
    synthetic_run,
    write_config,
)

from convlab_base.errors import UserError
from convlab_lab.cli import main
from convlab_lab.experiments import load_config, open_run, registry
from convlab_lab.reads import recorded
from convlab_lab.report import drawing
from convlab_lab.report.plots import plot
from convlab_lab.report.settings import Settings


def settings_of(**figures):
    return Settings.of(load_config([], {"figures": figures}, local=False))


def matrix_of(folder, flags, change=lambda record: None):
    """The section of a run with those flags, and the cells of each page of its heat map."""
    config = load_config([], {"flags": flags}, local=False)
    record = synthetic_run(lambda *case: 1e-3, config=config, experiments=["flags"])
    change(record)
    run, names = run_of(record), ["flags-matrix.csv", *(f"flags-matrix-{n}.csv" for n in range(2, 20))]
    section = plot(run, registry()["flags"], folder, names)
    return run, section, [pd.read_csv(folder / f"{picture.name}.csv") for picture in section.pictures]


def test_a_large_matrix_is_drawn_in_legible_pages(tmp_path):
    run, _, pages = matrix_of(tmp_path, {"sets": {f"set {n}": "-O2" for n in range(60)}})
    assert all(len(page.groupby(["block", "row"])) <= drawing.ROWS_A_FIGURE for page in pages)
    assert sorted(pd.concat(pages).series) == sorted(case.name for case in run.cases)


def test_axes_are_rows_and_columns_and_workloads_are_facets(tmp_path):
    def warn(record):
        record.jobs["flags"]["builds"] = {
            "gcc | -O3 native | rows-int-plain": {"ineffective": ["no profile"]}
        }

    flags = {
        "axes": {"level": ["-O2", "-O3"], "target": {"generic": "", "native": "-march=native"}},
        "workloads": {"large": {"input": [1, 4, 30, 30], "weight": [4, 4, 3, 3]}},
    }
    _, section, pages = matrix_of(tmp_path, flags, warn)
    [page] = [page for page in pages if (page.note == "†").any()]
    marked = page[page.note == "†"]
    assert set(zip(marked.row, marked.column, strict=True)) == {
        ("level: -O3", "GCC, row loops, int indices, no pragmas, target: native")
    }
    assert ["large (input 1×4×30×30" in panel for panel in marked.panel] == [False, True]
    assert all(page[page.block == block].row.nunique() == 2 for block in marked.block)
    [builds] = [table for table in section.tables if table.name == "flags-builds"]
    assert [row[0] for row in builds.rows if "no profile" in row] == ["main", "large"]


def test_no_cell_of_the_default_matrix_is_blank(tmp_path):
    _, _, pages = matrix_of(tmp_path, {})
    blocks = [block for page in pages for _, block in page.groupby("block")]
    assert len(blocks) > 3
    assert all(len(block) == block.row.nunique() * block.column.nunique() for block in blocks)


def test_a_heat_maps_series_are_its_rows_and_columns(tmp_path):
    run = run_of(synthetic_run(lambda *case: 1e-3, experiments=["flags"]))
    settings = settings_of(
        labels={"O2": "level two"}, each={"flags-matrix": {"series": ["clang", "O2", "O3"]}}
    )
    plot(run, registry()["flags"], tmp_path, ["flags-matrix.csv"], settings)
    cells = pd.read_csv(tmp_path / "flags-matrix.csv", skipinitialspace=True)
    assert set(cells.row) == {"level two", "-O3"}
    assert {column.partition(",")[0] for column in cells.column} == {"Clang"}


def test_the_crossover_draws_few_series_and_says_why_one_stops(tmp_path):
    record = synthetic_run(
        lambda *case: 1e-3 * (1 if case[1] == "convlab" else 2), experiments=["algorithms"]
    )
    stops = (record.cases.variant == "FFT, Python") & record.cases.group.str.endswith("k256")
    record.cases.loc[stops, ["status", "reason"]] = "skipped", "needs 9 GB"
    section = plot(run_of(record), registry()["algorithms"], tmp_path, ["algorithms-crossover.csv"])
    drawn = pd.read_csv(tmp_path / "algorithms-crossover.csv")
    assert set(drawn.series) == {"F.conv2d", "reordered loops", "FFT, Python", "convlab"}
    assert {"kernel_px", "time_s", "time_low_s", "time_high_s"} <= set(drawn.select_dtypes("number"))
    assert "FFT, Python has no time at 256×256 (skipped: needs 9 GB)" in section.pictures[0].caption


def test_the_docs_own_figure_is_drawn_as_written(tmp_path, monkeypatch):
    script = docs_block("python", "algorithms-crossover.csv")
    folder = tmp_path / "results/default/figures"
    plot(open_run(FIXTURE), registry()["algorithms"], folder, ["algorithms-crossover.csv"])
    monkeypatch.chdir(tmp_path)
    exec(script, names := {})
    assert len([line for line in names["axes"].lines if len(line.get_xdata())]) == 4
    assert (tmp_path / "mine.pdf").exists()


def test_settings_for_all_figures_and_for_one(tmp_path):
    (tmp_path / "red.mplstyle").write_text("figure.facecolor: red\n")
    settings = settings_of(
        width=7,
        labels={"torch": "PyTorch"},
        series=["F.conv2d", "convlab"],
        each={
            "algorithms-crossover": {"width": 3, "series": ["gemm"], "style": str(tmp_path / "red.mplstyle")}
        },
    )
    run = open_run(FIXTURE)
    names = ("algorithms-crossover", "algorithms-roofline", "overhead-remedies", "threads-scaling")
    for experiment in ("algorithms", "overhead", "threads"):
        only = [*(f"{name}.csv" for name in names), *(f"{name}.png" for name in names[:2])]
        plot(run, registry()[experiment], tmp_path, only, settings)
    series = {name: set(pd.read_csv(tmp_path / f"{name}.csv").series) for name in names}
    assert series["threads-scaling"] == {"PyTorch", "convlab"}
    assert series["algorithms-crossover"] == {"im2col + GEMM"}
    assert len(series["overhead-remedies"]) == 6  # it has none of those series
    own, common = (imread(tmp_path / f"{name}.png") for name in names[:2])
    assert (own.shape[1], own[0, 0].tolist()) == (3 * drawing.DPI, [1, 0, 0, 1])
    assert (common.shape[1], common[0, 0].tolist()) == (7 * drawing.DPI, [1, 1, 1, 1])


@pytest.mark.parametrize(
    ("figures", "message"),
    [
        ({"width": 90}, "mine.yaml: figures.width: .* 20"),
        ({"style": "ggplt"}, 'figures.style: .* Did you mean "ggplot"'),
        ({"style": "absent.mplstyle"}, "figures.style: .* working directory"),
        ({"style": "bad.mplstyle"}, 'figures.style: bad.mplstyle: line 2: "font.sze"'),
        ({"each": {"flag-matrix": {"width": 7}}}, 'figures.each.flag-matrix: .* "flags-matrix"'),
        ({"each": {"threads-scaling": {"series": "F.conv2"}}}, 'threads-scaling.series: .* "F.conv2d"'),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, monkeypatch, figures, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.mplstyle").write_text("# mine\nfont.sze: 9\n")

    def draw():
        settings = Settings.of(load_config([write_config(tmp_path, {"figures": figures})], local=False))
        plot(open_run(FIXTURE), registry()["threads"], tmp_path, [], settings)

    with pytest.raises(UserError, match=message):
        draw()


def test_no_job_depends_on_the_settings_or_their_code():
    plain, wide = (
        plan_for(load_config([], {"figures": {"width": width}}, local=False)).jobs(registry())
        for width in (3.5, 7)
    )
    assert [job.fingerprint for job in plain] == [job.fingerprint for job in wide]
    assert not recorded([(ROOT / "convlab_lab/report/settings.py", None)], ROOT)


@pytest.mark.slow
def test_a_stored_run_follows_the_config_and_is_drawn_the_same_again(tmp_path):
    run = shutil.copytree(FIXTURE, tmp_path / "results/theirs")
    for job in run.glob("jobs/*.json"):
        if not job.name.startswith("threads"):
            job.unlink()
    figure, before = run / "figures/threads-scaling.png", record_of(run)
    assert main(["report", str(run)]) == 0  # so Snakemake finds files, and no record of how they were made
    config = write_config(tmp_path, {"run": "theirs", "figures": {"width": 7}})
    arguments = ["figures", "results/theirs/numbers.tex", "--cores", "2", "--configfile", config]
    assert set(jobs_in(snakemake(tmp_path, *arguments))) == {"summarise", "plot_threads", "report", "figures"}
    assert imread(figure).shape[1] == 7 * drawing.DPI
    assert "Nothing to be done" in snakemake(tmp_path, *arguments)
    derived = {path: path.read_bytes() for path in run.rglob("*.*") if path.is_file()}
    assert main(["report", str(run)]) == 0
    assert [path for path, content in derived.items() if path.read_bytes() != content] == []
    assert record_of(run) == before
