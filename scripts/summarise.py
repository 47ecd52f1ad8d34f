from pathlib import Path
from typing import Any

from convlab_lab.pipeline import reporting
from convlab_lab.pipeline.script import rule_script

snakemake: Any  # put here by Snakemake

with rule_script(snakemake):
    folder = Path(snakemake.output.summary).parent
    reporting.summarise(folder, snakemake.params.changes, snakemake.params.figures)
