from typing import Any

from convlab.pipeline import jobs

snakemake: Any  # put here by Snakemake

with jobs.rule_script():
    jobs.publish(snakemake.params.run, snakemake.params.planned)
