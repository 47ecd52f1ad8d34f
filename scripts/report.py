from pathlib import Path
from typing import Any

from convlab_lab.pipeline import reporting
from convlab_lab.pipeline.script import rule_script

snakemake: Any  # put here by Snakemake

folder = Path(snakemake.output.page).parent
with rule_script(snakemake):
    reporting.report(folder, snakemake.input.sections)
reporting.write_usage(folder)  # last, so that it has this job's own row
