"""The results format (docs/results.md): how a run's record is written, kept and read."""

import csv
import io
import json
import logging
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convlab_base.errors import UserError
from convlab_lab.files import read_json, stage, to_json, write_text

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)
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
            f"{path}: is damaged: {error}. Restore the file, or delete {info_path} and ask the workflow "
            f"for {info.get('experiment', 'its experiment')} again."
        ) from error


def marked_outdated(run: Path, jobs: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """A mark holds for the samples that it names: by their time, or in format 2 by their fingerprint."""
    try:
        marks = _read_object(run / "outdated.json") if (run / "outdated.json").exists() else {}
    except UserError:
        return set(jobs)  # until the workflow has looked again
    return {
        name for name, job in jobs.items() if marks.get(name, "") in (job["finished"], job.get("fingerprint"))
    }


def mark_outdated(run: Path, names: Collection[str]) -> None:
    jobs = stored_jobs(run)
    write_text(run / "outdated.json", to_json({name: jobs[name]["finished"] for name in sorted(names)}))


def _moving_mark(run: Path, job: str) -> Path:
    """While it is there, the job's tables may lack their JSON."""
    return run / "jobs" / f".{job}.moving"


def _check_none_lost(run: Path, jobs: Collection[str]) -> None:
    for table in sorted(run.glob("cases/[!.]*.csv")):
        samples, _, info = job_files(run, table.stem)
        if table.stem not in jobs and samples.exists() and not _moving_mark(run, table.stem).exists():
            raise UserError(f"{info}: is missing. Restore it, or delete {table} and {samples} too.")


def load(run: Path) -> Record:
    import pandas as pd

    header, jobs = read_header(run), stored_jobs(run)
    if not jobs:
        raise UserError(f"{run}: holds no samples yet. Measure first, with `convlab run`.")
    if header["format"] > 2:  # earlier releases left such tables behind when they were killed
        _check_none_lost(run, jobs)
    for job, info in jobs.items():
        check_whole(run, job, info)
    samples = pd.concat(
        [_read_csv(job_files(run, job)[0], SAMPLE_COLUMNS) for job in jobs], ignore_index=True
    )
    cases = pd.concat([_read_csv(job_files(run, job)[1], CASE_COLUMNS) for job in jobs], ignore_index=True)
    return Record(header["config"], jobs, cases, samples)


def time_as_name() -> str:
    return datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")


def _texts(run: Path, job: str) -> list[str]:
    return [path.read_bytes().decode() for path in job_files(run, job)]


def _staged(run: Path, header: str, job: str, texts: list[str]) -> dict[Path, Path]:
    if not (run / "run.json").exists():
        write_text(run / "run.json", header)
    return stage({run / "run.json": header, **dict(zip(job_files(run, job), texts, strict=True))})


def _put(run: Path, job: str, staged: dict[Path, Path]) -> None:
    _moving_mark(run, job).touch()
    for part, destination in staged.items():
        part.replace(destination)
    _moving_mark(run, job).unlink()


def _remove(run: Path, job: str) -> None:
    samples, cases, info = job_files(run, job)
    info.replace(_moving_mark(run, job))
    for path in (samples, cases, _moving_mark(run, job)):
        path.unlink()


def _replaced(run: Path, job: str) -> dict[Path, dict[str, Any]]:
    """Each folder under replaced/ that has whole samples of the job, the latest first."""
    found = {}
    for path in sorted(run.glob(f"replaced/[!.]*/jobs/{job}.json"), reverse=True):
        with suppress(UserError):
            check_whole(path.parents[1], job, info := _read_object(path))
            found[path.parents[1]] = info
    return found


def retire(run: Path, jobs: Collection[str], time: str, why: str) -> None:
    """Moves jobs out of the record, to a run of their own under replaced/."""
    places = set()
    for job in jobs:
        info, place = _read_object(job_files(run, job)[2]), run / "replaced" / time
        if job_files(place, job)[2].exists():
            place = place.with_name(time_as_name())
        if not (kept := [folder for folder, old in _replaced(run, job).items() if old == info]):
            _put(place, job, _staged(place, (run / "run.json").read_bytes().decode(), job, _texts(run, job)))
        places.add(str(kept[0] if kept else place))
        _remove(run, job)
    if jobs:
        logger.warning("The samples of %s went to %s, since %s.", ", ".join(jobs), ", ".join(places), why)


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


def commit(run: Path, config: dict[str, Any], job: str, texts: list[str], time: str) -> None:
    """Stores a finished job. It replaces its predecessor, and every job from another type of CPU."""
    staged = _staged(run, to_json({"format": FORMAT, "config": config}), job, texts)
    cpu, stored = json.loads(texts[-1])["host"]["cpu_id"], stored_jobs(run)
    foreign = [name for name, old in stored.items() if old["host"]["cpu_id"] != cpu]
    try:
        retire(run, foreign, time, "a run never holds two types of CPU")
        retire(run, [job] if job in stored and job not in foreign else [], time, "others take their place")
    except UserError:
        for part in staged:
            part.unlink()
        raise
    _put(run, job, staged)


def restore(
    run: Path, config: dict[str, Any], job: str, is_current: Callable[[dict[str, Any]], bool], time: str
) -> bool:
    """Brings replaced samples back, if there are any that today's inputs gave."""
    place = next((folder for folder, info in _replaced(run, job).items() if is_current(info)), None)
    if not place:
        return False
    commit(run, config, job, _texts(place, job), time)
    _remove(place, job)
    if not any(path.is_file() for path in place.rglob("*") if path.name != "run.json"):
        shutil.rmtree(place)
    logger.warning("The samples of %s came back from %s, since they are current again.", job, place)
    return True
