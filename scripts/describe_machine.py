from typing import Any

from convlab.pipeline import jobs

snakemake: Any  # put here by Snakemake

with jobs.rule_script():
    jobs.describe_machine(snakemake.params.compilers, snakemake.output[0])
