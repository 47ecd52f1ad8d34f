from typing import Any

from convlab.pipeline import jobs

snakemake: Any  # put here by Snakemake

with jobs.rule_script():
    jobs.compile_build(snakemake.params.build, snakemake.params.setting, snakemake.output[0])
