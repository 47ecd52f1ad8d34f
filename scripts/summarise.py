from typing import Any

from convlab_lab.pipeline.script import rule_script

snakemake: Any  # put here by Snakemake

with rule_script(snakemake):
    from convlab_lab.pipeline import reporting

    reporting.summarise(snakemake.params.task)
