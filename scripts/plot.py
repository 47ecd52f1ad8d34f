from pathlib import Path
from typing import Any

from convlab_lab.pipeline import reporting
from convlab_lab.pipeline.script import rule_script

snakemake: Any  # put here by Snakemake

section = Path(snakemake.output.section)
with rule_script(snakemake):
    reporting.plot(section.parents[1], section.stem, section)
