"""An archive's README, in the form of an artifact appendix, and the two scripts that it names."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from convlab_lab import units
from convlab_lab.analysis.experiment import Role
from convlab_lab.analysis.run import Run
from convlab_lab.files import read_json, sha256, write_text
from convlab_lab.pack.configuration import FILE
from convlab_lab.report import formats
from convlab_lab.report.compose import compose

SUMS = "figures.sha256"
START = '#!/bin/sh\nset -e\ncd "$(dirname "$0")"/{}\n'


@dataclass
class Appendix:
    run: Run
    lab: Path  # within the archive
    files: list[str]  # the user's
    outside: list[str]  # the names of files that were read and are not in the archive
    local_packages: list[str]

    @property
    def name(self) -> str:
        return str(self.run.config["run"])

    def _measured(self, is_configured: bool) -> list[str]:
        return [
            name
            for name, e in self.run.experiments.items()
            if self.run.has(name) and e.role is not Role.YARDSTICK
            if bool((self.run.config[e.family] if e.family else self.run.config).get(name)) == is_configured
        ]

    @property
    def targets(self) -> list[str]:
        return self._measured(is_configured=True)

    @property
    def gaps(self) -> list[str]:
        """What a reviewer cannot get from the archive."""
        kinds = {
            "These files were read from outside the project folder, and are not in the archive": self.outside,
            "These packages are not from a package index, so install them by hand": self.local_packages,
            "The run's latest config lacks these, so measure.sh leaves them out": self._measured(False),
        }
        return [f"{text}: {units.listing(names)}." for text, names in kinds.items() if names]


def _scripts(appendix: Appendix) -> dict[str, str]:
    start, again = START.format(shlex.quote(str(appendix.lab))), f"{appendix.name}-again"
    run, second = (shlex.quote(f"results/{name}") for name in (appendix.name, again))
    options = shlex.join([*appendix.targets, "--configfile", FILE, "--config", f"run={again}"])
    return {
        "redraw.sh": f"{start}convlab report {run}\nsha256sum --check --quiet {SUMS}\n"
        'echo "Every figure is identical to the packed one."\n',
        "measure.sh": f'{start}convlab run --cores "${{1:-{appendix.run.threads}}}" {options}\n'
        f"convlab compare {run} {second}\n",
    }


def write_appendix(appendix: Appendix, top: Path) -> None:
    run, lab = appendix.run, top / appendix.lab
    stored = lab / "results" / appendix.name
    figures = sorted(stored.glob("figures/[!.]*"))
    write_text(lab / SUMS, "".join(f"{sha256(path)}  {path.relative_to(lab)}\n" for path in figures))
    for name, text in _scripts(appendix).items():
        write_text(top / name, text)
        (top / name).chmod(0o755)
    document = compose(run, {})
    [machine] = [
        table for section in document.sections for table in section.tables if table.name == "machine"
    ]
    numbers = read_json(stored / "numbers.json")
    text = formats.render(
        "appendix.md",
        appendix=appendix,
        document=document,
        machine=machine.rows,
        variables={k: v for job in run.jobs.values() for k, v in job.get("environment", {}).items()},
        python=run.host["versions"]["python"],
        compilers={program: version for program, version in run.host["compilers"].items() if version},
        timing=units.duration(sum(job["conditions"]["wall_seconds"] for job in run.jobs.values())),
        builds=units.plural(len({name for job in run.jobs.values() for name in job["builds"]}), "build"),
        means={
            key: entry.get("with_interval", entry["text"])
            for key, entry in numbers.items()
            if "/mean/" in key
        },
        results=appendix.lab / "results" / appendix.name,
    )
    write_text(top / "README.md", text)
