from snakemake.script import snakemake

from convlab.pipeline import jobs

with jobs.rule_script():
    jobs.time_job(snakemake.params.job, snakemake.params.setting, snakemake.params.run, snakemake.output[0])
