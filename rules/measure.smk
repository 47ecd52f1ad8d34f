# A rule for each experiment, and one for the search that explains a gap between two builds.
# The samples go into the record, which no rule declares, since Snakemake deletes outputs before a rerun.
# There is no `benchmark:` here, because its polling would disturb the timing.
for name, folder in session.measuring_rules.items():

    rule:
        name:
            name
        input:
            request=session.job_request,
            builds=session.job_builds,
            earlier=session.earlier_job,
        output:
            RUN / "measured" / folder / "{job}.done",
        log:
            RUN / "logs" / folder / "{job}.log",
        wildcard_constraints:
            job=r"[\w.-]+",
        conda:
            "../envs/convlab.yaml"
        threads: session.whole_machine
        resources:
            mem_mb=int(session.config.budget.memory_gb * 4000) + 2000,
            runtime=120,
            slurm_extra="--exclusive",
        params:
            task=session.measurement,
        script:
            "../scripts/measure.py"
