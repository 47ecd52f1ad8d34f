from snakemake.script import snakemake

from convlab.pipeline import jobs

with jobs.rule_script():
    jobs.compile_build(snakemake.params.build, snakemake.params.setting, snakemake.output[0])
