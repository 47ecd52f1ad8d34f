from typing import Any

from convlab_lab.pipeline import measuring
from convlab_lab.pipeline.script import rule_script

snakemake: Any  # put here by Snakemake

with rule_script(snakemake, snakemake.wildcards.job) as usage:
    measuring.measure(snakemake.params.task, usage)
