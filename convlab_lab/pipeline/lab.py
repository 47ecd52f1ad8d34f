"""The workflow from an installed package, in a folder of the user's."""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

from convlab_base.errors import UserError
from convlab_base.paths import WORKFLOW
from convlab_lab.config.loading import read_layer
from convlab_lab.config.reading import NOT_UTF_8

PAPER = ("Snakefile", "config.yaml", "loops.c", "loops.py", "paper.mplstyle", "paper.tex")
_RULE_OR_FILE = re.compile(r"all|figures|report|summarise|require_samples|(measure|plot)_.*|.*/.*")


def create(folder: Path) -> None:
    if (folder / "config").exists():
        raise UserError(f"{folder / 'config'}: already exists, and is left as it is. Name another folder.")
    for source in sorted((WORKFLOW / "config").rglob("*.yaml")):
        target = folder / source.relative_to(WORKFLOW)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)  # without the package's permissions, which may be read-only


def copy_paper(folder: Path) -> None:
    sources = [WORKFLOW / "examples/paper" / name for name in PAPER]
    for source in sources:
        if (folder / source.name).exists():
            raise UserError(
                f"{folder / source.name}: already exists, and is left as it is. Name another folder."
            )
    folder.mkdir(parents=True, exist_ok=True)
    for source in sources:
        shutil.copyfile(source, folder / source.name)


def _check_targets(targets: Iterable[str], files: list[Path]) -> None:
    from convlab_lab.experiments import load_config, registry, unknown_target  # slow, and `init` needs none

    config = load_config(files)
    for name in targets:
        if name not in registry(config) and not _RULE_OR_FILE.fullmatch(name):
            raise UserError(unknown_target(name, config))


def run_workflow(arguments: list[str]) -> NoReturn:
    # Snakemake parses config files before the Snakefile can, with no limits and vaguer errors.
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", type=Path, default=[])
    parser.add_argument("--config", "-C", "--directory", "-d", "--profile", dest="others", nargs="*")
    given = parser.parse_known_args(arguments)[0]
    for path in given.configfile:
        read_layer(path)
        try:
            path.read_text(encoding="utf-8")  # as Snakemake will
        except UnicodeDecodeError as error:
            raise UserError(f"{path}: {NOT_UTF_8}.") from error
    if given.others is None:  # each of those can change the config
        _check_targets(takewhile(lambda word: not word.startswith("-"), arguments), given.configfile)
    os.execv(
        sys.executable,
        [sys.executable, "-m", "snakemake", "--snakefile", str(WORKFLOW / "Snakefile"), *arguments],
    )
