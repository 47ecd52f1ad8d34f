"""Gathers the record, the user's files and all that is derived from them, and writes the archive."""

import csv
import gzip
import io
import json
import os
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from convlab_base.errors import UserError
from convlab_lab import reads, store
from convlab_lab.experiments import open_run
from convlab_lab.files import scratch_folder, sha256, to_json, write_text
from convlab_lab.pack import configuration, software
from convlab_lab.pack.appendix import Appendix, write_appendix
from convlab_lab.pack.privacy import Privacy, each_text
from convlab_lab.report import written
from convlab_lab.report.settings import Settings
from convlab_lab.report.write import write_report

Jobs = Mapping[str, Mapping[str, Any]]
SYSTEM = ("/usr/", "/lib", "/bin/", "/sbin/", "/opt/", "/nix/", "~/.")  # where installed software lies
SUFFIXES = (".tar.gz", ".tgz", ".zip")
DATE = 315532800  # of every file, so that packing again gives the same bytes. Zip has none before 1980


def _reads(job: Mapping[str, Any]) -> dict[str, str]:
    """Formats 1 and 2 have only the user's sources."""
    return {name: content for name, content in job.get("reads", job.get("sources", {})).items() if content}


def _users_files(jobs: Jobs, lab: Path) -> dict[str, str]:
    """Their hashes by their names, once all that goes into the archive is known to be as it was timed."""
    files: dict[str, str] = {}
    for job in jobs.values():
        packed = {
            name: content
            for name, content in _reads(job).items()
            if (reads.is_users(name) or name.startswith(reads.OWN)) and not reads.located(name, lab).is_dir()
        }
        if change := reads.first_change(packed, lab):
            raise UserError(
                f"{change} since {job['experiment']} was timed. Restore it or measure again, "
                "and then pack the run."
            )
        files |= {name: content for name, content in packed.items() if reads.is_users(name)}
    return files


def _outside(jobs: Jobs) -> list[str]:
    """The files that were read from outside the lab, and belong to no installed software."""
    names = {name for job in jobs.values() for name in _reads(job) if name.startswith(("/", reads.HOME))}
    data = (
        name for name in names if not name.startswith(SYSTEM) and not reads.located(name, Path()).is_dir()
    )
    return sorted({Path(name).name for name in data})


def _copy_users_files(files: Mapping[str, str], lab: Path, copy: Path, privacy: Privacy) -> None:
    for name, content in files.items():
        (target := Path(os.path.normpath(copy / name))).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(lab / name, target)
        if sha256(target) != content:
            raise UserError(f"{name} has changed while the run was being packed.")
        privacy.check(name, target.read_bytes())


def _cleaned_table(path: Path, privacy: Privacy) -> str:
    def cleaned(column: str, cell: str) -> str:
        if column == "parameters":
            return json.dumps(each_text(json.loads(cell), privacy.cleaned), ensure_ascii=False)
        return privacy.cleaned(cell) if column in store.TEXT_COLUMNS else cell

    heading, *rows = csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""))
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([heading, *(map(cleaned, heading, row) for row in rows)])
    return text.getvalue()


def _copy_record(run: Path, jobs: Jobs, config: dict[str, Any], copy: Path, privacy: Privacy) -> None:
    write_text(copy / "run.json", to_json(store.read_header(run) | {"config": config}))
    for name, job in jobs.items():
        *tables, info = store.job_files(copy, name)
        for source, target in zip(store.job_files(run, name), tables, strict=False):
            write_text(target, _cleaned_table(source, privacy))
        # The other reads are this machine's headers and libraries.
        own = {
            file: content for file, content in _reads(job).items() if not file.startswith(("/", reads.HOME))
        }
        write_text(
            info, to_json(each_text(dict(job) | ({"reads": own} if "reads" in job else {}), privacy.cleaned))
        )


def _write(folder: Path, out: Path) -> None:
    """With no owner, date or hidden state of ours."""
    ours = (written.NOTES, ".report.lock")
    paths = [
        path for path in sorted(folder.rglob("*")) if not set(ours) & set(path.relative_to(folder).parts)
    ]
    for path in paths:
        path.chmod(0o755 if os.access(path, os.X_OK) else 0o644)
    names = {path: path.relative_to(folder.parent).as_posix() for path in paths}

    def anonymous(info: tarfile.TarInfo) -> tarfile.TarInfo:
        info.uid, info.gid, info.uname, info.gname, info.mtime = 0, 0, "", "", DATE
        return info

    if out.suffix == ".zip":
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
            for path, name in names.items():
                os.utime(path, (0, 0))
                zipped.write(path, name)
        return
    with (
        out.open("wb") as raw,
        gzip.GzipFile("", "wb", 6, raw, 0) as stream,
        tarfile.open(None, "w", stream) as tar,
    ):
        for path, name in names.items():
            tar.add(path, name, recursive=False, filter=anonymous)


def pack(run: Path, out: Path | None, say: Callable[[str], object]) -> Path:
    """Returns the archive's path."""
    opened, place = open_run(run), run.resolve()
    jobs, lab = opened.jobs, place.parents[1] if place.parent.name == "results" else Path.cwd()
    name = opened.config["run"]
    out = out or Path(f"{name}-artifact.tar.gz")
    if not out.name.endswith(SUFFIXES):
        raise UserError(f"{out}: an archive's name must end in .tar.gz or .zip.")
    if out.exists():
        raise UserError(f"{out}: already exists, and was not overwritten. Name another file with --out.")
    files, privacy = _users_files(jobs, lab), Privacy(lab)
    measured = list(dict.fromkeys(job["experiment"] for job in jobs.values()))
    if opened.outdated:
        outdated = " ".join(dict.fromkeys(jobs[job]["experiment"] for job in sorted(opened.outdated)))
        raise UserError(
            f"{run}: has outdated samples. Measure them again with `convlab run --cores all {outdated}`."
        )
    config = configuration.shareable(opened.config, measured, files, privacy)
    with scratch_folder() as scratch:
        top = Path(scratch).resolve() / f"{name}-artifact"
        # Files such as ../src/a.c keep their place beside the lab.
        depth = max((Path(file).parts.count("..") for file in files), default=0)
        copy = top.joinpath(*["project"] * depth, "lab")
        copy.mkdir(parents=True)
        _copy_users_files(files, lab, copy, privacy)
        for folder in (
            f for job in jobs.values() for f in _reads(job) if reads.is_users(f) and (lab / f).is_dir()
        ):
            if (target := Path(os.path.normpath(copy / folder))).is_relative_to(top):
                target.mkdir(parents=True, exist_ok=True)
        configuration.write_config(config, copy)
        privacy.check(configuration.FILE, (copy / configuration.FILE).read_bytes())
        _copy_record(run, jobs, config, stored := copy / "results" / name, privacy)
        write_report(packed := open_run(stored), stored, Settings.stored_in(run))
        timed = {package: v for job in jobs.values() for package, v in job.get("packages", {}).items()}
        pins, local = software.requirements(timed)
        write_text(top / "requirements.txt", "\n".join([*pins, f"./{software.write_wheel(top).name}", ""]))
        appendix = Appendix(packed, copy.relative_to(top), sorted(files), _outside(jobs), local)
        write_appendix(appendix, top)
        for gap in appendix.gaps:
            say(f"Warning: {gap}")
        _write(top, finished := Path(scratch, out.name))
        out.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(finished, out)
    return out
