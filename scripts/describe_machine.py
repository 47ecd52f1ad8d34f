from snakemake.script import snakemake

from convlab.pipeline import jobs

with jobs.rule_script():
    jobs.describe_machine(snakemake.params.compilers, snakemake.output[0])
