from pathlib import Path
from typing import Any

from convlab_lab.pipeline.script import rule_script

snakemake: Any  # put here by Snakemake

with rule_script(snakemake):
    from convlab_lab.pipeline import measuring

    request, builds = Path(snakemake.input.request), map(Path, snakemake.input.builds)
    measuring.measure(snakemake.params.task, request, builds)
    Path(snakemake.output[0]).touch()
