from typing import Any

from convlab.pipeline import measuring
from convlab.pipeline.script import rule_script

snakemake: Any  # put here by Snakemake

with rule_script(snakemake, snakemake.wildcards.job) as usage:
    measuring.measure(snakemake.params.task, usage)
