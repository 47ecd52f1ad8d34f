"""What the rules that summarise, plot and report run. They read the record alone."""

import csv
import shutil
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from convlab_base.errors import UserError
from convlab_base.paths import LAB
from convlab_lab import store
from convlab_lab.config.types import suggestion
from convlab_lab.currency import Expected, outdated_in, why_outdated
from convlab_lab.experiments import open_run
from convlab_lab.files import (
    content_fingerprint,
    fingerprint,
    read_json,
    remove_leftovers,
    to_json,
    write_text,
)
from convlab_lab.machine.lock import machine_lock
from convlab_lab.pipeline.plan import BISECT
from convlab_lab.report import written
from convlab_lab.report.document import Section
from convlab_lab.report.settings import SETTINGS_FILE, Settings

STATE = "sections/state"
USAGE_COLUMNS = ["rule", "job", "threads", "wall_s", "cpu_s", "peak_bytes"]


@dataclass(frozen=True)
class Summary:
    run: Path
    settings: Settings
    expected: dict[str, Expected]  # of the jobs that are held against the config
    leaving: list[str]
    wanted: list[str]  # experiments
    began: str

    def outdated(self) -> set[str]:
        jobs = store.stored_jobs(self.run)
        judged = {name: expected for name, expected in self.expected.items() if name in jobs}
        found = {name for name, expected in judged.items() if why_outdated(jobs[name], expected, Path.cwd())}
        return found | outdated_in(self.run, {name: jobs[name] for name in jobs.keys() - judged})

    def without_samples(self) -> list[str]:
        jobs = [job for job in store.stored_jobs(self.run).values() if job["experiment"] in self.wanted]
        timed = {job["experiment"] for job in jobs if job.get("rows", {}).get("samples", 1)}
        return sorted({job["experiment"] for job in jobs} - timed)


@cache
def _drawing_code() -> str:
    return content_fingerprint(sorted([*LAB.rglob("*.py"), *LAB.glob("report/templates/*")]))


def _state(run: Path, settings: Settings, outdated: Collection[str]) -> str:
    jobs = {name: job["finished"] for name, job in store.stored_jobs(run).items()}
    return fingerprint(jobs, sorted(outdated), settings.model_dump(), _drawing_code())


def _note_drawn(run: Path, settings: Settings, outdated: Collection[str]) -> None:
    # With the time in it, so that Snakemake never takes it for the same input as before.
    write_text(run / STATE, f"{_state(run, settings, outdated)} {store.time_as_name()}\n")


def is_drawn(run: Path, settings: Settings, outdated: Collection[str]) -> bool:
    """Whether the summary was made from just these samples and settings."""
    if not (run / STATE).exists() or not (run / SETTINGS_FILE).exists():
        return False
    has_settings = (run / SETTINGS_FILE).read_bytes() == to_json(settings.model_dump()).encode()
    return has_settings and (run / STATE).read_text(errors="replace").startswith(
        _state(run, settings, outdated)
    )


def summarise(task: Summary) -> None:
    from convlab_lab.report.write import write_summaries  # here and below, so that planning stays quick

    leaving = [name for name in store.stored_jobs(task.run) if name in task.leaving]
    store.retire(task.run, leaving, task.began, "the config no longer has them")
    store.mark_outdated(task.run, outdated := task.outdated())
    with machine_lock(timing=False):
        write_summaries(open_run(task.run), task.run, task.settings)
    _note_drawn(task.run, task.settings, outdated)


def plot(section: Path) -> None:
    from convlab_lab.report import plots

    folder = section.parents[1]
    with machine_lock(timing=False):
        run, settings = open_run(folder), Settings.stored_in(folder)
        plotted = plots.plot(run, run.experiments[section.stem], folder / "figures", settings=settings)
        write_text(section, to_json(plotted.as_json()))


def _sections(paths: Iterable[str]) -> dict[str, Section]:
    try:
        return {Path(path).stem: Section.from_json(read_json(Path(path))) for path in paths}
    except ValueError as error:
        folder = Path(next(iter(paths))).parent
        shutil.rmtree(folder)
        raise UserError(
            f"{folder}: was damaged, and has been removed. Run the same command again."
        ) from error


def report(folder: Path, sections: Collection[str]) -> None:
    import pandas as pd

    from convlab_lab.report.write import write_pages

    remove_leftovers(folder)
    with machine_lock(timing=False):
        run = open_run(folder)
        write_pages(run, folder, _sections(sections))
    _remove_unused_builds(folder, {name for job in run.jobs.values() for name in job.get("build_names", ())})
    write_text(
        folder / "jobs.csv", store.to_csv(pd.DataFrame(_usage(folder, run.jobs), columns=USAGE_COLUMNS))
    )


def _remove_unused_builds(folder: Path, used: Collection[str]) -> None:
    for path in (*folder.glob("builds/*"), *folder.glob("logs/compile/*"), *folder.glob("measured/*/*/")):
        if path.is_dir():
            shutil.rmtree(path)
        elif path.stem not in used:
            path.unlink()


def _usage(folder: Path, jobs: dict[str, dict[str, Any]]) -> Iterator[tuple[Any, ...]]:
    """What each job used when it last ran: by Snakemake's benchmark, or by a timed job's own account."""
    for path in sorted(folder.glob("logs/**/*.tsv")):
        rule, job = (
            (path.stem, "")
            if path.parent.name == "logs"
            else (path.parent.name, path.stem.rpartition("-")[0])
        )
        for row in csv.DictReader(path.read_text().splitlines(), delimiter="\t"):
            wall, cpu, peak = (
                float((row[key] or "NA").replace("NA", "nan")) for key in ("s", "cpu_time", "max_rss")
            )
            yield rule, job, 1, wall, cpu, peak * 2**20
    for name, info in jobs.items():
        if used := info.get("used"):
            rule = "bisect" if "bisection" in info else f"measure_{info['experiment']}"
            yield rule, name, info["threads"], *used.values()


def require_samples(task: Summary, page: Path) -> None:
    if empty := task.without_samples():
        cases = [case for case in open_run(task.run).cases if case.experiment == empty[0]]
        cases.sort(key=lambda case: case.job.startswith(BISECT))  # whose names are not the user's
        raise UserError(
            f"no case of {' or '.join(empty)} could be timed. The first, {cases[0].name}, has the status "
            f"“{cases[0].status}”: {cases[0].reason}. The report lists every reason: {page}"
        )


def write_product(path: Path, sections: Collection[str]) -> None:
    """One figure or table that no rule names, as its name depends on the run."""
    from convlab_lab.report import formats, plots
    from convlab_lab.report.compose import compose

    run, plotted = open_run(path.parents[1]), _sections(sections)
    owners = {picture.name: name for name, section in plotted.items() for picture in section.pictures}
    is_table = path.parent.name == "tables"
    tables = formats.table_files(compose(run, plotted)) if is_table else {}
    names = [Path(name).stem for name in tables] if is_table else list(owners)
    if path.stem not in names:
        raise UserError(f"{path}: this run has none of that name. {suggestion(path.stem, names)}")
    if path.suffix not in ((".tex", ".csv") if is_table else (".pdf", ".svg", ".png", ".csv")):
        raise UserError(
            f"{path}: a figure is a .pdf, .svg, .png or .csv file, and a table a .tex or .csv file."
        )
    if is_table:
        written.write(path, tables[path.name])
    else:
        with machine_lock(timing=False):
            experiment, settings = run.experiments[owners[path.stem]], Settings.stored_in(path.parents[1])
            plots.plot(run, experiment, path.parent, [path.name], settings)


def redraw(folder: Path, product: Path, settings: Settings) -> None:
    """All of a run's report, unless a job for another of its files has just made it."""
    from convlab_lab.report.write import write_report

    with FileLock(folder / ".redraw.lock"), machine_lock(timing=False):
        run = open_run(folder)
        if not (product.exists() and is_drawn(folder, settings, run.outdated)):
            write_report(run, folder, settings)
            _note_drawn(folder, settings, run.outdated)
    if not product.exists():
        names = sorted({path.stem for path in product.parent.iterdir()})
        raise UserError(f"{product}: this run has none of that name. {suggestion(product.stem, names)}")
