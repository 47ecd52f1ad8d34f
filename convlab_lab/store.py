"""The results format (docs/results.md): how a run's record is written, kept and read."""

import csv
import io
import json
import os
import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convlab_base.errors import UserError
from convlab_lab.files import read_json, stage, to_json, write_text

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 3
KEY = ["experiment", "group", "variant", "threads"]
SAMPLE_COLUMNS = [
    *KEY,
    "round",
    "order",
    "seconds",
    "calls",
    "cpu_seconds",
    "page_faults",
    "inside_seconds",
    "layout",
]
CASE_COLUMNS = [
    *KEY, "baseline", "status", "reason", "error", "flops", "bytes",
    "first_call_s", "empty_call_s", "peak_bytes", "parameters", "group_id", "variant_id", "looks",
]  # fmt: skip
# What the columns that a later format added read as, in a job of an earlier one.
ADDED_COLUMNS = {"group_id": "", "variant_id": "", "looks": 1, "layout": 0}
TEXT_COLUMNS = {*KEY[:3], "baseline", "status", "reason", "parameters", "group_id", "variant_id"}
WHOLE_COLUMNS = ("threads", "round", "order", "looks", "layout")
# A spreadsheet would run a cell that starts like a formula. The apostrophe is escaped too, to be reversible.
_FORMULA_START = re.compile(r"^(?=[=+\-@'\t\r])")


@dataclass
class Record:
    """A run as stored. `cases` and `samples` have a `job` column besides those on disk."""

    config: dict[str, Any]
    jobs: dict[str, dict[str, Any]]
    cases: "pd.DataFrame"
    samples: "pd.DataFrame"
    outdated: set[str] = field(default_factory=set)  # the jobs that the workflow would now measure again


def to_csv(table: "pd.DataFrame", digits: int = 6) -> str:
    guarded = table.copy()
    for column in table.select_dtypes(exclude=["number", "bool"]):
        guarded[column] = table[column].map(lambda v: _FORMULA_START.sub("'", v) if isinstance(v, str) else v)
    return guarded.to_csv(index=False, float_format=f"%.{digits}g", lineterminator="\n")


def _read_csv(path: Path, columns: list[str]) -> "pd.DataFrame":
    import pandas as pd  # here, because planning a run needs this module but no tables

    text = [column for column in columns if column in TEXT_COLUMNS]
    types = {c: str if c in text else int if c in WHOLE_COLUMNS else float for c in columns}
    empty = {column: [""] for column in columns if column not in text}
    try:
        table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=empty)
        absent = {column: value for column, value in ADDED_COLUMNS.items() if column not in table}
        table = table.assign(**absent)[columns]
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"{path}: not a table of a convlab run: {error}") from error
    for column in text:
        table[column] = table[column].str.removeprefix("'")
    return table.assign(job=path.stem)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        return dict(read_json(path))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{path}: cannot be read: {error}") from error


def job_files(run: Path, job: str) -> tuple[Path, Path, Path]:
    return run / "samples" / f"{job}.csv", run / "cases" / f"{job}.csv", run / "jobs" / f"{job}.json"


def stored_jobs(run: Path) -> dict[str, dict[str, Any]]:
    """The finished jobs. A job's JSON is written last, so it vouches for the two tables."""
    return {path.stem: _read_object(path) for path in sorted((run / "jobs").glob("[!.]*.json"))}


def read_header(run: Path) -> dict[str, Any]:
    path = run / "run.json"
    if not path.is_file():
        raise UserError(
            f"{run}: not a convlab run: it has no run.json. Name a folder such as results/default."
        )
    header = _read_object(path)
    if not isinstance(header.get("format"), int) or "config" not in header:
        raise UserError(f"{path}: not a convlab run: it has no format number and config.")
    if header["format"] > FORMAT:
        raise UserError(
            f"{path}: format {header['format']} is newer than this convlab's format {FORMAT}. Upgrade "
            "convlab."
        )
    return header


def _rows(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        raise ValueError("it is missing")
    content = path.read_bytes()
    if not content.endswith(b"\n"):
        raise ValueError("it ends in the middle of a line")
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def check_whole(run: Path, job: str, info: dict[str, Any]) -> None:
    """Refuses a table that is missing or was cut short, as by a full disk or a broken copy."""
    samples_path, cases_path, info_path = job_files(run, job)
    keys = {}
    try:
        for path in (samples_path, cases_path):
            rows = _rows(path)
            if len(rows) != (expected := info.get("rows", {}).get(path.parent.name, len(rows))):
                raise ValueError(f"it has {len(rows):,} rows where {expected:,} were written")
            keys[path] = {tuple(map(row.get, KEY)) for row in rows if row.get("status", "ok") == "ok"}
        # Format 1 did not count its rows.
        if not rows or keys[samples_path] != keys[cases_path]:
            path = samples_path if keys[cases_path] - keys[samples_path] else cases_path
            raise ValueError("it lacks cases that the job has")
    except (ValueError, csv.Error) as error:
        raise UserError(
            f"{path}: is damaged: {error}. Restore the file, or delete {info_path} and run the workflow "
            "again."
        ) from error


def outdated_jobs(run: Path, jobs: dict[str, dict[str, Any]]) -> set[str]:
    marks = _read_object(run / "outdated.json") if (run / "outdated.json").exists() else {}
    return {
        job for job, fingerprint in marks.items() if job in jobs and jobs[job]["fingerprint"] == fingerprint
    }


def mark_outdated(run: Path, fingerprints: dict[str, str]) -> None:
    write_text(run / "outdated.json", to_json(fingerprints))


def load(run: Path) -> Record:
    import pandas as pd

    header, jobs = read_header(run), stored_jobs(run)
    if not jobs:
        raise UserError(f"{run}: holds no samples yet. Run `snakemake --cores all` first.")
    for job, info in jobs.items():
        check_whole(run, job, info)
    samples = pd.concat(
        [_read_csv(job_files(run, job)[0], SAMPLE_COLUMNS) for job in jobs], ignore_index=True
    )
    cases = pd.concat([_read_csv(job_files(run, job)[1], CASE_COLUMNS) for job in jobs], ignore_index=True)
    return Record(header["config"], jobs, cases, samples, outdated_jobs(run, jobs))


def _keep(run: Path, leaving: Collection[str]) -> None:
    """Copy the record to replaced/, unless the jobs about to leave it are all there already."""
    jobs, shelf = stored_jobs(run), run / "replaced"
    copies = [stored_jobs(copy) for copy in shelf.glob("[0-9]*")]
    if all(any(copy.get(job) == jobs[job] for copy in copies) for job in leaving):
        return
    part = shelf / f".copy.{os.getpid()}.part"
    try:
        shutil.rmtree(part, ignore_errors=True)
        for folder in ("samples", "cases", "jobs"):
            shutil.copytree(run / folder, part / folder, ignore=shutil.ignore_patterns(".*"))
        shutil.copy(run / "run.json", part)
        part.rename(shelf / datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ"))
    except OSError as error:
        shutil.rmtree(part, ignore_errors=True)
        raise UserError(
            f"{shelf}: cannot keep the samples that would be replaced: {error}. Nothing stored was changed."
        ) from error


def retire(run: Path, jobs: Collection[str]) -> None:
    """Take jobs out of the record, keeping them under replaced/."""
    _keep(run, jobs)
    for job in jobs:
        for path in reversed(job_files(run, job)):
            path.unlink()


def tables(
    cases: list[dict[str, Any]], samples: list[dict[str, Any]]
) -> tuple["pd.DataFrame", "pd.DataFrame"]:
    import pandas as pd

    return pd.DataFrame(cases, columns=CASE_COLUMNS), pd.DataFrame(samples, columns=SAMPLE_COLUMNS)


def job_texts(info: dict[str, Any], cases: list[dict[str, Any]], samples: list[dict[str, Any]]) -> list[str]:
    """The contents of a job's files, in the order of `job_files`."""
    case_table, sample_table = tables(cases, samples)
    counted = info | {"rows": {"samples": len(samples), "cases": len(cases)}}
    return [to_csv(sample_table), to_csv(case_table, digits=15), to_json(counted)]


def commit(run: Path, config: dict[str, Any], job: str, texts: list[str]) -> None:
    """Store a finished job. It replaces its predecessor, and every job from another type of CPU."""
    paths, header = job_files(run, job), to_json({"format": FORMAT, "config": config})
    if not (run / "run.json").exists():
        write_text(run / "run.json", header)
    staged = stage({run / "run.json": header, **dict(zip(paths, texts, strict=True))})
    cpu = json.loads(texts[-1])["host"]["cpu_id"]
    retire(
        run, [name for name, old in stored_jobs(run).items() if name == job or old["host"]["cpu_id"] != cpu]
    )
    paths[-1].unlink(missing_ok=True)
    for part, destination in staged.items():
        part.replace(destination)
