from snakemake.script import snakemake

from convlab.pipeline import jobs

with jobs.rule_script():
    jobs.publish(snakemake.params.run, snakemake.params.planned)
