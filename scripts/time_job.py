from typing import Any

from convlab.pipeline import jobs

snakemake: Any  # put here by Snakemake

with jobs.rule_script():
    jobs.time_job(snakemake.params.job, snakemake.params.setting, snakemake.params.run, snakemake.output[0])
